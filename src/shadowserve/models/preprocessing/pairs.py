"""Steps that compare two columns, such as a subject's and a candidate's. A missing side gives a missing result."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Matrix, Value
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input
from shadowserve.models.preprocessing.base import BaseStep, Column


class PairStep(BaseStep, frozen=True):
    other: str
    into: str
    takes: ClassVar[Input] = Input("", "number")

    def sources(self) -> Sequence[str]:
        return self.column, self.other

    def targets(self) -> Sequence[str]:
        return [self.into]

    def compare(self, first: Value, second: Value) -> Value:
        raise NotImplementedError

    def combine(self, first: Column, second: Column) -> Column:
        for column in (first, second):
            if (column.is_text, column.is_held) != (self.takes.type == "text", self.takes.type == "tensor"):
                raise ModelError(f'To make "{self.into}", "{column.source}" must be a {self.takes.type}.')
        return Column(self.compare(first.value, second.value), first.source, fault=first.either_fault(second))


class Difference(PairStep, frozen=True, tag="difference"):
    absolute: bool = False

    def compare(self, first: Value, second: Value) -> Value:
        return (first - second).maximum(second - first) if self.absolute else first - second


class SameCategory(PairStep, frozen=True, tag="same_category"):
    takes = Input("", "text")

    def compare(self, first: Value, second: Value) -> Value:
        return first.equals(second)


def _on_pairs(measure: Callable[[list[Any], list[Any]], Any], first: Value, second: Value) -> Value:
    def run(codes: Matrix, words: Words) -> Matrix:
        results = np.full((len(codes), 1), np.nan)
        known = np.flatnonzero(~np.isnan(codes).any(axis=1))
        if len(known):
            firsts, seconds = (list(map(words.held, side)) for side in codes[known].T.tolist())
            results[known, 0] = measure(firsts, seconds)
        return results

    return first.graph.host(run, [first, second])[0]


class EditDistance(PairStep, frozen=True, tag="edit_distance"):
    """Levenshtein's; if `normalized`, over the longer length."""

    normalized: bool = False
    ignore_case: bool = False
    takes = Input("", "text", free=True)

    def compare(self, first: Value, second: Value) -> Value:
        from rapidfuzz.distance import Levenshtein
        from rapidfuzz.process import cpdist

        options: dict[str, Any] = {"processor": str.casefold if self.ignore_case else None, "dtype": np.float64}
        options["scorer"] = Levenshtein.normalized_distance if self.normalized else Levenshtein.distance
        return _on_pairs(lambda firsts, seconds: cpdist(firsts, seconds, **options), first, second)


class _Distance(PairStep, frozen=True):
    """Between two vectors of one length."""

    takes = Input("", "tensor", shape=(None,))

    def between(self, firsts: Matrix, seconds: Matrix) -> Any:
        raise NotImplementedError

    def _measure(self, firsts: list[Any], seconds: list[Any]) -> Any:
        lengths = np.array([list(map(len, side)) for side in (firsts, seconds)])
        results = np.full(len(firsts), -1.0)
        for length in np.unique(lengths[0]):
            if len(rows := np.flatnonzero((lengths == length).all(axis=0))):
                results[rows] = self.between(*(np.array([side[at] for at in rows]) for side in (firsts, seconds)))
        return results

    def compare(self, first: Value, second: Value) -> Value:
        return _on_pairs(self._measure, first, second)

    def combine(self, first: Column, second: Column) -> Column:
        column = super().combine(first, second)
        return column.refusing(column.value < 0, f"has another length than {second.source}")


class Euclidean(_Distance, frozen=True, tag="euclidean"):
    def between(self, firsts: Matrix, seconds: Matrix) -> Any:
        return np.linalg.norm(firsts - seconds, axis=1)


class Manhattan(_Distance, frozen=True, tag="manhattan"):
    def between(self, firsts: Matrix, seconds: Matrix) -> Any:
        return np.abs(firsts - seconds).sum(axis=1)


class Cosine(_Distance, frozen=True, tag="cosine"):
    """One minus the cosine of the angle; 1 if either is all zeros."""

    def between(self, firsts: Matrix, seconds: Matrix) -> Any:
        lengths = np.linalg.norm(firsts, axis=1) * np.linalg.norm(seconds, axis=1)
        return (1 - (firsts * seconds).sum(axis=1) / np.where(lengths == 0, 1, lengths)).clip(0, 2)
