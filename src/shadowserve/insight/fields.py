"""The fields of some rows as columns that rules can name, and as points between which distances mean something."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers, present
from shadowserve.insight.cases import Cases
from shadowserve.jsontext import Row, by_field
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input, to_number
from shadowserve.names import as_text, plain

_MOST_CATEGORIES = 30
_MOST_FIELDS = 300
_LONGEST_CATEGORY = 100


@dataclass(frozen=True)
class Column:
    """A field's numbers, or else whether it has one category."""

    field: str
    values: NDArray[np.float32]
    category: str | None = None


def _numbers(values: Sequence[object]) -> NDArray[np.float32]:
    if not set(map(type, values)) <= {float, type(None)}:
        values = [one if type(one) is float or (type(one) is int and abs(one) < 1e38) else None for one in values]
    with np.errstate(over="ignore"):
        numbers = np.array(values, np.float32)
    return np.where(np.isfinite(numbers), numbers, np.float32(np.nan))


def columns(rows: Sequence[Row], inputs: Sequence[Input], hidden: Collection[str] = ()) -> list[Column]:
    """Of every field that was sent. A free text has only its length, and a picture or a tensor has nothing."""
    specs, found = {spec.name: spec for spec in inputs}, []
    counts = Counter(name for keys, count in Counter(map(tuple, rows)).items() for name in keys * min(count, 100))
    for name, values in by_field(rows, dict(counts.most_common(_MOST_FIELDS))).items():
        spec = specs.get(name)
        if spec is not None and spec.free:
            found.append(
                Column(f"the length of {name}", _numbers([len(one) if type(one) is str else None for one in values]))
            )
        if plain(name) in map(plain, hidden) or (spec is not None and not spec.is_scalar):
            continue
        known = np.count_nonzero(present(numbers := _numbers(values)))
        is_numeric = 2 * known > len(values) or 2 * known > len(values) - values.count(None)
        if is_numeric and not (spec and spec.categories):
            found.append(Column(name, numbers))
            continue
        texts = [one if type(one) is str else "(missing)" if one is None else as_text(one) for one in values]
        coded = pa.array([text[:_LONGEST_CATEGORY] for text in texts], pa.string()).dictionary_encode()
        sizes = np.bincount(codes := coded.indices.to_numpy())
        for code in np.argsort(-sizes, kind="stable")[:_MOST_CATEGORIES]:
            if max(1, len(rows) // 1000) < sizes[code] < len(rows):
                found.append(Column(name, (codes == code).astype(np.float32), coded.dictionary[code].as_py()))
    return found


def _tensors(rows: Sequence[Row], spec: Input) -> Numbers:
    words = Words()
    values = np.full((len(rows), int(np.prod([size or 0 for size in spec.shape or ()]))), np.nan)
    for line, row in zip(values, rows if values.size else (), strict=False):
        try:
            line[:] = words.held(to_number(spec, row.get(spec.name), words)).ravel()
        except (ValueError, AttributeError):
            continue
    return values


def raw_points(rows: Sequence[Row], inputs: Sequence[Input]) -> NDArray[np.float32]:
    """The models' inputs: numbers, a column for each common category, and the values of vectors."""
    names = {spec.name for spec in inputs}
    parts: list[NDArray[np.floating]] = [one.values[:, None] for one in columns(rows, inputs) if one.field in names]
    parts += (_tensors(rows, spec) for spec in inputs if spec.type == "tensor")
    return np.hstack([np.zeros((len(rows), 0), np.float32), *parts], dtype=np.float32)


def scaled(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Each column from 0 to 1. A gap takes the column's mean, and a column with one value is dropped."""
    low = np.fmin.reduce(values, initial=np.inf)
    high = np.fmax.reduce(values, initial=-np.inf)
    varies = low < high
    points = ((values[:, varies] / 2 - low[varies] / 2) / (high[varies] / 2 - low[varies] / 2)).astype(np.float32)
    return np.asarray(np.where(np.isnan(points), np.nanmean(points, axis=0), points) if points.size else points)


def points(cases: Cases, inputs: Sequence[Input]) -> NDArray[np.float32]:
    """The champion's embeddings if it has them, or else the inputs; min-max scaled."""
    return scaled(raw_points(cases.fields, inputs) if cases.embeddings is None else cases.embeddings)


NO_POINTS = "the rows have no numbers, categories or vectors that vary; for pictures or texts, pack with --embedding"


def reduced(values: NDArray[np.float32], fitted_on: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """Along the main axes of some points."""
    from sklearn.decomposition import PCA

    if values.shape[1] <= most:
        return values
    with np.errstate(invalid="ignore"):
        return np.asarray(PCA(min(most, len(fitted_on)), random_state=0).fit(fitted_on).transform(values))
