"""Times as users write them. Inside Shadowserve a time is microseconds since 1970, in UTC."""

import re
import time
from datetime import UTC, datetime, timedelta

from shadowserve.errors import DataError

MINUTE = 60_000_000
DAY = 1440 * MINUTE

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def now() -> int:
    return time.time_ns() // 1000


def to_microseconds(moment: datetime) -> int:
    """A moment without a zone is in UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def parse_time(text: str) -> int:
    """An ISO 8601 date or time."""
    try:
        microseconds = to_microseconds(datetime.fromisoformat(text.strip()))
        to_datetime(microseconds)
    except ValueError, OverflowError:
        raise DataError(f'"{text[:40]}" is not an ISO 8601 time, such as 2026-03-01T12:00:00Z.') from None
    return microseconds


def parse_age(text: str) -> int | None:
    """A length of time such as 12h or 30d; None for anything else."""
    age = re.fullmatch(r"(\d{1,4}(?:\.\d+)?)([smhdw])", text.strip())
    return None if age is None else timedelta(**{_UNITS[age[2]]: float(age[1])}) // timedelta(microseconds=1)


def describe_age(microseconds: int) -> str:
    """Roughly, in the largest unit that fits twice."""
    lengths = {
        unit: timedelta(**{unit: 1}) // timedelta(microseconds=1) for unit in ("days", "hours", "minutes", "seconds")
    }
    unit = next((unit for unit, length in lengths.items() if microseconds >= 2 * length), "seconds")
    return f"{microseconds / lengths[unit]:,.0f} {unit}"


def parse_since(text: str | None) -> int | None:
    """The start of a window that is given as an age, such as 30d, or as a time."""
    if text is None:
        return None
    if (age := parse_age(text)) is not None:
        return now() - age
    try:
        return parse_time(text)
    except DataError:
        raise DataError(f'--since takes an age (12h, 30d) or a date (2026-03-01), not "{text}".') from None
