"""Taking secrets out of text before it is stored. Only common formats are known, so this is a net and not a proof."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

Redactor = Callable[[str], str]
MARK = "[REDACTED]"
_KEYS = re.compile(
    "|".join(
        (
            r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)",
            r"(?<![A-Za-z0-9])sk-(?=[\w-]{0,200}[A-Z0-9]|[a-z]{20})[\w-]{16,}",  # OpenAI and Anthropic
            r"\b[sr]k_(?:live|test)_\w{10,}",  # Stripe
            r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",  # AWS
            r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|lsv2_|gsk_|pypi-AgE)(?=[\w-]{0,200}[A-Z0-9]|[a-z]{20})[\w-]{20,}",
            r"\bxox[abeprs]-[\w-]{10,}",  # Slack
            r"\bAIza[\w-]{30,}",  # Google
            r"\beyJ[\w-]{8,2000}\.[\w-]{8,8000}\.[\w-]{8,}",  # JSON Web Tokens
        )
    ),
    re.S,
)
_LABELLED = re.compile(
    r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)"
    r"|(\bBearer\s)(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{16,}"
    r"""|((?:password|passwd|secret|token|(?:api|access|secret)[_-]?key)["']?\s?[=:]\s?["']?)"""
    r"""(?=[^\s"',;]{0,200}\d)[^\s"',;]{8,}""",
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
        return {redact(key) if isinstance(key, str) else key: redacted(item, redactor) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, redactor) for item in value]
    return redactor(value) if isinstance(value, str) else value
