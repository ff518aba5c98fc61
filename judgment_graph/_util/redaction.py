"""Taking secrets out of text before it is stored. Only common formats are known, so this is a net and not a proof."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

Redactor = Callable[[str], str]
MARK = "[REDACTED]"
# A key may follow an escape such as \\n or %3D directly, as it does in a pasted log.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_RANDOM = r"(?=[\w-]{0,200}[A-Z0-9]|[a-z]{20})"
_FORMATS = (
    rf"sk-{_RANDOM}[\w-]{{16,}}",  # OpenAI and Anthropic
    r"[sr]k_(?:live|test)_\w{10,}",  # Stripe
    r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",  # AWS
    rf"(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|lsv2_|gsk_|pypi-AgE){_RANDOM}[\w-]{{20,}}",
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"AIza[\w-]{30,}",  # Google
    r"eyJ[\w-]{8,2000}\.[\w-]{8,8000}\.[\w-]{8,}",  # JSON Web Tokens
)
_PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)"
_KEYS = re.compile(rf"{_PRIVATE_KEY}|{_START}(?:{'|'.join(_FORMATS)})", re.S)
_LABEL = r"(?:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key)"
_IS_LABEL = re.compile(rf"{_LABEL}\Z", re.I)
_VALUE = r"""[^\s"',;]"""
_LABELLED = re.compile(
    "|".join(
        (
            r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)",
            r"(\bBearer\s)(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{16,}",
            r"(\bAuthorization:\s?Basic\s)[\w+/=]{8,}",
            rf"""({_LABEL}["']?[ \t]{{0,8}}=[ \t]{{0,8}}["']?){_VALUE}{{8,}}""",
            # After a colon comes prose too, so there the value needs a quotation mark or a digit.
            rf"""({_LABEL}["']?[ \t]{{0,8}}:[ \t]{{0,8}}(?:["']|(?={_VALUE}{{0,200}}\d))){_VALUE}{{8,}}""",
        )
    ),
    re.I,
)


def redact(text: str) -> str:
    return _LABELLED.sub(lambda found: "".join(filter(None, found.groups())) + MARK, _KEYS.sub(MARK, text))


def with_own(redactor: Redactor | None) -> Redactor:
    if redactor is None:
        return redact
    if not callable(redactor):
        raise TypeError(f"redactor must be a function from text to text, got {redactor!r}.")

    def both(text: str) -> str:
        if not isinstance(result := redactor(text), str):
            raise TypeError(f"The redactor must return text, got {type(result).__name__}.")
        return redact(result)

    return both


def redacted(value: Any, redactor: Redactor) -> Any:
    """A copy of JSON-like data, with every text in it redacted."""
    if isinstance(value, Mapping):
        return {
            redact(str(key)): MARK if isinstance(item, str) and _IS_LABEL.search(str(key)) else redacted(item, redactor)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redacted(item, redactor) for item in value]
    return redactor(value) if isinstance(value, str) else value
