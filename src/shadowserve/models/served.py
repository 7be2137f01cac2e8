"""Logged requests as a model read them: under its inputs' own names, and as values of their types."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from shadowserve.errors import ShadowserveError
from shadowserve.models.binding import Binder
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input, to_number
from shadowserve.models.manifest import read_manifest
from shadowserve.project import Project

_NATURAL = {"number": (int, float), "boolean": (bool,), "text": ()}


def inputs_of(project: Project, champion: str, others: Iterable[str]) -> list[Input]:
    """The champion's reading of a field wins. Another model that has no sound bundle here adds nothing."""
    specs: list[Input] = []
    for model in reversed(list(others)):
        with suppress(ShadowserveError):
            specs += read_manifest(project.bundle(model)).recipe.inputs
    specs += read_manifest(project.bundle(champion)).recipe.inputs
    return list({spec.name.casefold(): spec for spec in specs}.values())


class AsServed:
    """Other fields, and values that an input cannot take, stay as they were sent."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._binder = Binder(inputs, bare=True)
        self._names = [spec.name for spec in inputs]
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
