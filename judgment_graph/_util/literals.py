"""Telling a literal secret from a name, an expression or a placeholder, by its shape and by what it is assigned to."""

from __future__ import annotations

import re

LABEL = r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|secret|private)[_-]?key)"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Most tokens are a lexer's, a model's or a cursor's. These words before "token" say that it opens something.
_OPENS = re.compile(r"(?:\b|api|access|auth|bearer|refresh|session|secret|private|bot|admin|git(?:hub|lab))_?token\Z")
_FILLED_IN = re.compile(
    r"\A(?:\$[A-Za-z_{(]|#\{|<.*>\Z|\[.*\]\Z|%\w+%|~?\.{0,2}/[a-z_.-]+(?:/|\Z)|\w+://|arn:|\\)"
    r"|\$[{(]|\{[\w.]*[}\[(:!]|\{\{|%[sd](?![a-z\d])|%\(|\\[wdsWDS]|\.\.\.|…|\A(?:[xX*_.-]+|\W+)\Z"
)
_ABOUT_SECRETS = {"password", "passwd", "passphrase", "pass", "pwd", "pw", "secret", "token", "key", "apikey"}
_BOASTS = ("my", "super", "very", "top")
_KEYWORDS = ("string", "required", "optional", "undefined", "always", "enable", "enabled", "disable", "disabled")
_TERM = re.compile(r"(?i)b(?:ase)?(?:32|58|64)|sha\d{1,3}|utf\d\d?|oauth[12]|md5|x509|pkcs\d\d?|(?:int|float)\d\d?")
_OPERATOR = re.compile(r"[-_.+*/>:?!|=]+")
_MIN_CHARS, _MIN_PASSWORD_CHARS = 8, 6


def is_random(value: str) -> bool:
    """Whether it is long, and changes between capitals, small letters and figures more often than words do."""
    words = _WORD.findall(value)
    if (value.islower() or value.isupper()) and not any(map(str.isdigit, words)):
        return False
    return (size := sum(map(len, words))) >= 16 and size < 3 * len(words) and len(value) < 1.25 * size


def is_name(value: str) -> bool:
    """Whether it reads as an identifier, or as several with operators between them."""
    if is_random(value) or not _OPERATOR.sub("", value).isalnum():
        return False
    pieces = _OPERATOR.split(_TERM.sub("x", value).strip("!?="))
    if len(pieces) > 1:
        return all(re.fullmatch(r"\D*(?:\d{1,4}(?:[A-Z]\D*)?)?|[a-z]+\d[a-z]+", piece) for piece in pieces)
    return bool(re.fullmatch(r"\D+|[a-z]+(?:[A-Z]\D*\d\d?|\d\d?[A-Z][a-z]\D*)", pieces[0]))


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _is_password(label: str) -> bool:
    return label.lower().endswith(("password", "passwd", "passphrase"))


def guards_something(label: str) -> bool:
    """Whether a name that ends in one of the labels surely holds a secret, as `page_token` does not."""
    return not label.lower().endswith("token") or bool(_OPENS.search("_".join(_words(label))))


def _names_a_secret(value: str) -> bool:
    """`access_token` and `x-api-key` do. `my-secret-key`, `secret123` and `test-key-abc` are what people choose."""
    words = _words(value)
    if not words or words[0] in _BOASTS or any(map(str.isdigit, words)):
        return False
    return words[0] == "your" or not _ABOUT_SECRETS.isdisjoint(words[-1:] if "-" in value else words)


def is_placeholder(value: str) -> bool:
    """Whether text stands for a secret or says where it is: `${TOKEN}`, `API_KEY`, `your-password`, a path."""
    if _FILLED_IN.search(value):
        return not is_random(value) or "{" in value or "/" in value[1:8] or value[0] in "$<"
    named = _names_a_secret(value) or value.rstrip("?") in _KEYWORDS or (value.isupper() and "_" in value)
    return named and is_name(value)


def _is_long_enough(label: str, value: str) -> bool:
    return len(value) >= (_MIN_PASSWORD_CHARS if _is_password(label) else _MIN_CHARS)


def is_secret_text(label: str, value: str) -> bool:
    """Whether a value that is known to be text, as one in quotation marks is, is a secret."""
    if not _is_long_enough(label, value) or is_placeholder(value) or value == label:
        return False
    if " " in value:  # A phrase may be a password. A sentence is a message about one.
        phrase = re.fullmatch(r"[a-z\d]+(?: [a-z\d]+)+", value) and _ABOUT_SECRETS.isdisjoint(value.split())
        return bool(phrase) and _is_password(label)
    if label.lower() == "token" and is_name(value):  # A lexer's tokens have names such as `left_brace` and `NEWLINE`.
        return value.replace("-", "").isalpha() and value.islower()
    if re.fullmatch("[a-z]{12,}", value) and not re.search("(?i)pag[ei]|next", label):
        return True
    return guards_something(label) or (not is_name(value) and not re.search(r"[\[(]", value))


def is_secret_word(label: str, value: str) -> bool:
    """Whether a bare value, which may be code, is a secret. In doubt it is code."""
    if not _is_long_enough(label, value) or is_placeholder(value) or value[0] in "$@*&!~:.":
        return False
    if re.fullmatch(r"0x[\da-fA-F]{1,16}[uUlL]*|[\d_.]+", value):
        return _is_password(label) and value.isdigit()
    if _is_password(label):
        if re.fullmatch(r"[A-Za-z\d]+(?:-[A-Za-z\d]+)+|\w+\d{3}!?", value) and not _TERM.search(value):
            return True
        return not (is_name(value) or re.fullmatch(rf"(?i)\w*{LABEL}\d", value))
    return not (is_name(value) or (re.fullmatch(r"[A-Za-z]+\d", value) and not is_random(value)))
