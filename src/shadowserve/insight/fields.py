"""The fields of some rows as columns that rules can name, and as points between which distances mean something."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers, joined, present
from shadowserve.insight.cases import Cases
from shadowserve.jsontext import Row, by_field
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input, to_number
from shadowserve.names import as_text
from shadowserve.store.field_counts import field_counts

_MOST_CATEGORIES = 30
_MOST_FIELDS = 300
_ROWS_AT_ONCE = 256
_LONGEST_CATEGORY = 100


@dataclass(frozen=True)
class Column:
    """A field's numbers, or else whether it has one category."""

    field: str
    values: NDArray[np.float32]
    category: str | None = None


Fields = Mapping[str, NDArray[Any]]
"""By name: floats with NaN for a gap, if a field has only numbers, or else its values as objects."""


def _array(values: Sequence[object]) -> NDArray[Any]:
    if set(map(type, values)) <= {float, int, type(None)}:
        with suppress(OverflowError):
            numbers = np.array(values, np.float64)
            if not (np.abs(numbers) >= 2**53).any():  # or a long code would lose digits
                return numbers
    return np.fromiter(values, object, len(values))


def of_rows(rows: Sequence[Row], names: Collection[str]) -> Fields:
    """A few rows at a time, which then stay in the processor's cache."""
    parts = (by_field(rows[start : start + _ROWS_AT_ONCE], names) for start in range(0, len(rows) or 1, _ROWS_AT_ONCE))
    return joined([{name: _array(values) for name, values in part.items()} for part in parts])


def _numbers(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype == object:
        values = np.array([one if type(one) in (float, int) and abs(one) < 1e38 else None for one in values], float)
    return np.where(np.abs(values) < 1e38, values, np.nan).astype(np.float32)


def _categories(name: str, values: NDArray[Any]) -> Iterator[Column]:
    texts = (one if type(one) is str else "(missing)" if one is None or one != one else as_text(one) for one in values)
    coded = pc.utf8_slice_codeunits(pa.array(texts, pa.string()), 0, _LONGEST_CATEGORY).dictionary_encode()
    sizes = np.bincount(codes := coded.indices.to_numpy())
    for code in np.argsort(-sizes, kind="stable")[:_MOST_CATEGORIES]:
        if max(1, len(values) // 1000) < sizes[code] < len(values):
            yield Column(name, (codes == code).astype(np.float32), coded.dictionary[code].as_py())


def columns(fields: Fields, inputs: Sequence[Input]) -> list[Column]:
    """A free text has only its length, and a picture or a tensor has nothing."""
    specs, found = {spec.name: spec for spec in inputs}, []
    for name, values in fields.items():
        spec = specs.get(name)
        if spec is not None and spec.free:
            lengths = _array([len(one) if type(one) is str else None for one in values])
            found.append(Column(f"the length of {name}", _numbers(lengths)))
        elif spec is not None and spec.categories:
            found += _categories(name, values)
        elif spec is None or spec.is_scalar:
            numbers = _numbers(values)
            given = sum(one is not None and one == one for one in values) if values.dtype == object else 0
            is_numeric = 2 * np.count_nonzero(present(numbers)) > given
            found += [Column(name, numbers)] if is_numeric else _categories(name, values)
    return found


def sent_fields(rows: Sequence[Row], inputs: Sequence[Input]) -> Fields:
    """The commonest fields that were sent, and every tensor. Of those that only one row has, the inputs."""
    counts, known = field_counts(rows), {one.name for one in inputs}
    names = [name for name, count in counts.most_common(_MOST_FIELDS) if count > 1 or name in known]
    return of_rows(rows, dict.fromkeys([*names, *(one.name for one in inputs if one.type == "tensor")]))


def _tensors(sent: NDArray[Any], spec: Input) -> Numbers:
    words, values = Words(), np.full((len(sent), math.prod(size or 0 for size in spec.shape or ())), np.nan)
    if values.size:
        for line, one in zip(values, sent, strict=True):
            with suppress(ValueError, AttributeError):
                line[:] = words.held(to_number(spec, one, words)).ravel()
    return values


def raw_points(fields: Fields, inputs: Sequence[Input]) -> NDArray[np.float32]:
    """The models' inputs: numbers, a column for each common category, and the values of vectors."""
    own = {spec.name: fields[spec.name] for spec in inputs if spec.name in fields and spec.is_scalar}
    parts: list[NDArray[np.floating]] = [one.values[None] for one in columns(own, inputs)]
    parts += (_tensors(fields[spec.name], spec).T for spec in inputs if spec.type == "tensor")
    return np.vstack(parts, dtype=np.float32).T if parts else np.zeros((0, 0), np.float32)


def scaled(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Each column from 0 to 1. A gap takes the column's mean, and a column with one value is dropped."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    varies = low < high
    # In halves, since the distance between two huge values could overflow.
    lines = values.T[varies].astype(np.float32, copy=False)
    lines /= 2
    lines -= low[varies, None] / 2
    lines /= high[varies, None] / 2 - low[varies, None] / 2
    for line in lines:
        if (gaps := np.isnan(line)).any():
            line[gaps] = np.nanmean(line)
    return np.asarray(lines.T)


def points(cases: Cases, inputs: Sequence[Input], fields: Fields | None = None) -> NDArray[np.float32]:
    """The champion's embeddings if it has them, or else the inputs; min-max scaled. `fields` are the cases'."""
    if cases.embeddings is not None:
        return scaled(cases.embeddings)
    return scaled(raw_points(sent_fields(cases.fields, inputs) if fields is None else fields, inputs))


NO_POINTS = "the rows have no numbers, categories or vectors that vary; for pictures or texts, pack with --embedding"


def reduced(values: NDArray[np.float32], fitted_on: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """Along the main axes of some points."""
    from sklearn.decomposition import PCA

    if values.shape[1] <= most:
        return values
    with np.errstate(invalid="ignore"):
        return np.asarray(PCA(min(most, len(fitted_on)), random_state=0).fit(fitted_on).transform(values))
