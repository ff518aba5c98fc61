"""The few words that tell one tool error from another."""

from __future__ import annotations

import re

from judgment_graph._util.redaction import Redactor
from judgment_graph.llm.tool_results import HTTP_PHRASE, HTTP_STATUS
from judgment_graph.refining.findings import cut, excerpt

SIGNATURE_CHARS = 80
_SCANNED_CHARS = 4000
_NO_MESSAGE = "(no message)"

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_KEPT = (
    r"\b(?:http(?:/\d(?:\.\d)?)?|status(?:[ _]?code)?|error[ _]code)\W{1,4}[1-5]\d\d",
    rf"(?:\A|(?:error|exception|code|returned|responded|with|got|said)[ :=('\"\[]{{1,4}})(?:{HTTP_STATUS})",
    rf"\b[45]\d\d(?=\W{{1,3}}(?:{HTTP_PHRASE}))",
    r"\b(?:exit(?:ed)?(?: with)?(?:[ _]?(?:code|status))?|return[ _]?code)\W{1,4}\d{1,3}",
)
_NUMBER = re.compile(rf"((?:{'|'.join(_KEPT)})\b(?![.,]\d))|\d+(?:[.,]\d+)*", re.I)

# A hash or a request id: eight or more characters, in which digits and letters take turns.
_TOKEN = re.compile(r"(?<![^\W_])(?=[^\W_]{0,40}\d[a-zA-Z]{1,40}\d)[^\W_]{8,}")


def signature(text: str, redactor: Redactor) -> str:
    """What stays the same between two occurrences. HTTP statuses and exit codes are part of that."""
    line = _UUID.sub("<id>", excerpt(text, _SCANNED_CHARS, redactor))
    line = _TOKEN.sub("<id>", line)
    return cut(_NUMBER.sub(lambda found: found[1] or "<n>", line), SIGNATURE_CHARS) or _NO_MESSAGE
