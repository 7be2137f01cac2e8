"""Binary classification. A row is positive when its score is at or above the threshold."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval import curves
from shadowserve.eval.rows import Judged, Numbers, dot
from shadowserve.eval.tallies import Tallier
from shadowserve.eval.tasks.base import LOSS, Metric, Summary
from shadowserve.eval.tasks.ordering import Ranking

CELLS = ("tn", "fp", "fn", "tp")
# Each is a ratio of two sums over the cells, and has a reason for when the second is 0.
RATIOS = {
    "accuracy": ((1, 0, 0, 1), (1, 1, 1, 1), "there are no rows"),
    "precision": ((0, 0, 0, 1), (0, 1, 0, 1), "no row is flagged"),
    "recall": ((0, 0, 0, 1), (0, 0, 1, 1), "no row is positive"),
    "f1": ((0, 0, 0, 2), (0, 1, 1, 2), "no row is positive or flagged"),
    "specificity": ((1, 0, 0, 0), (1, 1, 0, 0), "no row is negative"),
    "flagged_rate": ((0, 1, 0, 1), (1, 1, 1, 1), "there are no rows"),
    "positive_rate": ((0, 0, 1, 1), (1, 1, 1, 1), "there are no rows"),
}
_RANKINGS = ("roc_auc", "average_precision", "ks")
_EPSILON = float(np.finfo(np.float64).eps)


def _losses(is_positive: NDArray[np.bool_], scores: Numbers) -> dict[str, Numbers]:
    given = (~is_positive).astype(np.float64)
    np.abs(np.subtract(given, scores, out=given), out=given)  # the probability of what happened
    brier = np.square(1 - given)
    np.log(given.clip(_EPSILON, 1 - _EPSILON, out=given), out=given)
    return {"log_loss": np.negative(given, out=given), "brier": brier}


class _Tally:
    def __init__(self, model: Judged, most_scores: int | None) -> None:
        self._model, self._scores = model, Tallier(most_scores)
        self._counts, self._weights = np.zeros(4, np.int64), np.zeros(4)
        self._losses = {"log_loss": 0.0, "brier": 0.0}
        self._is_probability = model.kind == "probability"

    def _cells(self, is_positive: NDArray[np.bool_], scores: Numbers) -> NDArray[np.intp]:
        return (2 * is_positive.view(np.uint8) + (scores >= self._model.cut).view(np.uint8)).astype(np.intp)

    def add(self, labels: Numbers, scores: Numbers, weights: Numbers | None) -> None:
        is_positive = labels == 1
        cells = self._cells(is_positive, scores)
        self._counts += (counts := np.bincount(cells, minlength=4))
        self._weights += counts if weights is None else np.bincount(cells, weights, 4)
        self._scores.add(scores, is_positive, weights)
        self._is_probability = self._is_probability and bool(scores.min() >= 0 and scores.max() <= 1)
        if self._is_probability:
            for name, losses in _losses(is_positive, scores).items():
                self._losses[name] += float(losses.sum()) if weights is None else dot(losses, weights)

    def merge(self, other: Self) -> None:
        self._scores.merge(other._scores)
        self._counts, self._weights = self._counts + other._counts, self._weights + other._weights
        self._losses = {name: loss + other._losses[name] for name, loss in self._losses.items()}
        self._is_probability &= other._is_probability

    def finish(self, independent: bool) -> Summary:
        model, weights, tally = self._model, self._weights, self._scores.finish()
        values: dict[str, float | str] = {}
        effects = {}
        for name, (above, below, reason) in RATIOS.items():
            values[name] = reason
            if total := float(weights @ below):
                values[name] = ratio = float(weights @ above) / total
                effects[name] = (np.array(above) - ratio * np.array(below)) / total
        has_scores = model.kind != "none"
        # DeLong's variance corrects for each class's size, where the engine corrects for the whole sample's.
        rows, sizes = self._counts.sum(), (self._counts[2:].sum(), self._counts[:2].sum())
        scales = [
            math.sqrt(size / (size - 1) * (rows - 1) / rows) if independent and size > 1 else 1.0 for size in sizes
        ]
        ranks = Ranking(tally, (scales[0], scales[1])) if has_scores and all(tally.totals) else None
        if ranks is None:
            values |= dict.fromkeys(
                _RANKINGS, "it needs rows of both classes" if has_scores else "the model gives no score"
            )
        else:
            values |= dict(zip(_RANKINGS, (ranks.auc, ranks.average_precision, ranks.ks), strict=True))
        total = float(weights.sum())
        has_losses = self._is_probability and weights.any()
        for name, loss in self._losses.items():
            values[name] = (
                loss / total if has_losses else "the scores are not probabilities" if total else "there are no rows"
            )

        def influence(labels: Numbers, scores: Numbers) -> Iterator[tuple[str, NDArray[Any]]]:
            is_positive = labels == 1
            cells = self._cells(is_positive, scores)
            yield from ((name, effect.take(cells)) for name, effect in effects.items())
            if ranks is not None:
                yield from ranks.influence(is_positive, scores)
            if has_losses:
                for name, losses in _losses(is_positive, scores).items():
                    losses -= self._losses[name] / total
                    losses *= 1 / total
                    yield name, losses

        def details(with_curves: bool) -> dict[str, Any]:
            found: dict[str, Any] = {"confusion": dict(zip(CELLS[::-1], self._counts[::-1].tolist(), strict=True))}
            if (weights != self._counts).any():
                found["weighted_confusion"] = dict(zip(CELLS[::-1], weights[::-1].tolist(), strict=True))
            if tally.dropped_bits:
                found["binned"] = {"stops": len(tally.scores), **curves.binning_bounds(tally)}
            if with_curves and has_scores and total:
                found["sweep"] = curves.short_sweep(tally, model.sign)
                found["calibration"] = curves.calibration(tally) if has_losses else None
            return found

        trials = {name: float(self._counts @ below) for name, (_, below, _) in RATIOS.items() if name != "f1"}
        return Summary(values, influence, details, trials)


class Binary:
    usual_metric = "roc_auc"

    def __init__(self, _: tuple[str, ...]) -> None:
        self.metrics = {name: Metric(0 if name.endswith("_rate") else 1) for name in (*_RANKINGS, *RATIOS)}
        self.metrics |= {"log_loss": LOSS, "brier": Metric(-1)}

    def tally(self, model: Judged, most_scores: int | None) -> _Tally:
        return _Tally(model, most_scores)

    def decide(self, model: Judged, scores: Numbers) -> NDArray[Any]:
        return scores >= model.cut
