"""Passes over batches whose results can be merged, so that they run the same here and on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Batch, Extended, Filtered, Numbers
from shadowserve.eval.tallies import ScoreTally, Tallier

_BINS = 4096


class Distributed(ABC):
    """Batches that are on other machines, and can only be folded."""

    @abstractmethod
    def fold[Part](self, gather: Callable[[Iterable[Batch]], Part], merge: Callable[[Part, Part], Part]) -> Part: ...

    def __iter__(self) -> Iterator[Batch]:
        raise TypeError("these rows are on a cluster, and must stay there")


def fold[Part](
    batches: Iterable[Batch], gather: Callable[[Iterable[Batch]], Part], merge: Callable[[Part, Part], Part]
) -> Part:
    """What `gather` would make of all the batches. It reads those that it is given once."""
    if isinstance(batches, Filtered | Extended):
        view = replace(batches, batches=())
        return fold(batches.batches, lambda some: gather(replace(view, batches=some)), merge)
    return batches.fold(gather, merge) if isinstance(batches, Distributed) else gather(batches)


def plus(first: Any, second: Any) -> Any:
    """Tuples add up item by item, and sets are joined."""
    if isinstance(first, tuple):
        return tuple(map(plus, first, second, strict=True))
    return first | second if isinstance(first, set) else first + second


def summed[Part](batches: Iterable[Batch], measure: Callable[[Batch], Any], zero: Part) -> Part:
    total: Part = fold(batches, lambda some: reduce(plus, map(measure, some), zero), plus)
    return total


def counted(batches: Iterable[Batch]) -> int:
    return summed(batches, lambda batch: len(batch["label"]), 0)


def tallied(
    batches: Iterable[Batch],
    most: int | None,
    take: Callable[[Batch], tuple[Numbers, NDArray[np.bool_], Numbers | None]],
) -> ScoreTally:
    """`take` gives a batch's scores, whether each is positive, and any weights."""

    def gather(some: Iterable[Batch]) -> Tallier:
        tallier = Tallier(most)
        for batch in some:
            tallier.add(*take(batch))
        return tallier

    return fold(batches, gather, Tallier.merge).finish()


def ranked(batches: Iterable[Batch], column: str, rank: int) -> int:
    """The whole number that a column has at a position, if it were sorted. Each pass narrows its range."""
    ends = summed(
        batches,
        lambda batch: {int(batch[column].min()), int(batch[column].max())} if len(batch[column]) else set(),
        set[int](),
    )
    low, high = min(ends), max(ends)
    while low < high:
        step = (high - low) // _BINS + 1

        def histogram(batch: Batch, low: int = low, high: int = high, step: int = step) -> NDArray[np.intp]:
            values = batch[column]
            return np.bincount((values[(low <= values) & (values <= high)] - low) // step, minlength=_BINS)

        counts = summed(batches, histogram, np.zeros(_BINS, np.intp))
        at = int(np.searchsorted(counts.cumsum(), rank, "right"))
        rank, low, high = rank - int(counts[:at].sum()), low + at * step, min(low + (at + 1) * step - 1, high)
    return low
