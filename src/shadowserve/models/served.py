"""Logged requests as a model read them: under its inputs' own names, and as values of their types."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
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
        self._binder = Binder(inputs, bare=True)

    def _row(self, row: dict[str, Any], words: Words) -> dict[str, Any]:
        served = {}
        for spec, key in zip(self._binder.inputs, self._binder.plan(tuple(row)).keys, strict=True):
            if key is None or key not in row:
                continue
            value = row.pop(key)
            if spec.type in _NATURAL and type(value) not in _NATURAL[spec.type]:
                with suppress(ValueError):
                    number = to_number(spec, value, words)
                    typed = {"number": float, "boolean": bool, "text": words.text}[spec.type]
                    value = typed(number) if number == number else None
            served[spec.name] = value
        return served | row

    def rows(self, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        words = Words()
        return (self._row(row, words) for row in rows)

    def __call__(self, documents: Sequence[str]) -> list[str]:
        return [msgspec.json.encode(row).decode() for row in self.rows(map(decode_features, documents))]
