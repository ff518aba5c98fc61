"""Where a diff that a person reads is not all that it seems, so that they know what an approval writes."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from typing import Any

from judgment_graph._util.redaction import MARK
from judgment_graph._util.text import count

# These shape the letters of Persian and Indic words, and join emoji.
_SEEN = "\n\t\u200c\u200d"


def visible(diff: str) -> str:
    """Spell out each character that a screen would drop or obey, since a model reads it all the same."""
    unseen = (c for c in set(diff) if c not in _SEEN and unicodedata.category(c) in ("Cc", "Cf", "Cs"))
    return diff.translate({ord(character): f"<U+{ord(character):04X}>" for character in unseen})


def _added(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith("+")]


def hidden_lines(diff: str, redacted: str) -> int:
    """How many of the lines that a diff adds are not in its redacted copy."""
    shown = set(_added(redacted))
    return sum(line not in shown for line in _added(diff))


def edit_note(edit: Mapping[str, Any]) -> str:
    """What to tell a person about the diff of a refinement or of a fix. Empty if it needs no word."""
    marked = sum(MARK in line for line in _added(str(edit.get("diff") or "")))
    # A question that was filed with no count has a hidden line wherever it has a mark that its fix does not.
    hidden = edit.get("hidden_lines", 0 if MARK in str(edit.get("fix")) else marked)
    if hidden:
        whole = (
            "The fix is whole in `judgment recommendations" if "fix" in edit else "See it with `judgment refine show"
        )
        return (
            f"The inbox has redacted what looks like a secret in {count(hidden, 'added line')}. "
            f"Approving writes the hidden text itself. {whole} {edit.get('id')}`."
        )
    return f"{MARK} will be written as it stands, and not the secret that it replaced." if marked else ""
