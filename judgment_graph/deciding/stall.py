"""Telling whether an agent is stuck: the same work with the same result, and no figure on its way."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from judgment_graph._util.text import clip
from judgment_graph.deciding import figures
from judgment_graph.deciding.judgment import Failure
from judgment_graph.judging.case import Case
from judgment_graph.judging.evidence_items import EvidenceItem, of_messages
from judgment_graph.judging.verdict import Verdict
from judgment_graph.llm.messages import origin_of

_READ_CHARS = 20_000
_INDENT = re.compile(r"(?<!\S)[ \t]")


def _hashed(texts: Sequence[str]) -> str:
    return hashlib.sha256(ascii(list(texts)).encode()).hexdigest()[:8]


def signature(*texts: str) -> str:
    """A hash that is the same for texts that differ only in noise."""
    return _hashed([figures.without_noise(clip(text, _READ_CHARS)) for text in texts])


def _failed_checks(verdict: Verdict) -> list[str]:
    return [text for c in verdict.checks if c.required and c.status == "failed" for text in (c.name, c.detail)]


def signature_of(verdict: Verdict) -> str:
    """What a verdict alone says of a failure. It is all that threads from 0.1.0 have kept."""
    if failed := _failed_checks(verdict):
        return signature(*failed)
    if unmet := [f"criterion {n}" for n, item in enumerate(verdict.criteria) if item.met is False]:
        # A model words the same complaint anew each time, so only the figures in it can show progress.
        return signature(*unmet, *re.findall(r"\d+", figures.without_noise(verdict.reason)))
    return signature(verdict.reason)


def _last_attempt(case: Case) -> list[EvidenceItem]:
    newest_first = takewhile(lambda message: origin_of(message) is None, case.messages[case.background :][::-1])
    return of_messages(list(newest_first)[::-1], "")


def _work(case: Case) -> Iterator[str]:
    """The texts by which two attempts' work is compared. Noise is dropped only from the ends of long ones."""
    share = _READ_CHARS // (2 * len(case.evidence) or 1)
    for name, text in sorted(case.evidence.items()):
        ends, middle = ([text], "") if len(text) <= 2 * share else ([text[:share], text[-share:]], text[share:-share])
        # A file's own mark of a gap tells its size, and its indentation may be the very change.
        yield from (name, middle, *(figures.gist(_INDENT.sub("| ", end.replace("[", "("))) for end in ends))


def _without_measurements(text: str) -> tuple[str, list[float]]:
    """The text less its last measurements, and those. A small whole number is a count, and stays."""
    measured = [n for n in figures.NUMBER.finditer(text) if "." in n[0] or figures.value_of(n[0]) >= 100]
    for number in reversed(measured := measured[-figures.MOST :]):
        text = f"{text[: number.start()]}#{text[number.end() :]}"
    return text, [figures.value_of(number[0]) for number in measured]


def failure_of(verdict: Verdict, case: Case, files: str | None = None) -> Failure | str:
    """What to keep of an `unmet` attempt, to compare it with the next.

    A failed check is compared by its output, whatever the agent says. A judge words one complaint anew each
    time, so there the agent's replies and tool calls are compared. New files or evidence always make a difference.

    `files` is a hash of the agent's changes, where the files are the work. They are then all that is compared,
    unless none has changed and a judge has failed the attempt, which may well be for its reply.
    """
    if files or (files is not None and _failed_checks(verdict)):
        output = clip("\n".join(check.detail for check in verdict.checks), _READ_CHARS)
        return Failure(
            signature=signature_of(verdict),
            same=_hashed([files, *_work(case)]),
            measurements=[],
            figures=[figures.figures_in(output)],
            timings=[],
            of_files=True,
        )
    if compared := [clip(text, _READ_CHARS) for text in _failed_checks(verdict)]:
        calls, followed = [], []
    else:
        items = _last_attempt(case)
        compared = [clip(item.text, _READ_CHARS) for item in items if item.tag == "agent"]
        calls = [f"{item.tool} {item.text}" for item in items if item.tag == "call"]
        if not (compared or calls or case.evidence):  # Only the judge has seen the work.
            return signature_of(verdict)
        results = clip("\n".join(item.text for item in items if item.tag == "result"), _READ_CHARS)
        checks = clip("\n".join(check.detail for check in verdict.checks), _READ_CHARS)
        followed = [clip(verdict.reason, _READ_CHARS), results, checks]
        followed.append(str(sum(item.met is False for item in verdict.criteria)))
    text, measurements = _without_measurements("\n".join(map(figures.gist, compared)))
    timed = ["\n".join(compared), clip("\n".join(case.evidence.values()), _READ_CHARS), *followed[:3]]
    return Failure(
        signature=signature_of(verdict),
        same=_hashed([text, *calls, *_work(case)]),
        measurements=measurements,
        figures=list(map(figures.figures_in, followed)),
        timings=list(map(figures.timings_in, timed)),
    )


def _is_same(a: Failure | str, b: Failure | str) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return (a if isinstance(a, str) else a["signature"]) == (b if isinstance(b, str) else b["signature"])
    return a["same"] == b["same"] and all(map(figures.is_near, a["measurements"], b["measurements"]))


def _series(attempts: Sequence[Sequence[Sequence[float]]]) -> Iterator[Sequence[float]]:
    """Each figure over the attempts, from the texts that held as many figures each time."""
    for lists in zip(*attempts, strict=False):
        if len(set(map(len, lists))) == 1:
            yield from zip(*lists, strict=True)


def _improves(failures: Sequence[Failure]) -> bool:
    measured = _series([[failure["measurements"]] for failure in failures])
    followed = _series([failure["figures"] for failure in failures])
    return (
        any(figures.moves_one_way(values, at_each_step=False) for values in measured)
        or any(figures.moves_one_way(values, at_each_step=True) for values in followed)
        or any(map(figures.clearly_falls, _series([failure["timings"] for failure in failures])))
    )


def _goes_in_circles(recent: Sequence[Failure | str], times: int) -> bool:
    """Whether the files have only come back to where they were before, in all but the first of so many attempts."""
    trees = [failure for failure in recent if not isinstance(failure, str) and failure.get("of_files")]
    if len(trees) < max(len(recent), times):
        return False
    returns = (
        any(_is_same(trees[n], earlier) for earlier in trees[:n]) for n in range(len(trees) - times + 1, len(trees))
    )
    return all(returns) and not _improves(trees[-times:])


def is_stalled(recent: Sequence[Failure | str], times: int) -> bool:
    """Whether the last of these failures has come so many times, and no figure has improved over those."""
    same = [failure for failure in recent if _is_same(failure, recent[-1])][-times:]
    with_figures = [failure for failure in same if not isinstance(failure, str)]
    is_repeated = len(same) == times and not (len(with_figures) > 1 and _improves(with_figures))
    return is_repeated or _goes_in_circles(recent, times)
