"""A chat model as a judge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from judgment_graph import effects
from judgment_graph.effects import Steps
from judgment_graph.errors import VerdictParseError
from judgment_graph.judging import mishaps, usage
from judgment_graph.judging.case import Case
from judgment_graph.judging.evidence import (
    MIN_EVIDENCE_CHARS,
    RECENT_MESSAGES,
    budgeted_evidence,
    judge_request,
    window_evidence,
)
from judgment_graph.judging.failures import backoff, is_control_flow
from judgment_graph.judging.judge import Judge
from judgment_graph.judging.mishaps import Mishap
from judgment_graph.judging.models import Endpoints, ModelLike, as_reply, endpoints, reply_text
from judgment_graph.judging.parsing import MODEL_STATUSES, parse_verdict
from judgment_graph.judging.verdict import Verdict
from judgment_graph.prompts import Prompts, PromptSource
from judgment_graph.text import clip, encodable
from judgment_graph.validation import duration, flag, nonblank, whole_number

MAX_CALLS = 3
DEFAULT_ROLE = "goal_judge"
_ECHOED_REPLY_CHARS = 600


def _object(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def reply_schema() -> dict[str, Any]:
    """The order of the keys makes a model write the case against, the case for, and then its verdict."""
    text = {"type": "string"}
    points = {"type": "array", "items": text, "maxItems": 5}
    met = {"anyOf": [{"type": "boolean"}, {"type": "null"}]}
    return {"title": "Verdict", "description": "Your verdict."} | _object(
        issue=text,
        deny_evidence=points,
        affirm_evidence=points,
        criteria={"type": "array", "items": _object(number={"type": "integer"}, reason=text, met=met)},
        reason=text,
        status={"type": "string", "enum": list(MODEL_STATUSES)},
    )


class LLMJudge(Judge):
    """Asks a chat model whether the goal is met, in at most three calls.

    Args:
        model: A chat model, a `provider:model` string, or a function from a role to either.
        role: What that function is called with, at every verdict.
        model_options: Settings for the model, such as `temperature`.
        max_evidence_chars: The budget for the evidence. The goal and criteria come on top.
        window: Show the last this-many messages instead of choosing evidence.
        max_message_chars: The length of each message in that window.
        timeout: Seconds for one model call. By default the client's own limit holds, and a remote
            client that has none gets 120.
        backoff_seconds: The first wait after an outage. It doubles; `Retry-After` overrides it.
        max_backoff_seconds: The longest wait. A longer `Retry-After` is an `error` at once.
        structured: `False` asks for JSON in text, even from a model with native structured output.
        prompts: Replacements for the prompts `judge` and `repair`.
        name: The name of its calls in traces.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        role: str = DEFAULT_ROLE,
        model_options: Mapping[str, Any] | None = None,
        max_evidence_chars: int = 12_000,
        window: int | None = None,
        max_message_chars: int | None = None,
        timeout: float | None = None,
        backoff_seconds: float = 1.0,
        max_backoff_seconds: float = 120.0,
        structured: bool = True,
        prompts: PromptSource = None,
        name: str = DEFAULT_ROLE,
    ) -> None:
        self.name = nonblank("name", name)
        self._role = role.strip() or DEFAULT_ROLE
        self._options = dict(model_options or {})
        self._budget = whole_number("max_evidence_chars", max_evidence_chars, MIN_EVIDENCE_CHARS)
        self._window = None
        if window is not None or max_message_chars is not None:
            self._window = (
                RECENT_MESSAGES if window is None else whole_number("window", window),
                2000 if max_message_chars is None else whole_number("max_message_chars", max_message_chars),
            )
        self._timeout = None if timeout is None else duration("timeout", timeout)
        self._backoff = duration("backoff_seconds", backoff_seconds, zero=True)
        self._max_backoff = duration("max_backoff_seconds", max_backoff_seconds, zero=True)
        self._structured = flag("structured", structured)
        self._prompts = Prompts(prompts)
        is_router = callable(model) and not isinstance(model, Runnable)
        self._model: Any = model if is_router else self._endpoints(model)

    def _endpoints(self, model: object) -> Endpoints:
        return endpoints(model, self._options, reply_schema() if self._structured else None, self._timeout)

    def _request(self, case: Case, halvings: int) -> str:
        if self._window:
            evidence = window_evidence(case, self._window[0], self._window[1] >> halvings)
        else:
            evidence = budgeted_evidence(case, max(self._budget >> halvings, MIN_EVIDENCE_CHARS))
        return judge_request(case, evidence)

    def _call_config(self, config: RunnableConfig | None) -> RunnableConfig:
        """What this leaves out, the run's callbacks included, LangChain takes from the context."""
        given = (config or {}).copy()
        given.pop("run_id", None)
        return {**given, "run_name": self.get_name(), "tags": [*given.get("tags", []), TAG_NOSTREAM]}

    def deliberate(self, case: Case, config: RunnableConfig | None) -> Steps[Verdict]:
        model = self._model
        if not isinstance(model, Endpoints):
            model = yield from effects.offload(self._endpoints, (yield from effects.user_call(model, self._role)))
        system, config = SystemMessage(self._prompts.render("judge")), self._call_config(config)
        native, halvings, request = model.native, 0, self._request(case, 0)
        timeout = model.timeout
        repair: list[BaseMessage] = []
        spent: list[usage.Usage] = []

        for number in range(1, MAX_CALLS + 1):
            prompt = [system, HumanMessage(request), *repair]
            reply = AIMessage("")
            try:
                reply = as_reply((yield from effects.within(timeout, (native or model.text).call(prompt, config))))
            except Exception as error:
                if is_control_flow(error):
                    raise
                outcome: Verdict | Mishap = mishaps.of_error(error, native=bool(native), timeout=timeout)
                if isinstance(outcome, Mishap) and outcome.remedy == "repair":
                    spent.append(usage.of_reply(prompt, reply))
            else:
                spent.append(usage.of_reply(prompt, reply))
                outcome = _read(reply, case.criteria, request)
            if isinstance(outcome, Verdict):
                return replace(outcome, usage=usage.total(spent))

            if number == MAX_CALLS or outcome.remedy == "none" or (outcome.remedy == "repair" and repair):
                break
            if outcome.remedy == "repair":
                echo = clip(encodable(reply_text(reply)), _ECHOED_REPLY_CHARS) or "(nothing)"
                repair = [AIMessage(echo), HumanMessage(self._prompts.render("repair", problem=outcome.complaint))]
            elif outcome.remedy == "plain_text":
                native = None
            elif outcome.remedy == "less_evidence":
                halvings += number
                request = self._request(case, halvings)
            elif (wait := outcome.retry_after) is None:
                yield from effects.sleep(backoff(self._backoff, number, self._max_backoff))
            elif wait <= self._max_backoff:
                yield from effects.sleep(wait)
            else:
                outcome = replace(outcome, reason=f"Retry-After is {wait:g} s, over our limit. {outcome.reason}")
                break
        assert isinstance(outcome, Mishap)
        return Verdict("error", outcome.reason, usage=usage.total(spent), cause=outcome.cause)


def _read(reply: AIMessage, criteria: Sequence[str], request: str) -> Verdict | Mishap:
    if mishap := mishaps.of_reply(reply):
        return mishap
    try:
        return parse_verdict(reply_text(reply), criteria=criteria, transcript=request)
    except VerdictParseError as error:
        return Mishap(f"The judge's reply was unparseable: {error}.", "repair", error, complaint=str(error))
