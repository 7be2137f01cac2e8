"""Whether a loss is higher in some rows, on weighted rows of which one entity may have many."""

import math

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval import intervals
from shadowserve.eval.rows import Numbers

FEWEST_ROWS = 10


def mean(losses: Numbers | NDArray[np.bool_], weights: Numbers) -> float:
    return float(losses @ weights / weights.sum()) if len(losses) else math.nan


def _spread(influence: Numbers, entities: NDArray[np.uint64]) -> float:
    totals = np.bincount(np.unique(entities, return_inverse=True)[1], influence)
    return math.sqrt(totals @ totals)


def chance_above(losses: Numbers, weights: Numbers, entities: NDArray[np.uint64], inside: NDArray[np.bool_]) -> float:
    """The one-sided p-value for the mean inside being above the mean outside."""
    from scipy.special import stdtr

    sizes = [weights[part].sum() ** 2 / max(float(weights[part] @ weights[part]), 1e-300) for part in (inside, ~inside)]
    if (count := min(*sizes, len(np.unique(entities[inside])))) < FEWEST_ROWS:
        return 1.0
    shares = np.where(inside, weights / weights[inside].sum(), -weights / weights[~inside].sum())
    # Around the overall mean, so that a few rows which all happen to be wrong do not look certain.
    error = _spread(shares * (losses - mean(losses, weights)), entities)
    return float(stdtr(count - 1, -(shares @ losses) / error)) if error else 1.0


def chance_positive(differences: Numbers, weights: Numbers, entities: NDArray[np.uint64]) -> float:
    """The one-sided p-value for the mean of paired differences being above 0."""
    error = _spread(weights * differences, entities)
    return intervals.normal_tail(float(weights @ differences) / error) if error else 1.0
