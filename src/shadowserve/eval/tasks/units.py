"""Tasks whose unit is more than a label and a number: a text, a group of candidates, an image.

Such a task works out what it needs of each unit beforehand. A row's score is then just its unit's position, so
pairing, weights, entities, segments and verdicts are those of every other task.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.eval.rows import Judged, Numbers
from shadowserve.eval.tasks.base import Metric, Summary

Positions = NDArray[np.intp]
Summarise = Callable[[Judged, Positions, Numbers], Summary]
"""From a model, the positions of some units and their weights."""

_STEP = 1e-6


class _Tally:
    def __init__(self, model: Judged, summarise: Summarise) -> None:
        self._model, self._summarise = model, summarise
        self._positions, self._weights = [np.zeros(0, np.intp)], [np.zeros(0)]

    def add(self, labels: Numbers, scores: Numbers, weights: Numbers | None) -> None:
        self._positions.append(scores.astype(np.intp))
        self._weights.append(np.ones(len(scores)) if weights is None else weights)

    def merge(self, other: _Tally) -> None:
        self._positions += other._positions
        self._weights += other._weights

    def finish(self, independent: bool) -> Summary:
        return self._summarise(self._model, np.concatenate(self._positions), np.concatenate(self._weights))


@dataclass(frozen=True)
class UnitTask:
    metrics: Mapping[str, Metric]
    usual_metric: str
    summarise: Summarise

    def tally(self, model: Judged, most_scores: int | None) -> _Tally:
        return _Tally(model, self.summarise)

    def decide(self, model: Judged, scores: Numbers) -> None:
        return None


@dataclass(frozen=True)
class Units:
    task: UnitTask
    fields: pa.Table  # a line per unit, for its segments, entity, weight and time
    is_labelled: NDArray[np.bool_]
    is_scored: Mapping[str, NDArray[np.bool_]]  # by model, the champion first
    thresholds: Mapping[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    label_sources: dict[str, int] = field(default_factory=dict)


def sum_by(positions: Positions, values: NDArray[Any] | None, size: int) -> Numbers:
    return np.bincount(positions, values, size).astype(np.float64)


def _share(above: float, below: float) -> float:
    return above / below if below else math.nan


@dataclass(frozen=True)
class OfSums:
    """A figure that is a function of the weighted sums of some columns, and that stays the same if all are doubled."""

    columns: Numbers  # a line per unit
    reason: str = "there are no rows"  # why the function gives NaN
    function: Callable[..., float] = _share
    is_count: bool = False  # a share of units, each of which counts 0 or 1


def mean_of(values: NDArray[Any], among: NDArray[Any] | None = None, reason: str = "there are no rows") -> OfSums:
    below = np.ones(len(values)) if among is None else among * 1.0
    return OfSums(np.column_stack([np.where(below, values, 0), below]), reason, is_count=values.dtype == bool)


def _gradient(figure: OfSums, sums: Numbers, sizes: Numbers) -> Numbers:
    """`sizes` are the sums of the absolute values."""
    if figure.function is _share:
        return np.array([1 / sums[1], -sums[0] / sums[1] ** 2])
    slopes = [figure.function(*(sums + step)) - figure.function(*(sums - step)) for step in np.diag(_STEP * sizes)]
    return np.asarray(np.divide(slopes, 2 * _STEP * sizes, out=np.zeros(len(sums)), where=sizes > 0))


def summary_of_sums(
    figures: Mapping[str, OfSums | str],
    positions: Positions,
    weights: Numbers,
    details: Callable[[], dict[str, Any]] = dict,
) -> Summary:
    """A text in the place of a figure says why there is none. `details` is asked only of all the rows."""
    values: dict[str, float | str] = {}
    gradients, trials = {}, dict[str, float]()
    for name, figure in figures.items():
        if isinstance(figure, str):
            values[name] = figure
            continue
        value = float(figure.function(*(sums := weights @ figure.columns[positions])))
        values[name] = figure.reason if math.isnan(value) else value
        if not math.isnan(value):
            gradients[name] = figure.columns, _gradient(figure, sums, weights @ np.abs(figure.columns[positions]))
            trials |= {name: float(figure.columns[positions, 1].sum())} if figure.is_count else {}

    def influence(_: Numbers, scores: Numbers) -> Iterator[tuple[str, Numbers]]:
        return ((name, columns[scores.astype(np.intp)] @ gradient) for name, (columns, gradient) in gradients.items())

    return Summary(values, influence, lambda is_overall: details() if is_overall and len(positions) else {}, trials)


def task_of_sums(
    metrics: Mapping[str, Metric], usual: str, figures: Mapping[str, Mapping[str, OfSums | str]]
) -> UnitTask:
    """`figures` are by model."""
    return UnitTask(
        metrics, usual, lambda model, positions, weights: summary_of_sums(figures[model.name], positions, weights)
    )


def stops(scores: Numbers, most: int = 1000) -> Numbers:
    """Distinct scores from the highest, or so many that are spread evenly over them."""
    ordered = np.sort(scores[np.isfinite(scores)])
    distinct = np.unique(ordered)
    return (
        distinct if len(distinct) <= most else np.unique(ordered[np.linspace(0, len(ordered) - 1, most).astype(int)])
    )[::-1]
