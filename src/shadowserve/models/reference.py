"""How the sample was distributed, kept in the bundle as the reference for drift. It holds no rows."""

from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.files.table import floats

if TYPE_CHECKING:
    from shadowserve.models.model import Model

_MOST_CATEGORIES = 100


class Distribution(msgspec.Struct, frozen=True, omit_defaults=True):
    missing: int
    edges: list[float] = []  # the distinct percentiles, from the least value to the greatest
    at_or_below: list[int] = []  # per edge
    categories: dict[str, int] = {}  # the commonest


class Reference(msgspec.Struct, frozen=True):
    rows: int
    inputs: dict[str, Distribution]
    score: Distribution | None


def _of_numbers(values: NDArray[np.float64]) -> Distribution:
    present = np.sort(values[np.isfinite(values)])
    edges = np.unique(present[np.linspace(0, len(present) - 1, 101 if len(present) else 0).round().astype(int)])
    return Distribution(len(values) - len(present), edges.tolist(), np.searchsorted(present, edges, "right").tolist())


def _of_categories(column: pa.ChunkedArray) -> Distribution:
    counts = column.drop_null().cast(pa.string()).value_counts().to_pylist()
    commonest = sorted(counts, key=lambda item: -item["counts"])[:_MOST_CATEGORIES]
    return Distribution(column.null_count, categories={item["values"]: item["counts"] for item in commonest})


def describe(model: Model, sample: pa.Table) -> Reference:
    inputs = {}
    for spec in (spec for spec in model.inputs if spec.is_scalar):
        column = sample[spec.name]
        is_measure = spec.type == "number" and not spec.categories and not pa.types.is_string(column.type)
        inputs[spec.name] = _of_numbers(floats(column)) if is_measure else _of_categories(column)
    result = model.predict(sample)
    scores = result.predictions if model.task == "regression" else result.scores
    return Reference(sample.num_rows, inputs, None if scores is None else _of_numbers(scores))
