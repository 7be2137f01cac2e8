"""How varied a set of rows is (after Aghababaeyan et al., IEEE TSE 2023), and the most varied rows of a pool."""

import bz2
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.errors import DataError
from shadowserve.eval.rows import joined, present
from shadowserve.files.labels import sheet_ids
from shadowserve.files.table import TableFile
from shadowserve.insight import fields
from shadowserve.insight.cases import Cases, Logbook
from shadowserve.store.sql import database

Points = NDArray[np.floating]

_EPSILON = 0.1
_COMPRESSED_ROWS, _COMPRESSED_COLUMNS = 60, 256
_MOST_ROWS = 5000
_RANDOM_SETS = 10


def geometric(points: Points) -> float:
    """log det(I + V Vᵀ / ε), for a row of V per point. Without the I, the determinant would overflow or be 0."""
    values = points.astype(np.float64)
    gram = values @ values.T if len(values) < values.shape[1] else values.T @ values
    return float(np.linalg.slogdet(np.eye(len(gram)) + gram / _EPSILON)[1])


def deviation(points: Points) -> float:
    """The length of the vector of the columns' standard deviations."""
    return float(np.linalg.norm(points.std(axis=0, dtype=np.float64)))


def compression(points: Points) -> float:
    """The normalized compression distance of a multiset, under bzip2, of the first rows as bytes."""
    lines = [
        line.tobytes() for line in (points[:_COMPRESSED_ROWS, :_COMPRESSED_COLUMNS] * 255).round().astype(np.uint8)
    ]

    def size(some: list[bytes]) -> int:
        return len(bz2.compress(b"".join(some)))

    without_one = max(size([*lines[:at], *lines[at + 1 :]]) for at in range(len(lines)))
    return (size(lines) - min(size([line]) for line in lines)) / without_one


MEASURES: dict[str, Callable[[Points], float]] = {
    "geometric": geometric,
    "standard_deviation": deviation,
    "compression_distance": compression,
}


def most_diverse(points: Points, count: int) -> list[int]:
    """Positions, each the one that adds most to the geometric diversity of those before it."""
    values = points.astype(np.float64)
    inverse = np.eye(points.shape[1]) / _EPSILON
    chosen = list[int]()
    gains = np.einsum("ij,ij->i", values, values) / _EPSILON
    while len(chosen) < min(count, len(values)):
        chosen.append(best := int(gains.argmax()))
        direction = inverse @ values[best] / np.sqrt(1 + gains[best])
        inverse -= np.outer(direction, direction)
        gains -= np.square(values @ direction)
        gains[best] = -np.inf
    return chosen


class Measure(msgspec.Struct, frozen=True):
    value: float
    random_low: float  # over random sets of the same size from the whole log
    random_high: float


class Diversity(msgspec.Struct, frozen=True):
    rows: int
    measures: dict[str, Measure]


def _keys(path: Path, encoding: str | None) -> NDArray[np.uint64]:
    file = TableFile(path, ["id"], encoding=encoding)
    ids = pa.table({"id": sheet_ids(file.read()[file.require("id")], file.name)})
    with database() as connection:
        return np.asarray(connection.from_arrow(ids).select("hash(id)").to_arrow_table()[0])


def diversity(book: Logbook, ids: Path | None = None, encoding: str | None = None) -> Diversity:
    """Of the labelled rows, or of those that a table's column `id` names."""
    keys = None if ids is None else _keys(ids, encoding)
    own = book.cases(
        book.lowest(_MOST_ROWS, lambda batch: present(batch["label"]) if keys is None else np.isin(batch["key"], keys))
    )
    if len(own) < 2:
        raise DataError("Diversity needs two or more logged rows: labelled ones, or those that --ids names.")
    pool = book.cases(book.lowest(4 * _MOST_ROWS))
    both = [one.embeddings for one in (own, pool) if one.embeddings is not None]
    together = Cases(
        joined([own.columns, pool.columns]),
        own.ids + pool.ids,
        own.fields + pool.fields,
        np.vstack(both) if len(both) == 2 else None,
    )
    if not (points := fields.points(together, book.inputs)).size:
        raise DataError(f"Diversity cannot be measured: {fields.NO_POINTS}.")
    points = np.ascontiguousarray(points)
    random, measures = np.random.default_rng(0), {}
    others = [len(own) + random.permutation(len(pool))[: len(own)] for _ in range(_RANDOM_SETS)]
    with ThreadPoolExecutor(2) as threads:
        for name, measure in MEASURES.items():
            value, *usual = threads.map(measure, (points[rows] for rows in (np.arange(len(own)), *others)))
            measures[name] = Measure(value, min(usual), max(usual))
    return Diversity(len(own), measures)
