"""Whether a tool's result is an error, and what it says went wrong."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from judgment_graph._util.text import printable

_HTTP_ERRORS = [status for status in HTTPStatus if status >= 400]
HTTP_STATUS = "|".join(str(status.value) for status in _HTTP_ERRORS)
HTTP_PHRASE = "|".join(["Client Error", "Server Error", *(re.escape(status.phrase) for status in _HTTP_ERRORS)])

_ERROR_WORDS = (
    "erreur|erro|errore|eroare|fehler|fout|fel|feil|fejl|virhe|hiba|hata|błąd|chyba|lỗi|kesalahan|ошибка|помилка|σφάλμα"
    "|خطأ|خطا|שגיאה|त्रुटि|ข้อผิดพลาด|错误|錯誤|エラー|오류"
)
_OPENS_AS_ERROR = re.compile(
    rf"(?i:{_ERROR_WORDS}) ?[:：]|"
    r"Error(?![^\s:(])|(?i:error|fatal|exception):|Traceback \(most recent call last\)"
    r"|[\w.]{1,80}(?:Error|Exception)[:(]"
    rf"|HTTP(?:/\d(?:\.\d)?| Error)? [45]\d\d\b|[45]\d\d:? (?:{HTTP_PHRASE})"
)
_EXIT_LINE = re.compile(
    r"\W?(?:(?:command|process) (?:failed|succeeded|exited|finished) with )?"
    r"(?:(?:exit|return)[ _]?(?:code|status)|(?<=with )(?:code|status))\W{1,3}?(-?\d{1,10})(?:</\w{1,20}>|\W?)",
    re.I,
)
_EXCEPTION_LINE = re.compile(r"(?:E {1,8})?[\w.]{0,80}(?:Error|Exception|Expired|Interrupt)(?::|\Z)")
_ERROR_LINE = re.compile(
    r"\b(?:error|fatal|fail(?:ed|ure)?|panic(?:ked)?|cannot|can't|could not|couldn't|unable to|not found|no such"
    r"|denied|refused|invalid|illegal|unknown|unrecognized|unexpected|undefined|bad|timed out|killed|terminated"
    r"|aborted|segmentation fault|no module)\b",
    re.I,
)
_SHELL_PREFIX = re.compile(r"\A(?:/[\w/]{0,30})?(?:ba|da|z)?sh: (?:-c: )?(?:(?:line )?\d+: )?")
# What the agent sent differs at every call, and would crowd out what went wrong.
_ECHOES = (
    (re.compile(r"""(?<=\b[Cc]ommand) ['"`\[]"""), re.compile(r"""['"`\]](?= (?:timed out|returned non-zero))""")),
    (re.compile(r" with kwargs \{"), re.compile(r"\}(?= with error:)")),
)

_EXIT_KEYS = ("returncode", "return_code", "exit_code", "exitCode", "exit_status")
_HTTP_KEYS = ("status_code", "statusCode", "http_status", "status")
_MESSAGE_KEYS = ("error", "message", "exception", "exception_info", "detail")
_OUTPUT_KEYS = ("stderr", "output", "stdout", "output_tail")


def _without_echoes(text: str) -> str:
    for opening, closing in _ECHOES:
        if (start := opening.search(text)) and (ends := [m.end() for m in closing.finditer(text, start.end())]):
            text = text[: start.start()] + text[ends[-1] :]
    return text


def error_line(output: str) -> str:
    """The last exception in a program's output, or else the last line that reads as an error, or nothing."""
    lines = [printable(line).strip() for line in reversed(_without_echoes(output).splitlines())]
    line = next(filter(_EXCEPTION_LINE.match, lines), None) or next(filter(_ERROR_LINE.search, lines), "")
    return _SHELL_PREFIX.sub("", line)


def error_message(error: str) -> str:
    """An error's own words, without a traceback or an echo of the call."""
    text = ("Traceback (most recent call last)" in error and error_line(error)) or _without_echoes(error)
    return text[max(text.find("Command timed out"), 0) :]  # Each harness has a preamble of its own.


def _exited(code: int, said: str) -> str:
    return f"exit code {code}: {said}" if said else f"exit code {code}, with no error message"


def _integer_in(fields: Mapping[str, Any], keys: tuple[str, ...]) -> int | None:
    return next((fields[key] for key in keys if type(fields.get(key)) is int), None)


def _message_in(fields: Mapping[str, Any]) -> str:
    for value in map(fields.get, _MESSAGE_KEYS):
        said = value.get("message") or value if isinstance(value, dict) else value
        if said and said is not True:
            return error_message(said if isinstance(said, str) else json.dumps(said, ensure_ascii=False))
    return ""


def _of_fields(fields: Mapping[str, Any], raw: str, flagged: bool) -> str | None:
    if code := _integer_in(fields, _EXIT_KEYS):
        outputs = (fields[key] for key in _OUTPUT_KEYS if isinstance(fields.get(key), str))
        last_complaint = str(fields.get("stderr") or "").strip().rpartition("\n")[2]
        return _exited(code, _message_in(fields) or next(filter(None, map(error_line, outputs)), last_complaint))
    error = fields.get("error")
    status = _integer_in(fields, _HTTP_KEYS) or (
        _integer_in(error, (*_HTTP_KEYS, "code")) if isinstance(error, dict) else None
    )
    if status and 400 <= status < 600:
        return f"HTTP {status}: {_message_in(fields)}".removesuffix(": ")
    refused = fields.get("ok") is False or fields.get("success") is False or fields.get("status") == "error"
    return _message_in(fields) or raw if flagged or error or refused or fields.get("isError") is True else None


def _of_text(text: str, flagged: bool) -> str | None:
    lines = text.splitlines()
    for at in (-1, 0) if lines else ():
        if found := _EXIT_LINE.fullmatch(lines[at].strip()):
            if code := int(found[1]):
                del lines[at]
                return _exited(code, error_line("\n".join(lines)))
            return error_message(text) if flagged else None
    return error_message(text) if flagged or _OPENS_AS_ERROR.match(text) else None


def error_in(result: str, flagged: bool) -> str | None:
    """What went wrong, or `None` for a success. `flagged` says that the message's status is `error`."""
    text = result.strip()
    try:
        fields = json.loads(text, strict=False) if text.startswith("{") else None
    except (ValueError, RecursionError):
        fields = None
    return _of_text(text, flagged) if fields is None else _of_fields(fields, text, flagged)
