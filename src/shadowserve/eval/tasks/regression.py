"""Regression. R² is one minus the squared error over the labels' squared distance from their mean."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Judged, Numbers
from shadowserve.eval.tasks.base import LOSS, Metric, Summary


class _Tally:
    def __init__(self) -> None:
        self._weight = self._absolute = self._squared = self._mean = self._spread = 0.0
        self._lowest, self._highest = math.inf, -math.inf

    def add(self, labels: Numbers, scores: Numbers, weights: Numbers | None) -> None:
        weights = np.ones(len(labels)) if weights is None else weights
        errors, part = scores - labels, _Tally()
        part._weight = float(weights.sum())
        part._lowest = labels.min()
        part._highest = labels.max()
        part._absolute = float(np.abs(errors) @ weights)
        part._squared = float(np.square(errors) @ weights)
        part._mean = float(labels @ weights) / part._weight
        part._spread = float(np.square(labels - part._mean) @ weights)
        self.merge(part)

    def merge(self, other: _Tally) -> None:
        if not other._weight:
            return
        self._absolute, self._squared = self._absolute + other._absolute, self._squared + other._squared
        # Spreads about two means are joined without ever squaring a label, which could swamp them.
        shift, together = other._mean - self._mean, self._weight + other._weight
        self._spread += other._spread + shift * shift * self._weight * other._weight / together
        self._mean, self._weight = self._mean + shift * other._weight / together, together
        self._lowest = min(self._lowest, other._lowest)
        self._highest = max(self._highest, other._highest)

    def finish(self, independent: bool) -> Summary:
        total, varies = self._weight, self._lowest < self._highest
        if not total:
            return Summary({}, lambda *_: iter(()), lambda _: {})
        mae, rmse = self._absolute / total, math.sqrt(self._squared / total)

        def influence(labels: Numbers, scores: Numbers) -> Iterator[tuple[str, NDArray[Any]]]:
            squared = np.square(scores - labels)
            yield "mae", (np.abs(scores - labels) - mae) / total
            yield "rmse", (squared - rmse * rmse) / (2 * (rmse or 1) * total)
            if varies:
                yield ("r2", (np.square(labels - self._mean) * self._squared / self._spread - squared) / self._spread)

        r2 = 1 - self._squared / self._spread if varies else "all labels are equal"
        return Summary({"mae": mae, "rmse": rmse, "r2": r2}, influence, lambda _: {})


class Regression:
    usual_metric = "mae"

    def __init__(self, _: tuple[str, ...]) -> None:
        self.metrics = {"mae": LOSS, "rmse": LOSS, "r2": Metric(low=-math.inf)}

    def tally(self, model: Judged, most_scores: int | None) -> _Tally:
        return _Tally()

    def decide(self, model: Judged, scores: Numbers) -> None:
        return None
