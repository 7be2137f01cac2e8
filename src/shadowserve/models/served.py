"""Logged requests as a model read them: under its inputs' own names, and as values of their types."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from shadowserve.jsontext import decode_features
from shadowserve.models.binding import Binder
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input, to_number

_NATURAL = {"number": (int, float), "boolean": (bool,), "text": ()}


class AsServed:
    """Other fields, and values that an input cannot take, stay as they were sent."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._binder, self._names = Binder(inputs, bare=True), [spec.name for spec in inputs]
        self._foreign = lru_cache(256)(self._find_foreign)

    def _find_foreign(self, types: tuple[type, ...]) -> list[Input]:
        """The inputs whose values, being of these types, must be converted."""
        pairs = zip(self._binder.inputs, types, strict=True)
        return [spec for spec, kind in pairs if spec.type in _NATURAL and kind not in _NATURAL[spec.type]]

    def _row(self, row: dict[str, Any], words: Words) -> dict[str, Any]:
        plan = self._binder.plan(tuple(row))
        values = plan.take(row)
        if plan.keys == self._names:
            served = dict(zip(self._names, values, strict=True))
        else:
            served = {name: row.pop(key) for name, key in zip(self._names, plan.keys, strict=True) if key in row}
        served |= row
        for spec in self._foreign(tuple(map(type, values))):
            with suppress(ValueError, KeyError):
                number = to_number(spec, served[spec.name], words)
                typed = {"number": float, "boolean": bool, "text": words.text}[spec.type]
                served[spec.name] = typed(number) if number == number else None
        return served

    def rows(self, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        words = Words()
        return (self._row(row, words) for row in rows)

    def __call__(self, documents: Sequence[str]) -> list[str]:
        return [msgspec.json.encode(row).decode() for row in self.rows(map(decode_features, documents))]
