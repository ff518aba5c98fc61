"""A finished poll as one verdict."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from judgment_graph.judging.polling import Poll
from judgment_graph.judging.tally import as_vote
from judgment_graph.judging.usage import Usage, tokens, total
from judgment_graph.judging.verdict import CriterionResult, Verdict, Vote


def _distinct(points: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(points))


def _criteria(criteria: Sequence[str], verdicts: Sequence[Verdict]) -> list[CriterionResult]:
    """Of the answers that the winning side gave to each criterion, a "no" comes first."""
    answers = [item for verdict in verdicts for item in verdict.criteria]
    merged = [
        min(
            (item for item in answers if item.criterion == text),
            key=lambda item: (False, True, None).index(item.met),
            default=CriterionResult(text, None),
        )
        for text in criteria
    ]
    return merged if any(item.criterion in criteria for item in answers) else []


def _usage(poll: Poll) -> Usage:
    """A call that was abandoned may well be billed. It is taken to cost what the others did."""
    known = [verdict.usage for verdict in poll.heard.values() if verdict.usage["total_tokens"]]
    spent = total(known)
    if not known:
        return spent
    sent, received = spent["input_tokens"] // len(known), spent["output_tokens"] // len(known)
    return total([spent, *[tokens(sent, received, estimated_calls=1)] * poll.abandoned])


def _summary(votes: Sequence[Vote]) -> str:
    counts = (
        (sum(vote.vote is side for vote in votes), label)
        for side, label in ((True, "for"), (False, "against"), (None, "abstained"))
    )
    return ", ".join(f"{number} {label}" for number, label in counts if number)


def panel_verdict(poll: Poll) -> Verdict:
    rule, ballot = poll.rule, poll.ballot
    status, weights = rule.status(ballot), rule.weights
    outcome = as_vote(status)
    votes = [
        Vote(name, float(weight), verdict.status, as_vote(verdict.status), verdict.reason)
        for name, weight in weights.items()
        if (verdict := poll.heard.get(name)) is not None
    ]
    # The winning side first, and the heaviest within it, since what is stored and shown is cut from the end.
    ranked = sorted(votes, key=lambda vote: (vote.status != status, -vote.weight))
    verdicts = [poll.heard[vote.name] for vote in ranked]
    winners = [verdict for verdict in verdicts if verdict.status == status]
    if outcome is None:
        silent = "".join(f" {vote.name}: {vote.reason}" for vote in ranked if vote.vote is None and vote.reason)
        reason = f"The panel is undecided ({_summary(votes)}).{silent}"
    else:
        # With no count in it, since a count varies with who answered first, and would hide a stall.
        reason = next((verdict.reason for verdict in winners if verdict.reason), f"The panel says {status}.")

    def weight_of(side: bool | None) -> float:
        return float(sum(weights[vote.name] for vote in votes if vote.vote is side))

    unasked = float(sum(weight for name, weight in weights.items() if name not in ballot))
    return Verdict(
        status,
        reason=reason,
        issue=next((verdict.issue for verdict in verdicts if verdict.issue), ""),
        affirm_evidence=_distinct(point for verdict in verdicts for point in verdict.affirm_evidence),
        deny_evidence=_distinct(point for verdict in verdicts for point in verdict.deny_evidence),
        criteria=[] if outcome is None else _criteria(poll.case.criteria, winners),
        usage=_usage(poll),
        votes=votes,
        tally={"for": weight_of(True), "against": weight_of(False), "abstained": weight_of(None), "unasked": unasked},
        margin=float(rule.margin(ballot)),
        dissent=[vote.name for vote in votes if None not in (outcome, vote.vote) and vote.vote is not outcome],
    )
