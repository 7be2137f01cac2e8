"""A model's scores, tallied by label. Every matrix, curve and sweep is read from this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers

_UNSORTED = 12_000_000  # scores that may wait to be tallied


@dataclass(frozen=True)
class ScoreTally:
    """The weight of positive and of negative rows at each distinct score, from the lowest.

    If `dropped_bits` is not 0, scores were rounded down by that many bits. Counts at or above each of the
    remaining scores are still exact.
    """

    scores: Numbers
    positives: Numbers
    negatives: Numbers
    dropped_bits: int = 0

    @cached_property
    def true_positives(self) -> Numbers:
        """At each score as the threshold: a row is positive when its score is at or above it."""
        return np.cumsum(self.positives[::-1])[::-1]

    @cached_property
    def false_positives(self) -> Numbers:
        return np.cumsum(self.negatives[::-1])[::-1]

    @cached_property
    def totals(self) -> tuple[float, float]:
        """The weight of all positive rows, and of all negative ones."""
        return (float(self.true_positives[0]), float(self.false_positives[0])) if len(self.scores) else (0.0, 0.0)

    def flagged(self, threshold: float) -> tuple[float, float]:
        """The true and the false positives at any threshold."""
        at = int(np.searchsorted(self.scores, threshold))
        return (
            (float(self.true_positives[at]), float(self.false_positives[at])) if at < len(self.scores) else (0.0, 0.0)
        )

    def rounded(self, scores: Numbers) -> Numbers:
        """Scores as they were tallied."""
        return _round_down(scores, self.dropped_bits) if self.dropped_bits else scores


def _starts(ordered: Numbers) -> NDArray[np.intp]:
    is_new = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return np.flatnonzero(is_new)


def _round_down(scores: Numbers, bits: int) -> Numbers:
    raw, low = scores.view(np.int64), (1 << bits) - 1
    return (np.where(raw < 0, raw + low, raw) & ~low).view(np.float64)


def _gather(ordered: Numbers, positives: Numbers, negatives: Numbers, bits: int) -> ScoreTally:
    ordered = _round_down(ordered, bits) if bits else ordered
    starts = _starts(ordered)
    if len(starts) == len(ordered):
        return ScoreTally(ordered, positives, negatives, bits)
    return ScoreTally(ordered[starts], np.add.reduceat(positives, starts), np.add.reduceat(negatives, starts), bits)


def tally_scores(scores: Numbers, is_positive: NDArray[np.bool_], weights: Numbers | None = None) -> ScoreTally:
    if weights is not None:
        order = np.argsort(scores)
        positives = np.where(is_positive, weights, 0.0)[order]
        return _gather(scores[order], positives, weights[order] - positives, 0)
    # Sorting values is several times quicker than sorting positions.
    ordered, own = np.sort(scores), np.sort(scores[is_positive])
    positives = np.zeros(len(ordered))
    starts = _starts(own)
    positives[np.searchsorted(ordered, own[starts])] = np.diff(starts, append=len(own))
    return _gather(ordered, positives, 1 - positives, 0)


def merge(first: ScoreTally, second: ScoreTally) -> ScoreTally:
    if not len(first.scores):
        return second
    scores = np.concatenate([first.scores, second.scores])
    order = np.argsort(scores, kind="stable")
    positives = np.concatenate([first.positives, second.positives])[order]
    negatives = np.concatenate([first.negatives, second.negatives])[order]
    return _gather(scores[order], positives, negatives, max(first.dropped_bits, second.dropped_bits))


def coarsen(tally: ScoreTally, most: int) -> ScoreTally:
    """Round scores down by the fewest bits that leave at most so many distinct ones."""
    if len(tally.scores) <= most:
        return tally
    # Two neighbours stay apart until the highest bit in which they differ is dropped.
    raw = tally.scores.view(np.uint64)
    differences = (raw[1:] ^ raw[:-1]).astype(np.float64)
    surviving = np.cumsum(np.bincount(np.frexp(differences)[1], minlength=66)[::-1])[::-1]
    bits = min(max(int(np.argmax(surviving[1:] < most)), tally.dropped_bits + 1), 52)
    return _gather(tally.scores, tally.positives, tally.negatives, bits)


class Tallier:
    """Builds a tally from batches. `most` limits its distinct scores; None keeps them all."""

    def __init__(self, most: int | None = None) -> None:
        self._most, self._tally = most, ScoreTally(np.zeros(0), np.zeros(0), np.zeros(0))
        self._waiting: list[tuple[Numbers, NDArray[np.bool_], Numbers | None]] = []
        self._count = 0

    def add(self, scores: Numbers, is_positive: NDArray[np.bool_], weights: Numbers | None = None) -> None:
        self._waiting.append((scores, is_positive, weights))
        self._count += len(scores)
        if self._count >= (_UNSORTED if self._most is None else 4 * self._most):
            self.finish()

    def finish(self) -> ScoreTally:
        if self._waiting:
            scores, is_positive, weights = zip(*self._waiting, strict=True)
            self._waiting, self._count = [], 0
            joined = self._tally.rounded(np.concatenate(scores))
            fresh = tally_scores(
                joined, np.concatenate(is_positive), None if weights[0] is None else np.concatenate(weights)
            )
            self._tally = merge(self._tally, fresh)
            self._tally = self._tally if self._most is None else coarsen(self._tally, self._most)
        return self._tally
