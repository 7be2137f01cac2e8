"""A binary model's sweep over thresholds, and its calibration."""

from itertools import pairwise
from typing import Any

import numpy as np

from shadowserve.eval.rows import Numbers, dot
from shadowserve.eval.tallies import Pile, ScoreTally

_MOST_STOPS = 1000
_CANDIDATES = 50_000


def binning_bounds(tally: ScoreTally) -> dict[str, float]:
    """The most by which rounding the scores can have moved each figure, whatever their order within each stop."""
    (positive, negative), hits, misses = tally.totals, tally.true_positives, tally.false_positives
    own = -np.diff(hits, append=0)
    others = -np.diff(misses, append=0)
    bounds = (0.0, 0.0, 0.0)
    if positive and negative:
        best = hits / np.maximum(hits + misses - others, 1e-300)
        worst = (hits - own) / np.maximum(hits - own + misses, 1e-300)
        widest = float(np.minimum(own / positive, others / negative).max())
        bounds = dot(own, others) / (2 * positive * negative), dot(own, best - worst) / positive, widest
    return {
        f"{name}_error_bound": one for name, one in zip(("roc_auc", "average_precision", "ks"), bounds, strict=True)
    }


def sweep(tally: ScoreTally, sign: float, stops: Numbers) -> dict[str, Numbers]:
    """The confusion matrix at some rising scores, from the strictest, with what the curves plot.

    ROC is recall against fpr; KS is their gap; gain is recall against rate, and lift their ratio.
    """
    positive, negative = tally.totals
    hits = tally.positive.at_or_above(stops)[::-1]
    misses = tally.negative.at_or_above(stops)[::-1]
    columns = {
        "threshold": sign * stops[::-1],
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


def _spread(pile: Pile) -> Numbers:
    """Its distinct scores or, if there are very many, enough of them to choose stops from."""
    if len(pile.scores) > _CANDIDATES:
        some = np.unique(pile.scores[np.linspace(0, len(pile.scores) - 1, _CANDIDATES).astype(np.intp)])
        if len(some) > _MOST_STOPS:
            return some
    return pile.distinct().scores


def short_sweep(tally: ScoreTally, sign: float) -> dict[str, Any]:
    """All stops, or a thousand that are evenly spread over the rows. Counts are exact at each."""
    stops = np.union1d(_spread(tally.positive), _spread(tally.negative))
    is_whole = len(stops) <= _MOST_STOPS
    if not is_whole:
        flagged = (tally.positive.at_or_above(stops) + tally.negative.at_or_above(stops))[::-1]
        found = np.searchsorted(flagged, np.linspace(0, flagged[-1], _MOST_STOPS)).clip(max=len(flagged) - 1)
        stops = np.unique(stops[::-1][found])
    columns = sweep(tally, sign, stops)
    counts = {
        name: columns[name].astype(np.int64) for name in ("tp", "fp", "fn", "tn") if (columns[name] % 1 == 0).all()
    }
    return {"every_score": is_whole} | {name: column.tolist() for name, column in (columns | counts).items()}


def _tenths(pile: Pile) -> list[tuple[float, float]]:
    """In each tenth of the range, the weight and the weighted sum of the scores."""
    edges = [0, *np.searchsorted(pile.scores, np.arange(1, 10) / 10).tolist(), len(pile.scores)]
    return [
        (float(pile.each[start:end].sum()), dot(pile.each[start:end], pile.scores[start:end]))
        for start, end in pairwise(edges)
    ]


def calibration(tally: ScoreTally) -> list[dict[str, float]]:
    """In each tenth of the range that has rows: their weight, mean score and share of positives."""
    bins = []
    for tenth, (positive, negative) in enumerate(zip(_tenths(tally.positive), _tenths(tally.negative), strict=True)):
        if total := positive[0] + negative[0]:
            mean = (positive[1] + negative[1]) / total
            bins.append({"from": tenth / 10, "rows": total, "score": mean, "observed": positive[0] / total})
    return bins
