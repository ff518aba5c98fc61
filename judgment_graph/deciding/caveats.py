"""What a pass leaves open, in plain sentences."""

from __future__ import annotations

from collections.abc import Sequence

from judgment_graph._util.text import count, one_line
from judgment_graph.judging.verdict import Verdict

_MOST, _CHARS = 10, 400


def unread(criteria: Sequence[str]) -> str:
    """The caveat for criteria that no judge has read."""
    return one_line(f"There is no judge, so nobody read the criteria: {'; '.join(criteria)}", _CHARS)


def caveats_of(verdict: Verdict, unread_criteria: Sequence[str], earlier: Sequence[str] = ()) -> list[str]:
    """The caveats of a `met`, with the `earlier` ones on the same attempt. Any other verdict has none."""
    if not verdict:
        return []
    said = [unread(unread_criteria)] if unread_criteria else []
    for check in verdict.checks:
        if not check.passed:
            ending = {"failed": "failed", "error": "could not run"}.get(check.status, f"is {check.status}")
            said.append(f"The optional check {check.name!r} {ending}.")
        said += check.caveats
    lines = list(dict.fromkeys(one_line(line, _CHARS) for line in (*said, *earlier, *verdict.caveats)))
    return lines if len(lines) <= _MOST else [*lines[:_MOST], f"And {count(len(lines) - _MOST, 'more caveat')}."]
