"""Confidence-based performance estimation (CBPE): calibrate on labelled rows, then sum what the others should give.

It holds only while a score means what it meant on the labelled rows.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers
from shadowserve.eval.tasks.binary import RATIOS

_PERIODS = 5
_METRICS = ("accuracy", "precision", "recall", "f1")


def figures(scores: Numbers, chances: Numbers, weights: Numbers, cut: float | None) -> dict[str, float]:
    """Each row is positive by its chance; with labels for chances, these are the true figures.

    Without a cut, the chance is that of being right, and there is only the accuracy.
    """
    positive, negative = weights * chances, weights * (1 - chances)
    if cut is None:
        return {"accuracy": float(positive.sum() / weights.sum())}
    cells = np.concatenate([np.bincount(scores >= cut, part, 2) for part in (negative, positive)])
    found = {
        name: float(cells @ RATIOS[name][0] / below) if (below := cells @ RATIOS[name][1]) else math.nan
        for name in _METRICS
    }
    places = np.unique(scores, return_inverse=True)[1]
    ups = np.bincount(places, positive)
    downs = np.bincount(places, negative)
    pairs = ups.sum() * downs.sum()
    return found | {"roc_auc": float(ups @ (downs.cumsum() - downs / 2) / pairs) if pairs else math.nan}


def estimated(
    scores: Numbers,
    outcomes: Numbers,
    weights: Numbers,
    others: Numbers,
    cut: float | None,
    their_weights: Numbers | None = None,
) -> dict[str, float]:
    """For rows that have only the scores in `others`."""
    from sklearn.isotonic import IsotonicRegression

    chances = IsotonicRegression(y_min=0, y_max=1, out_of_bounds="clip").fit(scores, outcomes, weights).predict(others)
    return figures(others, chances, np.ones(len(others)) if their_weights is None else their_weights, cut)


def held_out_errors(
    scores: Numbers, outcomes: Numbers, weights: Numbers, times: NDArray[np.int64], cut: float | None
) -> dict[str, float]:
    """The mean absolute error over five periods of the later half, when calibrated on the earlier half."""
    earlier, later = np.array_split(np.argsort(times, kind="stable"), 2)
    errors: dict[str, list[float]] = {}
    for part in np.array_split(later, _PERIODS):
        guessed = estimated(scores[earlier], outcomes[earlier], weights[earlier], scores[part], cut, weights[part])
        for name, true in figures(scores[part], outcomes[part], weights[part], cut).items():
            error = abs(guessed[name] - true)
            errors.setdefault(name, []).extend([] if math.isnan(error) else [error])
    return {name: sum(found) / len(found) if found else math.nan for name, found in errors.items()}
