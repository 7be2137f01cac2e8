"""A model's scores, tallied by label. Every matrix, curve and sweep is read from this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers, run_starts


@dataclass(frozen=True)
class Pile:
    """The scores of one class, from the lowest. Without `weights`, each weighs 1."""

    scores: Numbers
    weights: Numbers | None = None

    @cached_property
    def _remaining(self) -> Numbers:
        return np.append(np.cumsum(self.each[::-1])[::-1], 0.0)

    @property
    def each(self) -> Numbers:
        return np.broadcast_to(1.0, len(self.scores)) if self.weights is None else self.weights

    def weight_from(self, positions: NDArray[np.intp] | int) -> Any:
        return float(len(self.scores)) - positions if self.weights is None else self._remaining[positions]

    def at_or_above(self, thresholds: Numbers | float) -> Any:
        return self.weight_from(np.searchsorted(self.scores, thresholds))

    def distinct(self, dropped_bits: int = 0) -> Pile:
        scores = round_down(self.scores, dropped_bits)
        if (scores[1:] != scores[:-1]).all():
            return Pile(scores, self.weights)
        starts = run_starts(scores)
        if self.weights is None:
            return Pile(scores[starts], np.diff(starts, append=len(scores)).astype(np.float64))
        return Pile(scores[starts], np.add.reduceat(self.weights, starts))


@dataclass(frozen=True)
class ScoreTally:
    """A row is positive when its score is at or above the threshold.

    If `dropped_bits` is not 0, scores were rounded down by that many bits. Counts at or above each of the
    remaining scores are still exact.
    """

    positive: Pile
    negative: Pile
    dropped_bits: int = 0

    @cached_property
    def scores(self) -> Numbers:
        """Each distinct score, from the lowest."""
        ordered = np.sort(np.concatenate([self.positive.scores, self.negative.scores]), kind="stable")
        return ordered[run_starts(ordered)]

    @cached_property
    def true_positives(self) -> Numbers:
        """At each of `scores` as the threshold."""
        return np.asarray(self.positive.at_or_above(self.scores))

    @cached_property
    def false_positives(self) -> Numbers:
        return np.asarray(self.negative.at_or_above(self.scores))

    @property
    def totals(self) -> tuple[float, float]:
        """The weight of all positive rows, and of all negative ones."""
        return float(self.positive.weight_from(0)), float(self.negative.weight_from(0))

    def flagged(self, threshold: float) -> tuple[float, float]:
        """The true and the false positives at any threshold."""
        return float(self.positive.at_or_above(threshold)), float(self.negative.at_or_above(threshold))


def round_down(scores: Numbers, bits: int) -> Numbers:
    if not bits:
        return scores
    raw, low = scores.view(np.int64), (1 << bits) - 1
    return (np.where(raw < 0, raw + low, raw) & ~low).view(np.float64)


def _sorted(parts: Sequence[Pile], kind: Any = None) -> Pile:
    scores = np.concatenate([np.zeros(0), *(part.scores for part in parts)])
    if all(part.weights is None for part in parts):
        scores.sort()  # several times quicker than sorting positions
        return Pile(scores)
    order = np.argsort(scores, kind=kind)
    return Pile(scores[order], np.concatenate([part.each for part in parts])[order])


def _bits_to_drop(distinct: Numbers, most: int) -> int:
    """The fewest that leave at most so many distinct scores."""
    if len(distinct) <= most:
        return 0
    # Two neighbours stay apart until the highest bit in which they differ is dropped.
    raw = distinct.view(np.uint64)
    differences = (raw[1:] ^ raw[:-1]).astype(np.float64)
    surviving = np.cumsum(np.bincount(np.frexp(differences)[1], minlength=66)[::-1])[::-1]
    return min(int(np.argmax(surviving[1:] < most)), 52)


class Tallier:
    """Builds a tally from batches. `most` limits its distinct scores; None keeps them all."""

    def __init__(self, most: int | None = None) -> None:
        self._most, self._tally = most, ScoreTally(_sorted([]), _sorted([]))
        self._waiting: tuple[list[Pile], list[Pile]] = [], []
        self._count = 0

    def add(self, scores: Numbers, is_positive: NDArray[np.bool_], weights: Numbers | None = None) -> None:
        for waiting, is_own in zip(self._waiting, (is_positive, ~is_positive), strict=True):
            own = np.flatnonzero(is_own)
            waiting.append(Pile(scores.take(own), None if weights is None else weights.take(own)))
        self._count += len(scores)
        if self._most is not None and self._count >= 4 * self._most:
            self.finish()

    def merge(self, other: Tallier) -> Tallier:
        """The same as if this one had been given the other's rows too."""
        ours, theirs = self.finish(), other.finish()
        bits = max(ours.dropped_bits, theirs.dropped_bits)
        piles = [
            _sorted(pair, "stable") for pair in ((ours.positive, theirs.positive), (ours.negative, theirs.negative))
        ]
        positive, negative = piles if self._most is None else (pile.distinct(bits) for pile in piles)
        self._tally = self._bounded(ScoreTally(positive, negative, bits))
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Only the tally travels, without what was worked out from it."""
        tally = self.finish()
        piles = (Pile(pile.scores, pile.weights) for pile in (tally.positive, tally.negative))
        return vars(self) | {"_tally": ScoreTally(next(piles), next(piles), tally.dropped_bits)}

    def _bounded(self, tally: ScoreTally) -> ScoreTally:
        if self._most is not None and (bits := _bits_to_drop(tally.scores, self._most)):
            return ScoreTally(tally.positive.distinct(bits), tally.negative.distinct(bits), bits)
        return tally

    def _joined(self, earlier: Pile, waiting: list[Pile]) -> Pile:
        fresh = _sorted(waiting)
        waiting.clear()
        if self._most is not None:
            fresh = fresh.distinct(self._tally.dropped_bits)
        return _sorted([earlier, fresh], "stable").distinct() if len(earlier.scores) else fresh

    def finish(self) -> ScoreTally:
        if self._count:
            tally, self._count = self._tally, 0
            positive, negative = map(self._joined, (tally.positive, tally.negative), self._waiting, strict=True)
            self._tally = self._bounded(ScoreTally(positive, negative, tally.dropped_bits))
        return self._tally
