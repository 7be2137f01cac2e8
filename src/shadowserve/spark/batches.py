"""The rows under evaluation, kept on the executors."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from shadowserve.eval.folds import Distributed
from shadowserve.eval.rows import Batch, joined, select
from shadowserve.spark.session import guarded

_MERGED_AT_ONCE = 4


def grouped(rdd: Any, count: int) -> Any:
    """From pairs of a partition's number and a value."""
    return rdd.partitionBy(count, lambda number: number).values()


class SparkBatches(Distributed):
    def __init__(self, rdd: Any) -> None:
        self._rdd = rdd

    def __reduce__(self) -> tuple[Any, ...]:
        """Work that is sent to the executors may refer to these batches, though it never reads them."""
        return SparkBatches, (None,)

    def fold[Part](self, gather: Callable[[Iterable[Batch]], Part], merge: Callable[[Part, Part], Part]) -> Part:
        """The parts are merged on the executors, until so few are left that the driver's memory has a bound."""
        parts = self._rdd.mapPartitions(guarded(lambda batches: iter([gather(batches)])))
        while (count := parts.getNumPartitions()) > _MERGED_AT_ONCE:
            fewer = -(-count // (2 * _MERGED_AT_ONCE))
            numbered = parts.mapPartitionsWithIndex(
                lambda index, some, fewer=fewer: ((index % fewer, one) for one in some)
            )
            parts = grouped(numbered, fewer).mapPartitions(lambda some: [reduce(merge, some)])
        merged: Part = parts.reduce(merge)
        return merged


def by_entity(rdd: Any) -> Any:
    """Each entity's rows together, in the order of their column `shuffled`."""
    count = rdd.getNumPartitions()

    def scatter(batch: Batch) -> Iterator[tuple[int, Batch]]:
        homes = batch["entity"] % np.uint64(count)
        return ((int(home), select(batch, homes == home)) for home in np.unique(homes))

    def order(batches: Iterable[Batch]) -> Iterator[Batch]:
        if parts := list(batches):
            whole = joined(parts)
            yield select(whole, np.lexsort((whole["shuffled"], whole["entity"])))

    return grouped(rdd.flatMap(scatter), count).mapPartitions(order)
