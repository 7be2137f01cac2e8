"""Binds rows that are still JSON.

Callers send the same keys again and again. Once the binder has accepted some keys, rows that have them
are decoded straight to typed values, with no dict between. Any other row is left to the binder.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec

from shadowserve.jsontext import decode_features
from shadowserve.models.binding import Binder, Failures
from shadowserve.models.core.graph import Matrix, Problem
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import RowError

type Json = bytes | msgspec.Raw

_TYPES: dict[str, Any] = {"number": float, "boolean": bool, "text": str}
_MOST_EXTRAS = 500
_ROWS_BETWEEN_LESSONS = 50  # making a shape costs as much as binding this many
_MISFITS = (msgspec.DecodeError, UnicodeError, RowError)


@dataclass(frozen=True)
class _Shape:
    keys: frozenset[str]
    extras: list[str]  # keys that are no input
    decode: Callable[[bytes], list[Any]]
    take: Callable[[Any], Sequence[Any]]  # the inputs' values, in order


def _shape(binder: Binder, keys: list[str], extras: list[str]) -> _Shape | None:
    """For an input per key, if the binder would bind them so whichever optional ones and extras are there."""
    # One input is always asked for, since a row without any is an error.
    optional = [spec.optional and (index > 0 or binder.required.any()) for index, spec in enumerate(binder.inputs)]
    for present in (keys, [None if is_optional else key for key, is_optional in zip(keys, optional, strict=True)]):
        plan = binder.plan((*(key for key in present if key is not None), *extras))
        if plan.problems or plan.keys != present:
            return None
    fields: list[Any] = [
        (f"f{index}", _TYPES[spec.type] | None, math.nan) if optional[index] else (f"f{index}", _TYPES[spec.type])
        for index, spec in enumerate(binder.inputs)
    ]
    fields += [(f"x{index}", Any, None) for index in range(len(extras))]
    names = {field[0]: key for field, key in zip(fields, [*keys, *extras], strict=True)}
    try:
        row = msgspec.defstruct("Row", fields, rename=names, kw_only=True, forbid_unknown_fields=True, gc=False)
    except ValueError:  # a key has a character that JSON escapes
        return None
    take: Any = attrgetter(*list(names)[: len(keys)]) if len(keys) > 1 else lambda one: (one.f0,)
    decode = msgspec.json.Decoder(list[row]).decode  # type: ignore[valid-type]
    return _Shape(frozenset(names.values()), extras, decode, take if extras else msgspec.structs.astuple)


class JsonBinder:
    """Safe to share among threads."""

    def __init__(self, binder: Binder) -> None:
        self.binder = binder
        self._shape: _Shape | None = None
        self._wait = 0

    def rows(self, texts: Sequence[Json], words: Words) -> tuple[Matrix, Failures]:
        """As `Binder.rows`."""
        if (shape := self._shape) is not None:
            try:
                return self.binder.matrix(self._typed(shape, b",".join(texts), words), len(texts)), {}
            except _MISFITS:
                pass
        return self.binder.each(texts, words, self._row)

    def _typed(self, shape: _Shape, texts: Json, words: Words) -> bytes:
        return self.binder.typed_rows(list(map(shape.take, shape.decode(b"[%b]" % texts))), words)

    def _row(self, text: Json, words: Words) -> bytes:
        if (shape := self._shape) is not None:
            with contextlib.suppress(*_MISFITS):
                return self._typed(shape, text, words)
        try:
            row = decode_features(text)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise RowError([Problem("features", str(error))]) from None
        line = self.binder.row(row, words)
        self._wait -= 1
        if self._wait < 0 and not self.binder.held and (shape is None or not shape.keys.issuperset(row)):
            self._learn(tuple(row), [] if shape is None else shape.extras)
        return line

    def _learn(self, sent: tuple[str, ...], earlier: list[str]) -> None:
        bound = zip(self.binder.plan(sent).keys, self.binder.inputs, strict=True)
        keys = [spec.name if key is None else key for key, spec in bound]
        self._wait, taken = _ROWS_BETWEEN_LESSONS, set(keys)
        for others in ((*sent, *earlier), sent):
            extras = [key for key in dict.fromkeys(others) if key not in taken]
            if len(extras) <= _MOST_EXTRAS and (shape := _shape(self.binder, keys, extras)):
                self._shape = shape
                return
