"""A binary model's figures that do not depend on a threshold."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers, dot
from shadowserve.eval.tallies import Pile, ScoreTally, round_down

_BUCKETS_PER_STOP = 2
_LINE = 64
_STOPS_AT_ONCE = 16_384  # so that the arithmetic stays in the processor's cache


class _Stops:
    """Counts the stops at or below each score. A table of equal buckets gets near, which a search is slow to do."""

    def __init__(self, stops: Numbers) -> None:
        self._stops = np.append(stops, np.nan)
        self._range = (stops[0], stops[-1])
        self._scale = _BUCKETS_PER_STOP * len(stops) / max(float(stops[-1] / 2 - stops[0] / 2), 1e-290)
        self._first = np.cumsum(np.bincount(self._bucket(stops) + 1), dtype=np.int32)

    def _bucket(self, scores: Numbers) -> NDArray[np.intp]:
        offsets = scores.clip(*self._range)
        offsets *= 0.5  # or the distance between two huge scores could overflow
        offsets -= self._range[0] / 2
        offsets *= self._scale
        return offsets.astype(np.intp)

    def passed(self, scores: Numbers) -> NDArray[np.intp]:
        passed = self._first.take(self._bucket(scores)).astype(np.intp)
        for _ in range(2):
            passed += self._stops.take(passed) <= scores
        rest = np.flatnonzero(self._stops.take(passed) <= scores)
        for _ in range(4):
            passed[rest] += 1
            rest = rest[self._stops.take(passed[rest]) <= scores[rest]]
        rest = rest[np.argsort(scores[rest])]  # searching in order keeps the stops in the processor's cache
        passed[rest] = np.searchsorted(self._stops, scores[rest], "right")
        return passed

    def is_on(self, scores: Numbers, passed: NDArray[np.intp]) -> NDArray[np.bool_]:
        return np.asarray(self._stops.take(passed - 1) == scores)


@dataclass(frozen=True)
class _Steps:
    """Neighbouring stops: the weight of the positive rows on each, and the counts with it as the threshold."""

    own: Numbers
    hits: Numbers
    misses: Numbers
    misses_above: Numbers  # without the negative rows that are on the stop


def _steps(own: Pile, others: Pile, start: int) -> _Steps:
    stops = own.scores[start : start + _STOPS_AT_ONCE]
    first = np.searchsorted(others.scores, stops[0])
    last = np.searchsorted(others.scores, stops[-1], "right")
    at = first + np.searchsorted(others.scores[first:last], stops)
    misses = others.weight_from(at)
    tied = np.flatnonzero(others.scores.take(at, mode="clip") == stops)
    at[tied] = np.searchsorted(others.scores, stops[tied], "right")
    hits = own.weight_from(np.arange(start, start + len(stops)))
    return _Steps(own.each[start : start + len(stops)], hits, misses, others.weight_from(at))


class Ranking:
    """Needs both classes. `scales` multiply the AUC's influence for positive and for negative rows.

    AUC is the chance that a positive row outranks a negative one, ties counting half. Average precision
    is the mean, over positive rows, of the precision at their scores. KS is the widest gap between the
    two classes' distributions.
    """

    def __init__(self, tally: ScoreTally, scales: tuple[float, float]) -> None:
        # Only scores that positive rows have can change these figures, so those are the stops.
        own, (positive, negative) = tally.positive.distinct(), tally.totals
        self._stops, self._dropped_bits = _Stops(own.scores), tally.dropped_bits
        # By the stops that a row has passed, and by its class: what it adds to the AUC and the average precision.
        self._gives = np.zeros(((len(own.scores) // _LINE + 1) * _LINE, 2, 2))
        self._gives[0, 0, 0] = 1
        self._has_ties, self.auc, self.average_precision = False, 0.0, 0.0
        pulls, gaps = np.zeros((2, 1)), []
        for start in range(0, len(own.scores), _STOPS_AT_ONCE):
            steps = _steps(own, tally.negative, start)
            recall, recall_above = steps.hits / positive, (steps.hits - steps.own) / positive
            fpr, fpr_above = steps.misses / negative, steps.misses_above / negative
            flagged = steps.hits + steps.misses
            beaten, precision, pull = 1 - (fpr + fpr_above) / 2, steps.hits / flagged, steps.own / flagged
            self.auc += dot(steps.own, beaten) / positive
            self.average_precision += dot(steps.own, precision) / positive
            self._has_ties |= bool((steps.misses != steps.misses_above).any())
            # A row also moves the precision at each stop that it has passed.
            pulls = pulls[:, -1:] + np.cumsum([pull, pull * precision], axis=1)
            gives = self._gives[start + 1 : start + 1 + len(pull)]
            gives[:, 0, 0], gives[:, 0, 1] = recall_above, -pulls[1]
            gives[:, 1, 0], gives[:, 1, 1] = beaten, precision + pulls[0] - pulls[1]
            # The gap is widest just at a stop, or just above it.
            for sign, gap in ((1, recall - fpr), (-1, fpr_above - recall_above)):
                gaps.append((float(gap.max()), sign, -start - int(gap.argmax())))

        self.ks, sign, widest = max(gaps)
        self._ks_cut = own.scores[-widest] if sign > 0 else np.nextafter(own.scores[-widest], np.inf)
        hits, misses = tally.flagged(self._ks_cut)
        self._ks_effects = sign * np.concatenate(
            [(misses / negative - np.arange(2)) / negative, (np.arange(2) - hits / positive) / positive]
        )
        # In long lines, since NumPy is slow along short ones.
        lines = self._gives.reshape(-1, 4 * _LINE)
        lines -= np.tile([self.auc, 0, self.auc, self.average_precision], _LINE)
        lines *= np.tile([scales[1] / negative, 1 / positive, scales[0] / positive, 1 / positive], _LINE)

    def influence(self, is_positive: NDArray[np.bool_], scores: Numbers) -> Iterator[tuple[str, Numbers]]:
        scores = round_down(scores, self._dropped_bits)
        classes = is_positive.view(np.uint8)
        yield "ks", self._ks_effects.take(2 * classes + (scores >= self._ks_cut))
        passed = self._stops.passed(scores)
        auc, precision = self._gives.reshape(-1, 2).take(2 * passed + classes, axis=0).T.copy()
        if self._has_ties:
            # A negative row on a stop is halfway between one just below it and one just above.
            tied = np.flatnonzero(self._stops.is_on(scores, passed) & ~is_positive)
            auc[tied] = (auc[tied] + self._gives[passed[tied] - 1, 0, 0]) / 2
        yield from (("roc_auc", auc), ("average_precision", precision))
