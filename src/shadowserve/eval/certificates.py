"""Thresholds that meet a target on new rows with 95% confidence, and those that only just meet it on these.

Each takes a tally of independent, evenly labelled rows, and gives None where no threshold will do.
"""

import math
from bisect import bisect_right

import numpy as np

from shadowserve.eval import intervals
from shadowserve.eval.rows import Numbers
from shadowserve.eval.tallies import ScoreTally

LEVEL = 0.05
_FIRST_FLAGGED = 100
_GROWTH = 1.02
_SLACK = 1e-12  # so that 9 of 10 meets 0.9


def allowed_errors(rows: int, share: float) -> int:
    """The largest j with P(Binomial(rows, share) <= j) <= LEVEL; -1 if there is none."""
    return bisect_right(range(rows + 1), LEVEL, key=lambda errors: intervals.binomial_cdf(errors, rows, share)) - 1


def fewest_rows(share: float) -> int:
    """How many rows without an error show that errors are rarer than a share."""
    return math.ceil(math.log(LEVEL) / math.log1p(-share))


def _above(tally: ScoreTally, at: int) -> float:
    """The lowest threshold that flags nothing at or below a stop."""
    if tally.dropped_bits and at + 1 < len(tally.scores):
        return float(tally.scores[at + 1])
    return math.nextafter(tally.scores[at], math.inf)


def certified_ceiling(tally: ScoreTally, flagged: Numbers, share: float) -> float | None:
    """At most a share of some rows is flagged. `flagged` counts them at each stop."""
    allowed = allowed_errors(int(flagged[0]), share) if len(flagged) else -1
    return None if allowed < 0 else _above(tally, int(np.flatnonzero(flagged > allowed)[-1]))


def naive_ceiling(tally: ScoreTally, flagged: Numbers, share: float) -> float | None:
    if not len(flagged) or not flagged[0]:
        return None
    meets = np.flatnonzero(flagged <= (share + _SLACK) * flagged[0])
    return float(tally.scores[meets[0]]) if len(meets) else _above(tally, len(flagged) - 1)


def certified_recall(tally: ScoreTally, target: float) -> float | None:
    positives = int(tally.totals[0])
    allowed = allowed_errors(positives, 1 - target)
    return None if allowed < 0 else float(tally.scores[np.flatnonzero(tally.true_positives >= positives - allowed)[-1]])


def naive_recall(tally: ScoreTally, target: float) -> float | None:
    meets = np.flatnonzero(tally.true_positives >= (target - _SLACK) * tally.totals[0])
    return float(tally.scores[meets[-1]]) if tally.totals[0] else None


def _first_flagged(target: float) -> int:
    # For a strict target, even 100 rows without an error would prove nothing.
    return max(_FIRST_FLAGGED, 3 * fewest_rows(1 - target))


def certified_precision(tally: ScoreTally, target: float) -> float | None:
    """Learn, then test: walk from strict to lenient, over stops fixed without labels, until one is in doubt."""
    hits, flagged = tally.true_positives[::-1], (tally.true_positives + tally.false_positives)[::-1]
    best = None
    wanted = float(min(_first_flagged(target), sum(tally.totals)))
    while (at := int(np.searchsorted(flagged, wanted))) < len(flagged):
        if intervals.binomial_cdf(flagged[at] - hits[at], flagged[at], 1 - target) > LEVEL:
            break
        best = float(tally.scores[::-1][at])
        wanted = max(min(flagged[at] * _GROWTH, flagged[-1]), flagged[at] + 1)
    return best


def naive_precision(tally: ScoreTally, target: float) -> float | None:
    meets = np.flatnonzero(tally.true_positives >= (target - _SLACK) * (tally.true_positives + tally.false_positives))
    return float(tally.scores[meets[0]]) if len(meets) else None


def growth_for_precision(tally: ScoreTally, target: float) -> float | None:
    """How many times as many rows would certify a precision, if some stop keeps the one that it shows."""
    flagged = tally.true_positives + tally.false_positives
    surplus = tally.true_positives / flagged - target
    promising = (surplus > 0) & (flagged >= 5)
    if not promising.any():
        return None
    needed = (intervals.normal_quantile(1 - LEVEL) / surplus[promising]) ** 2 * target * (1 - target)
    return max(float((np.maximum(needed, _first_flagged(target)) / flagged[promising]).min()), 1.25)
