"""Telling from a coding agent's last words that its provider refused it, and when it may try again."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from judgment_graph._util.text import one_line
from judgment_graph.llm.errors import ClassifiedError, Kind, error_of


class Sign(NamedTuple):
    """Words by which a refusal of one kind is known."""

    kind: Kind
    pattern: str
    """How a line starts, after any `_LEAD`."""
    is_common: bool = False
    """Any program that calls a service may say it, so from a command it counts only if that failed and did nothing."""


SIGNS = (
    # A bad key, or no credit: waiting cures neither.
    Sign(
        "permanent", r"Invalid API key|invalid x-api-key|Incorrect API key|API key not valid|Credit balance is too low"
    ),
    Sign(
        "permanent",
        r"Failed to authenticate|Not logged in(?! \w)|OAuth token (?:has )?(?:expired|revoked)|Please run /login",
    ),
    Sign("permanent", r"unexpected status 40[13]|litellm\.AuthenticationError|The API provider is not able to authent"),
    Sign(
        "permanent", r"You exceeded your current quota, please check your plan and billing details\.? For more.*openai"
    ),
    Sign("permanent", r"40[13]\b.*(?:Unauthori[sz]ed|authentication_error)|Authentication required", True),
    # A usage limit.
    Sign(
        "rate_limited",
        r"You(?:'ve| have) (?:hit|reached|exceeded) your [\w -]{0,30}limit|You're out of (?:extra )?usage",
    ),
    Sign(
        "rate_limited",
        r"(?:The |Claude (?:AI )?)?(?:usage|weekly|session|daily|\d+-hour) limit (?:has been )?(?:reached|exceeded)",
    ),
    Sign("rate_limited", r"You have exhausted your [\w ]{0,20}(?:quota|capacity)|You exceeded your current quota"),
    Sign("rate_limited", r"Request rejected \(429\)|exceeded retry limit, last status: 429|litellm\.RateLimitError"),
    Sign("rate_limited", r"The API provider has rate limited you|Resource has been exhausted|Quota exceeded for"),
    Sign(
        "rate_limited",
        r"429\b.*(?:Too Many Requests|rate.limit)|Rate limit (?:reached|exceeded)|Too many requests",
        True,
    ),
    # An outage.
    Sign("transient", r"Repeated 529 Overloaded|Selected model is at capacity|The (?:model|server) is overloaded"),
    Sign("transient", r"API Error: (?:5\d\d\b|Connection error|Request timed out)|unexpected status 5\d\d"),
    Sign(
        "transient", r"litellm\.(?:ServiceUnavailable|InternalServer|APIConnection)Error|The API provider's servers are"
    ),
    Sign("transient", r"5\d\d\b.*(?:overloaded|Service Unavailable)|Overloaded\b|stream disconnected before", True),
)
"""Every pattern, in one place. The first that a line matches decides."""
CODES: dict[Kind, tuple[object, ...]] = {
    "permanent": (-32000, 401, 403, "authentication_failed", "billing_error", "unauthorized"),
    "rate_limited": (-32003, 429, "rate_limit", "usageLimitExceeded"),
    "transient": (-32004, 503, 529, "server_error", "serverOverloaded"),
}
"""The same for an error over the Agent Client Protocol: its code, or a value in its data."""
_LEAD = (
    r"[^\w\"'`>#*+-]*(?:\[[^\]]{0,40}\]\s*)*"
    r"(?:(?:[\w. ]{0,30}(?:error|exception)[\w ]{0,30}|[\w.]+Exception -|(?=litellm)[\w.]+)[:\s]\s*){0,3}"
    r"""(?:\{.{0,60}?message\\*"\s*:\s*\\*"(?:\{.{0,80}?message\\*"\s*:\s*\\*")?)?"""
)
_AS_A_SUBJECT = (
    r" (?:errors?|messages?|responses?|handling|is|are|was|were|now|means|should|will)\b"
    r"|(?:(?<=key)|(?<=reached)|(?<=exceeded)|(?<=requests)|(?<=limit))"
    r" (?!(?:provided|for|on|of|in|at|until|resets?|try|please)\b)(?-i:[a-z])"
)
"""How prose goes on after a sign's words, and a refusal does not."""
_STARTS = [(sign, re.compile(f"{_LEAD}(?:{sign.pattern})(?!{_AS_A_SUBJECT})", re.I)) for sign in SIGNS]
_ANYWHERE = [(sign, re.compile(sign.pattern, re.I)) for sign in SIGNS]
_OF_TESTS = re.compile(
    r"^(?:FAILED|FAIL|not ok|E {3}|Tests?:|Ran \d+ tests?)|\b\d+ (?:failed|passed|failing)\b|AssertionError"
)
_OF_A_REPLY = re.compile(r"Tokens: .* sent\b")
"""Aider has had an answer, so any error before this was cured by its own retry."""
_AIDER_GAVE_UP = re.compile(r"The API provider(?: has rate| is not able|'s servers)")
_OF_A_TRACE = re.compile(r"\s+(?:at |\w+: )|\s*[\]}],?$")
_LAST_LINES, _LINE_CHARS = 8, 600

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?) ?(ms|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])"
_AGAIN = r"(?:resets?|again|retry|available|until)"
_AFTER = re.compile(rf"{_AGAIN}[ -](?:in|after):? (?:about )?((?:{_SPAN}(?:,? and |,? ?))+)", re.I)
_EPOCH = re.compile(r"(?:\||resets?_?at\W+)(\d{10})\b", re.I)
_ISO = re.compile(
    rf"{_AGAIN}(?: at| on)? (\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z| ?UTC|[+-]\d\d:?\d\d)?", re.I
)
_CLOCK = re.compile(
    rf"{_AGAIN}(?: at| on)? (?:(?P<month>[a-z]{{3}})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?:\d{{4}},? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d))?(?::(?P<second>\d\d))? ?(?P<half>[ap]m)?"
    r"(?: ?\((?P<zone>[\w/+-]+)\)| (?P<utc>UTC|GMT))?",
    re.I,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_JUST_PAST = timedelta(minutes=30)
"""A time of day that went by so lately is not tomorrow's: the provider's clock is behind, or it has rounded."""


def _on_the_clock(found: re.Match[str], now: float) -> float:
    zone: tzinfo | None = UTC if found["utc"] else None
    with suppress(KeyError, ValueError, OSError):
        zone = ZoneInfo(found["zone"]) if found["zone"] else zone
    hour, here = int(found["hour"]), datetime.fromtimestamp(now, zone)
    hour = hour % 12 + 12 * (found["half"].lower() == "pm") if found["half"] else hour
    then = here.replace(hour=hour, minute=int(found["minute"] or 0), second=int(found["second"] or 0), microsecond=0)
    if found["month"]:
        then = then.replace(month=_MONTHS.index(found["month"].lower()) + 1, day=int(found["day"]))
        return (then.replace(year=then.year + 1) if then < here - timedelta(days=180) else then).timestamp()
    return (then + timedelta(days=1) if then < here - _JUST_PAST else then).timestamp()


def seconds_to_reset(text: str, now: float) -> float | None:
    """The seconds until the time that the text names, if that is still to come. With no zone it is this machine's."""
    then = now
    with suppress(ValueError, OverflowError):
        if found := _AFTER.search(text):
            spans = re.findall(_SPAN, found[1].lower())
            return sum(float(size) * (0.001 if unit == "ms" else _UNITS[unit[0]]) for size, unit in spans) or None
        if found := _EPOCH.search(text):
            then = float(found[1])
        elif found := _ISO.search(text):
            then = datetime.fromisoformat(found[1] + (found[2] or "").strip().upper().replace("UTC", "Z")).timestamp()
        elif found := _CLOCK.search(text):
            then = _on_the_clock(found, now)
    return then - now if then > now else None


def _failure(kind: Kind, said: str, about_time: str = "") -> ClassifiedError:
    """The error for a refusal in these words. `about_time` is more text, in which a reset time may be."""
    error = error_of(kind, one_line(said, 500))
    if kind != "rate_limited":
        return error
    now = time.time()
    return error | {"retry_after": seconds_to_reset(f"{said} {about_time}", now), "at": now}


def failure_in_reply(code: object, message: str, data: object) -> ClassifiedError | None:
    """Find a provider's refusal in an error over the Agent Client Protocol.

    Its words outrank its code, since only they tell an empty account from a usage limit.
    """
    plain = message.replace("\u2019", "'")
    by_words = next((sign.kind for sign, pattern in _ANYWHERE if pattern.search(plain)), None)
    named = [code, *(data.values() if isinstance(data, dict) else ())]
    by_code = next((kind for kind, codes in CODES.items() if any(name in codes for name in named)), None)
    kind = by_words or by_code
    return _failure(kind, message, str(data)) if kind else None


def failure_in_output(output: str, exit_code: int, *, changed: bool) -> ClassifiedError | None:
    """Find a provider's refusal in a command's output. `changed` says whether the command did any work.

    The agent's own prose and its tests may say the same words. So a sign must start one of the last lines, and those
    must not be a test runner's. An agent that exits with 0 and has changed something was not refused, except for
    Aider, which always exits so and writes files of its own.
    """
    lines = [line[:_LINE_CHARS] for line in output.splitlines() if line.strip() and not _OF_A_TRACE.match(line)]
    lines = lines[-_LAST_LINES:]
    if exit_code == 0 and changed and not any(map(_AIDER_GAVE_UP.match, lines[-2:])):
        return None
    for at in reversed(range(len(lines))):
        if _OF_TESTS.search(lines[at]) or _OF_A_REPLY.match(lines[at]):
            return None
        for sign, start in _STARTS:
            if sign.is_common and (changed or not exit_code or any(map(_OF_TESTS.search, lines))):
                continue
            # One that exits with 0 and goes on talking has only quoted it, unless that is its client's way.
            is_last = exit_code or at >= len(lines) - 2 or "litellm." in lines[at]
            if is_last and start.match(lines[at].replace("\u2019", "'")):
                return _failure(sign.kind, " ".join(dict.fromkeys(lines[at : at + 3])), " ".join(lines))
    return None
