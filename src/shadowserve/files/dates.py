"""Dates as people spell them. Whether the day or the month comes first is never guessed."""

import contextlib
import re
from datetime import datetime
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import DataError
from shadowserve.times import parse_time, to_microseconds

DateOrder = Literal["day-first", "month-first"]
TIMESTAMP = pa.timestamp("us", "UTC")

_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(?:\d{4}|\d{2})(?!\d)")


def read_times(column: pa.Array, where: str, order: DateOrder | None) -> pa.Array:
    """A column as UTC timestamps. `where` names it in messages."""
    if pa.types.is_temporal(column.type):
        return column.cast(TIMESTAMP, safe=False)
    column = pc.utf8_trim_whitespace(column.cast(pa.string()))
    for kind in (TIMESTAMP, pa.timestamp("us")):
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(kind).cast(TIMESTAMP)
    distinct = column.unique().drop_null()
    texts = distinct.to_pylist()
    day_first = (order or _order(texts, where)) == "day-first"
    times = [_parse(text, day_first, where) if text else None for text in texts]
    return pa.array(times, TIMESTAMP).take(pc.index_in(column, distinct))


def _order(texts: list[str], where: str) -> DateOrder:
    dates = [match for text in texts if (match := _YEAR_LAST.match(text))]
    day_first = [date for date in dates if int(date[1]) > 12 or (date[2] == "." and int(date[3]) <= 12)]
    month_first = [date for date in dates if int(date[3]) > 12]
    if day_first and month_first:
        raise DataError(f'{where} mixes the day first ("{day_first[0][0]}") with the month ("{month_first[0][0]}").')
    unclear = [date for date in dates if int(date[1]) != int(date[3])]
    if unclear and not day_first and not month_first:
        raise DataError(
            f'In {where}, "{unclear[0][0]}" could have the day or the month first. '
            "Say which with --dates day-first or --dates month-first."
        )
    return "month-first" if month_first else "day-first"


def _parse(text: str, day_first: bool, where: str) -> int:
    from dateutil import parser

    with contextlib.suppress(DataError):
        return parse_time(text)
    year_last = _YEAR_LAST.match(text)
    with contextlib.suppress(ValueError, OverflowError):
        # The parser takes absent parts from its default, so two defaults agree only on a whole date.
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first and bool(year_last), tzinfos=_known_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        if first == second and (not year_last or first.day == int(year_last[1 if day_first else 3])):
            return to_microseconds(first)
    raise DataError(f'In {where}, "{text[:40]}" is not a date that can be read. Write it like 2026-03-01.')


def _known_zone(name: str | None, offset: int | None) -> int | None:
    if name is not None and offset is None:
        raise ValueError(f"the abbreviation {name} stands for several zones")
    return offset
