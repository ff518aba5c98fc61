"""Reading a time as people give one."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta

Moment = datetime | date | timedelta | str
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(m|min|minutes?|h|hours?|d|days?|w|weeks?)(?: ago)?")


def _from_text(text: str, now: datetime) -> datetime | date | timedelta:
    if span := _SPAN.fullmatch(text.lower()):
        return timedelta(**{_UNITS[span[2][0]]: float(span[1])})
    if (days := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
        return now.astimezone().date() - timedelta(days=days)
    return now if text.lower() == "now" else datetime.fromisoformat(text)


def moment(name: str, given: object, now: datetime) -> datetime:
    """A span counts back from `now`. A date means its start, and a time with no zone is in this machine's."""
    if not isinstance(given, Moment):
        raise TypeError(f"{name} must be a datetime, a date, a timedelta or text such as '12h', got {given!r}.")
    try:
        value = _from_text(given.strip(), now) if isinstance(given, str) else given
        if isinstance(value, timedelta):
            return now - value
        return (value if isinstance(value, datetime) else datetime.combine(value, time())).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{name} must be a span such as 30m, 12h, 7d or 2w, or today, yesterday, or a date such as 2026-03-01, "
            f"got {given!r}."
        ) from None
