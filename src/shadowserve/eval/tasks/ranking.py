"""A binary model's figures that do not depend on a threshold, and its curves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers
from shadowserve.eval.tallies import ScoreTally

_MOST_STOPS = 1000


class Ranking:
    """Needs both classes.

    AUC is the chance that a positive row outranks a negative one, ties counting half. Average precision
    is the mean, over positive rows, of the precision at their scores. KS is the widest gap between the
    two classes' distributions.
    """

    def __init__(self, tally: ScoreTally) -> None:
        self._tally, (self._positive, self._negative) = tally, tally.totals
        # Only scores that positive rows have can change these figures.
        self._at = at = np.flatnonzero(tally.positives)
        positives, hits, misses = tally.positives[at], tally.true_positives[at], tally.false_positives[at]
        level = tally.negatives[at]
        self.auc = float(positives @ (self._negative - misses + level / 2)) / self._positive / self._negative
        self._precision = hits / (hits + misses)
        self.average_precision = float(positives @ self._precision) / self._positive
        # The gap is widest just at such a score, or just above it.
        upper = hits / self._positive - misses / self._negative
        lower = (misses - level) / self._negative - (hits - positives) / self._positive
        self._ks_sign = 1 if upper.max() >= lower.max() else -1
        self._ks_from = int(at[upper.argmax()] if self._ks_sign > 0 else at[lower.argmax()] + 1)
        self.ks = float(max(upper.max(), lower.max()))
        pull = positives / (hits + misses)
        self._pulls = (np.concatenate([[0], np.cumsum(pull)]), np.concatenate([[0], np.cumsum(pull * self._precision)]))
        self._scores = tally.scores[at]
        self._beside = [np.append(column, 0.0) for column in (hits, positives)]

    def influence(
        self, is_positive: NDArray[np.bool_], scores: Numbers, scales: tuple[float, float]
    ) -> Iterator[tuple[str, Numbers]]:
        """`scales` multiply the AUC's influence for positive and for negative rows."""
        tally, positive, negative = self._tally, self._positive, self._negative
        auc, precision, ks = np.empty(len(scores)), np.empty(len(scores)), np.empty(len(scores))
        ks_cut = tally.scores[self._ks_from] if self._ks_from < len(tally.scores) else np.inf
        ks_hits, ks_misses = tally.flagged(ks_cut)
        for own, rows in ((True, np.flatnonzero(is_positive)), (False, np.flatnonzero(~is_positive))):
            # Searching in order keeps the tally in the processor's cache.
            rows = rows[np.argsort(scores[rows])]
            ordered = scores[rows]
            passed = np.searchsorted(self._scores, ordered, "right")
            if own:
                at = self._at[passed - 1]
                below = 1 - (tally.false_positives[at] - tally.negatives[at] / 2) / negative
                auc[rows] = (below - self.auc) * (scales[0] / positive)
                gained = self._pulls[0][passed] - self._pulls[1][passed]
                precision[rows] = (self._precision[passed - 1] - self.average_precision + gained) / positive
                ks[rows] = ((ordered >= ks_cut) - ks_hits / positive) * (self._ks_sign / positive)
            else:
                hits, positives = self._beside
                is_level = self._scores[passed - 1] == tally.rounded(ordered)
                above = (hits[passed] + np.where(is_level, positives[passed - 1] / 2, 0)) / positive
                auc[rows] = (above - self.auc) * (scales[1] / negative)
                precision[rows] = self._pulls[1][passed] / -positive
                ks[rows] = ((ordered >= ks_cut) - ks_misses / negative) * (-self._ks_sign / negative)
        yield from (("roc_auc", auc), ("average_precision", precision), ("ks", ks))


def binning_bound(tally: ScoreTally) -> float:
    """The most by which rounding the scores can have moved the AUC."""
    positive, negative = tally.totals
    return float(tally.positives @ tally.negatives) / (2 * positive * negative) if positive and negative else 0.0


def sweep(tally: ScoreTally, sign: float, at: NDArray[np.intp] | slice = slice(None)) -> dict[str, Numbers]:
    """The confusion matrix at each distinct score, from the strictest, with what the curves plot.

    ROC is recall against fpr; KS is their gap; gain is recall against rate, and lift their ratio.
    """
    positive, negative = tally.totals
    hits, misses = tally.true_positives[at][::-1], tally.false_positives[at][::-1]
    columns = {
        "threshold": sign * tally.scores[at][::-1],
        "tp": hits,
        "fp": misses,
        "fn": positive - hits,
        "tn": negative - misses,
    }
    with np.errstate(all="ignore"):
        recall, rate, fpr = hits / positive, (hits + misses) / (positive + negative), misses / negative
        return columns | {
            "precision": hits / (hits + misses),
            "recall": recall,
            "f1": 2 * hits / (hits + misses + positive),
            "fpr": fpr,
            "rate": rate,
            "ks": recall - fpr,
            "lift": recall / rate,
        }


def short_sweep(tally: ScoreTally, sign: float) -> dict[str, Any]:
    """All stops, or a thousand that are evenly spread over the rows. Counts are exact at each."""
    at: NDArray[np.intp] | slice = slice(None)
    if len(tally.scores) > _MOST_STOPS:
        flagged = (tally.true_positives + tally.false_positives)[::-1]
        found = np.searchsorted(flagged, np.linspace(0, flagged[-1], _MOST_STOPS)).clip(max=len(flagged) - 1)
        at = np.unique(len(flagged) - 1 - found)
    columns = sweep(tally, sign, at)
    counts = {
        name: columns[name].astype(np.int64) for name in ("tp", "fp", "fn", "tn") if (columns[name] % 1 == 0).all()
    }
    return {"distinct_scores": len(tally.scores)} | {
        name: column.tolist() for name, column in (columns | counts).items()
    }


def calibration(tally: ScoreTally) -> list[dict[str, float]]:
    """In each tenth of the range that has rows: their weight, mean score and share of positives."""
    edges = [0, *np.searchsorted(tally.scores, np.arange(1, 10) / 10).tolist(), len(tally.scores)]
    bins = []
    for tenth, part in enumerate(map(slice, edges, edges[1:])):
        scores, positives, negatives = tally.scores[part], tally.positives[part], tally.negatives[part]
        if total := float(positives.sum() + negatives.sum()):
            mean = float(scores @ positives + scores @ negatives) / total
            bins.append({"from": tenth / 10, "rows": total, "score": mean, "observed": float(positives.sum()) / total})
    return bins
