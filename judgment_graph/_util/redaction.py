"""Taking secrets out of text before it is stored. Only common formats are known, so this is a net and not a proof."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from judgment_graph._util.literals import (
    LABEL,
    guards_something,
    is_name,
    is_placeholder,
    is_random,
    is_secret_text,
    is_secret_word,
)

Redactor = Callable[[str], str]
MARK = "[REDACTED]"
# A key may follow an escape such as \\n or %3D directly, as it does in a pasted log.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_FORMATS = (
    r"sk-[\w-]{16,}",  # OpenAI and Anthropic
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{10,}",  # Stripe
    r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",  # AWS
    r"(?:gh[pousr]_|github_pat_|glpat-|hf_|npm_|lsv2_|gsk_|pypi-AgE)[\w-]{20,}",
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"AIza[\w-]{30,}",  # Google
    r"eyJ[\w-]{8,2000}\.[\w-]{8,8000}\.[\w-]{8,}",  # JSON Web Tokens
)
_KEY = re.compile(rf"{_START}(?:{'|'.join(_FORMATS)})", re.A)
_BASE64, _NEW_LINE, _NEAR = r"[A-Za-z0-9+/=]", r"(?:\r?\n|(?:\\{1,2}[rn]){1,2})", r"(?:(?!-----).){0,200}?"
# Its first line alone is no secret: code looks for it. A log or a diff may put something before each line.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    rf"""(?:(?:{_NEAR}{_BASE64}{{40,}}+)++|(?:{_NEW_LINE}[ \t]*+-?{_BASE64}++(?={_NEW_LINE}|["']|\Z))++)"""
    rf"(?:{_NEAR}-{{5,6}}END [A-Z ]{{0,50}}-----)?",
    re.S,
)
_IN_URL = re.compile(r"""(://[^\s/:@"']{0,100}:)(?!\d+[?#])([^\s/"`]{1,200})(?=@)""")
_IN_HEADER = re.compile(r"""(?i)(\bBearer |\bAuthorization\\?["']?: ?\\?["']?(?:Basic|Token) )([\w.~+/-]{8,}=*)""")
_IS_LABEL = re.compile(rf"{LABEL}\Z", re.I)
_ASSIGNED = re.compile(
    rf"""{LABEL}(?P<sign>(?:\\?["']\]?)?"""
    r"""(?:: ?[\w\[\] |]{1,30} = |[ \t]{0,16}(?::=|=>|=(?!=)|:(?!:))[ \t]{0,16}))"""
    r"""(?=[bru]?(?P<quote>"{3}|'{3}|\\?["'`])(?P<text>[^\n]{0,4000}?)(?:(?P=quote)|$)"""
    rf"""|(?P<word>(?:(?!{LABEL}[=:])[^\s"'`,;()\[\]{{}}<\\]){{1,4000}}))""",
    re.I | re.M,
)
_CALLED = re.compile(r"[\w.:>$?!*&+/-]+")
_NAMES_A_PASSWORD = re.compile(r"pass|pw|cred|secret|token|key|input|\A.{0,9}\Z")
_NEXT_PARAMETER = re.compile(r"&[\w.%-]+(?:[=&]|\Z)|&\Z")


def _without_key(found: re.Match[str]) -> str:
    """A prefix such as `hf_` starts names too, and they are made of short words."""
    body = found[0].partition("_" if "_" in found[0][:7] else "-")[2]
    pieces = re.split("[_-]", body)
    is_words = len(pieces) > 1 and max(map(len, pieces)) < 16 and is_name(body) and not is_random("".join(pieces))
    return found[0] if is_words else MARK


def _without_url_password(found: re.Match[str]) -> str:
    return found[0] if is_placeholder(found[2]) else found[1] + MARK


def _without_credentials(found: re.Match[str]) -> str:
    value = found[2].rstrip(".")
    encoded = "basic" in found[1].lower() and re.fullmatch(r"(?:[A-Za-z]{4})+", value) and not value[1:].islower()
    secret = not is_placeholder(value) and (encoded or value.endswith("=") or not is_name(value))
    return found[1] + MARK + found[2][len(value) :] if secret else found[0]


def _holds_text(lead: str, label: str, value: str, after: str) -> bool:
    """Whether `label=value` is in a query, an option, a connection string or a shell, where text needs no marks."""
    if lead.endswith(("?", "&", "export ")) or label.startswith("--") or (lead.endswith(";") and label[0].isupper()):
        return True
    if after in (",", ")") or not value.isalnum() or value.isupper():
        return False
    return label.isupper() or (label == "password" and value.islower() and not _NAMES_A_PASSWORD.search(value))


def _assigned_secret(found: re.Match[str]) -> tuple[int, int] | None:
    """Where the secret is that is assigned to a label, if it is one."""
    before = found.string[max(found.start() - 60, 0) : found.start("sign")]
    label = re.split(r"[^\w-]|(?<=\\)[nrt]", before)[-1]
    if (text := found["text"]) is not None:
        # In `"token=" + a + "&"`, the marks close one string and open the next.
        is_code = re.match(r"[ ,)\]};]|\.\w+\(|[+.%].*[+.(,)]\Z", text)
        return found.span("text") if not is_code and is_secret_text(label, text) else None
    start, word = found.start("word"), found["word"]
    lead, after = before[: -len(label)], found.string[found.end("word") : found.end("word") + 1]
    value = _NEXT_PARAMETER.split(word)[0].rstrip(".:>")
    if not value or (after in ("(", "[", "{", "<") and word == value and _CALLED.fullmatch(word)):
        return None
    is_text = found["sign"] == "=" and _holds_text(lead, label, value, after)
    return (start, start + len(value)) if (is_secret_text if is_text else is_secret_word)(label, value) else None


def _without_assigned(text: str) -> str:
    kept, at = [], 0
    for found in _ASSIGNED.finditer(text):
        if found.start() >= at and (span := _assigned_secret(found)):
            kept.append(text[at : span[0]])
            at = span[1]
    return MARK.join([*kept, text[at:]])


def redact(text: str) -> str:
    """Replace each literal secret with a mark. Names, expressions and all that is around a secret stay."""
    text = _KEY.sub(_without_key, _PRIVATE_KEY.sub(MARK, text))
    return _without_assigned(_IN_HEADER.sub(_without_credentials, _IN_URL.sub(_without_url_password, text)))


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


def command_line(words: Sequence[str], redactor: Redactor) -> str:
    """A command as it is shown. An option's name may be all that tells that the next word is a secret."""
    shown = [
        MARK if option.startswith("-") and redactor(f"{option}={word}") == f"{option}={MARK}" else redactor(word)
        for option, word in zip(["", *words], words, strict=False)
    ]
    return shlex.join(shown)


def restored(text: str, originals: Sequence[str], redactor: Redactor) -> str:
    """Put back the secrets in a text that someone wrote over the redacted copy of one of `originals`.

    A line or a word is put back only where it can stand for just one.
    """
    copies = [redactor(original) for original in originals]
    if len(same := {whole for seen, whole in zip(copies, originals, strict=True) if seen == text}) == 1:
        return same.pop()
    shown, real = "\n".join(copies), "\n".join(originals)
    for parts in (str.splitlines, str.split):
        if len(parts(shown)) == len(parts(real)):
            for seen, whole in zip(parts(shown), parts(real), strict=True):
                if seen != whole and shown.count(seen) == text.count(seen) == 1:
                    text = text.replace(seen, whole)
    return text


def _is_secret_setting(key: str, item: object) -> bool:
    if not (item and isinstance(item, str) and _IS_LABEL.search(key)):
        return False
    return not is_placeholder(item) if guards_something(key) else is_secret_text(key, item)


def redacted(value: Any, redactor: Redactor) -> Any:
    """A copy of JSON-like data, with every text in it redacted."""
    if isinstance(value, Mapping):
        return {
            redact(str(key)): MARK if _is_secret_setting(str(key), item) else redacted(item, redactor)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redacted(item, redactor) for item in value]
    return redactor(value) if isinstance(value, str) else value
