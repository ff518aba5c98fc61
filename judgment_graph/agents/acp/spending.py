"""The tokens and dollars of one turn, from whichever of the protocol's reports an agent makes."""

from __future__ import annotations

from judgment_graph.agents.acp.link import Json, as_object
from judgment_graph.llm.usage import Usage, tokens, total

_LARGEST = 1e15


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < _LARGEST else None


def _counts(report: object) -> Usage:
    """The tokens in one report. Some agents leave cached tokens out of the input, but none out of the total."""
    sent, received, both = (
        int(_number(as_object(report).get(f"{k}Tokens")) or 0) for k in ("input", "output", "total")
    )
    return tokens(max(sent, both - received), received)


def running_totals(update: Json) -> dict[str, float]:
    """What an update says that the whole conversation has used: dollars as `cost`, and tokens `sent` and `received`."""
    cost, counts = as_object(update.get("cost")), _counts(update.get("cumulativeUsage"))
    totals: dict[str, float] = {}
    if str(cost.get("currency")).upper() == "USD" and (amount := _number(cost.get("amount"))) is not None:
        totals["cost"] = amount
    if counts["total_tokens"]:
        totals |= {"sent": counts["input_tokens"], "received": counts["output_tokens"]}
    return totals


class Spending:
    """Adds up one turn's reports. `totals` are the conversation's running totals, which last from turn to turn."""

    def __init__(self, totals: dict[str, float]) -> None:
        self.totals, self._added = dict(totals), dict.fromkeys(("cost", "sent", "received"), 0.0)
        self._by_call = self._at_end = tokens()
        self._context = self._contexts = 0

    def hear(self, update: Json) -> None:
        if update.get("sessionUpdate") == "token_usage":
            self._by_call = total([self._by_call, _counts(update.get("usage"))])
        elif update.get("sessionUpdate") == "usage_update":
            self._context = int(_number(update.get("used")) or 0)
            for key, now in running_totals(update).items():
                before = self.totals.get(key, 0)
                self._added[key] += now - before if now >= before else now  # It has begun to count afresh.
                self.totals[key] = now

    def tool_ended(self) -> None:
        """Count the context once more, since after a tool the model is sent all of it again."""
        self._contexts, self._context = self._contexts + self._context, 0

    def turn_ended(self, reply: Json) -> None:
        self._at_end = _counts(reply.get("usage"))

    def reported(self) -> Usage:
        """The tokens that the agent reported. Its kinds of report overlap, so the fullest one counts."""
        running = tokens(int(self._added["sent"]), int(self._added["received"]))
        return max(self._at_end, self._by_call, running, key=lambda usage: usage["total_tokens"])

    def usage(self, guess: Usage | None) -> Usage:
        """What the turn used. With no report, the tokens are estimated from its context's sizes, or else as `guess`.

        `guess` is `None` if the agent did nothing.
        """
        used = self.reported()
        if guess and not used["total_tokens"]:
            used = tokens(max(self._contexts + self._context, guess["input_tokens"]), guess["output_tokens"], 1)
        return {**used, "cost": self._added["cost"]} if "cost" in self.totals else used
