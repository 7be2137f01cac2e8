"""PMML's typed values. Dates are days or seconds since 1970, and times are seconds since midnight."""

import math
import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core.graph import Graph, Matrix, Value, first_fault
from shadowserve.models.core.words import Words
from shadowserve.models.pmml.elements import Element
from shadowserve.names import as_text

DAY = 86_400
DATES = ("date", "dateTime", "time")
_PLAIN = ("string", "integer", "float", "double", "boolean", "timeSeconds", *DATES)
_SINCE = re.compile(r"(dateDays|dateTimeSeconds)Since\[(0|1960|1970|1980)\]")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


def data_type(element: Element, default: str | None = None) -> str:
    kind = element["dataType"] if default is None else element.get("dataType") or default
    if kind not in _PLAIN and not _SINCE.fullmatch(kind):
        raise UnsupportedError(f'{element.tag} with dataType="{kind}" is not supported.')
    return kind


def days_to_year(year: int) -> int:
    """The days from 1970 to the first day of a year. Year 0 is a leap year."""
    return (date(year or 1, 1, 1) - date(1970, 1, 1)).days - (0 if year else 366)


def read_number(text: str, kind: str) -> float | None:
    """A literal of any type but string; None if it is not one."""
    try:
        if kind == "time":
            clock = time.fromisoformat(text)
            return float(clock.hour * 3600 + clock.minute * 60 + clock.second)
        if kind in DATES:
            elapsed = datetime.fromisoformat(text).replace(tzinfo=None) - datetime(1970, 1, 1)
            return float(elapsed.days if kind == "date" else elapsed.days * DAY + elapsed.seconds)
        number = float(text)
    except ValueError:
        return _BOOLEANS.get(text.lower())
    if kind != "float":
        return number
    return array("f", (number,))[0] if abs(number) < _LARGEST_SINGLE * (1 + 2**-25) else number * math.inf


def label(text: str, kind: str) -> str:
    """A class in one spelling, whichever way its type lets it be written."""
    number = None if kind == "string" or kind in DATES else read_number(text, "double")
    if number is None:
        return text
    return as_text(bool(number) if kind == "boolean" else number)


@dataclass(frozen=True, eq=False)
class Field:
    value: Value
    type: str
    fault: Value | None = None  # where the value is invalid in a way that ends the scoring
    invalid: Value | None = None  # where it is invalid, and was let through as it is
    order: tuple[str, ...] = ()  # an ordinal text's values, from the lowest

    @property
    def graph(self) -> Graph:
        return self.value.graph

    def literal(self, text: str) -> float:
        """A value written in the file, as it compares with this field."""
        if self.type == "string":
            return self.graph.words[text]
        number = read_number(text, self.type)
        if number is None:
            raise ModelError(f'"{text[:40]}" is not a value of the type {self.type}.')
        return number

    def number(self) -> Value:
        """The value, for arithmetic."""
        if self.type == "string":
            raise ModelError("it does arithmetic on a field of the type string.")
        return self.value

    def filled(self, text: str | None) -> Field:
        return self if text is None else replace(self, value=self.value.fill(self.literal(text)))

    def failing(self, condition: Value, problem: str, name: str | None = None) -> Field:
        return replace(self, fault=first_fault([self.fault, self.graph.fault(condition, problem, name)]))

    def refusing_overflow(self, value: Value) -> Field:
        """The same field, which is invalid where a value is beyond float32."""
        return replace(self, fault=first_fault([self.fault, self.graph.overflow([value])]))

    def cast(self, kind: str, name: str | None = None) -> Field:
        if kind == self.type:
            return self
        converted = self._converted(kind, name)
        return converted.refusing_overflow(converted.value) if kind == "float" else converted

    def _converted(self, kind: str, name: str | None) -> Field:
        if "string" in (kind, self.type):
            source = self.type
            converted = per_row(lambda item: _convert_text(item, source, kind), [self], kind)
            failed = converted.value.is_missing() & ~self.value.is_missing()
            return converted.failing(failed, f"not a value of the type {kind}", name)
        value = self.value
        if since := _SINCE.fullmatch(kind):
            unit, moment = (1, "date") if since[1] == "dateDays" else (DAY, "dateTime")
            if self.type in ("date", "dateTime"):
                value = self.cast(moment).value - days_to_year(int(since[2])) * unit
        elif (self.type, kind) == ("date", "dateTime"):
            value = value * DAY
        elif self.type == "dateTime" and kind in ("date", "time", "timeSeconds"):
            days = (value / DAY).floor()
            value = days if kind == "date" else value - days * DAY
        elif kind == "integer" and self.type in ("float", "double"):
            value = (value < 0).select(-(-value).floor(), value.floor())
        return replace(self, value=value.single(kind == "float"), type=kind, order=())


def _convert_text(item: Any, source: str, kind: str) -> Any:
    if kind != "string":
        return read_number(item.strip(), kind)
    if source in ("float", "double"):
        return str(np.float32(item)) if source == "float" else repr(item)
    if source in DATES:
        moment = to_moment(item, source)
        return (moment if source == "dateTime" else moment.date() if source == "date" else moment.time()).isoformat()
    return as_text(bool(item) if source == "boolean" else item)


def to_moment(number: float, kind: str) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=number * (DAY if kind == "date" else 1))


def constant(graph: Graph, text: str | None, kind: str) -> Field:
    return Field(graph.constant(math.nan if text is None else Field(graph.constant(0), kind).literal(text)), kind)


def per_row(function: Callable[..., Any], arguments: Sequence[Field], kind: str) -> Field:
    """A Python function of texts and numbers, called once per distinct row. Missing in gives missing out."""
    are_texts = [argument.type == "string" for argument in arguments]

    def call(row: tuple[float, ...], words: Words) -> float:
        if any(map(math.isnan, row)):
            return math.nan
        try:
            result = function(
                *(words.text(item) if is_text else item for item, is_text in zip(row, are_texts, strict=True))
            )
        except ValueError, OverflowError, TypeError:
            return math.nan
        return math.nan if result is None else words[result] if kind == "string" else float(result)

    def run(matrix: Matrix, words: Words) -> Matrix:
        rows = list(map(tuple, matrix.tolist()))
        results = {row: call(row, words) for row in set(rows)}
        return np.array([results[row] for row in rows]).reshape(-1, 1)

    value = arguments[0].graph.host(run, [argument.value for argument in arguments])[0]
    return Field(value, kind, first_fault(argument.fault for argument in arguments))


def common_type(fields: Sequence[Field]) -> str:
    kinds = {field.type for field in fields}
    if len(kinds) == 1:
        return kinds.pop()
    return next((kind for kind in ("string", "dateTime", "double", "float") if kind in kinds), "integer")


def in_interval(value: Value, interval: Element, kind: str) -> Value:
    closure = interval.choice("closure", ("openOpen", "openClosed", "closedOpen", "closedClosed"))
    literal = Field(value, kind).literal
    inside = value.equals(value)
    if (left := interval.get("leftMargin")) is not None:
        inside = value >= literal(left) if closure.startswith("closed") else value > literal(left)
    if (right := interval.get("rightMargin")) is not None:
        inside &= value <= literal(right) if closure.endswith("Closed") else value < literal(right)
    return inside
