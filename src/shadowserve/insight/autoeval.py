"""AutoEval (Deng and Zheng, CVPR 2021): accuracy, regressed on the Fréchet distance from labelled rows.

The line is fitted on copies of those rows that are made ever harder to read. It holds only for a shift of that kind.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers, joined, select
from shadowserve.insight import fields
from shadowserve.insight.cases import Cases, row_weights
from shadowserve.insight.changes import shifted
from shadowserve.insight.scoring import Scoring
from shadowserve.models.inputs import Input

ROWS, HEAVY_ROWS = 1500, 40  # in a copy
_FEWEST_ROWS, _MOST_VALUES = 300, 60_000  # wide rows make smaller copies
_COPIES, _HEAVY_COPIES = (24, 8), (5, 2)  # to fit on, and held out
_ROWS_PER_AXIS, _MOST_AXES = 8, 32


def _root(matrix: Numbers) -> Numbers:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(values.clip(0)) @ vectors.T)


def squared_frechet(first: NDArray[np.floating], second: NDArray[np.floating]) -> float:
    """|Δmean|² + tr(A + B - 2 (A^½ B A^½)^½) for two sets of points with the covariances A and B, by matrix roots."""
    ours, theirs = (np.atleast_2d(np.cov(points, rowvar=False)) for points in (first, second))
    gap = first.mean(axis=0, dtype=np.float64) - second.mean(axis=0, dtype=np.float64)
    root = _root(ours)
    return max(float(gap @ gap + np.trace(ours + theirs - 2 * _root(root @ theirs @ root))), 0.0)


@dataclass(frozen=True)
class Guess:
    accuracy: float
    held_out_error: float
    is_beyond: bool  # the rows are farther away than any copy was


class Copies:
    """A reference, the rows to estimate for, and the ever harder copies, which models with the same inputs share.

    All have one size, since a small set looks farther away.
    """

    def __init__(self, labelled: Cases, others: Cases, inputs: Sequence[Input], is_heavy: bool) -> None:
        self._inputs, self.counts = inputs, _HEAVY_COPIES if is_heavy else _COPIES
        most = min(max(_MOST_VALUES // len(inputs), _FEWEST_ROWS), ROWS)
        self.size = min(HEAVY_ROWS if is_heavy else most, len(labelled) // 3, len(others))
        random, names = np.random.default_rng(0), [spec.name for spec in inputs]
        known, weights = fields.of_rows(labelled.fields, names), row_weights(labelled.columns)
        base, *pools = np.array_split(np.arange(len(labelled)), 3)

        def drawn(pool: NDArray[np.intp]) -> NDArray[np.intp]:
            """Like the traffic, even if the labels were sampled unevenly."""
            return random.choice(pool, self.size, replace=bool(np.ptp(weights)), p=weights[pool] / weights[pool].sum())

        self.sets = [select(known, drawn(base)), fields.of_rows(others.fields[: self.size], names)]
        self.labels: list[Numbers] = []
        for pool, count in zip(pools, self.counts, strict=True):
            for level in np.linspace(0, 1, count).tolist():
                chosen = drawn(pool)
                self.sets.append(shifted(select(known, chosen), inputs, level, random))
                self.labels.append(labelled.columns["label"][chosen])

    def distances(self, raw: NDArray[np.float32]) -> list[float]:
        """From the reference to each other set, given the points of all; none if the points do not vary."""
        if not (points := fields.scaled(raw)).size:
            return []
        axes = min(max(self.size // _ROWS_PER_AXIS, 2), _MOST_AXES)
        reference, *parts = np.split(fields.reduced(points, points, axes), len(self.sets))
        return [math.sqrt(squared_frechet(reference, part)) for part in parts]

    @cached_property
    def input_distances(self) -> list[float]:
        return self.distances(fields.raw_points(joined(self.sets), self._inputs))


def auto_eval(scoring: Scoring, copies: Copies) -> Guess | None:
    """None if the rows give no points."""
    answers = list(map(scoring, copies.sets if scoring.model.embeds else copies.sets[2:]))
    embeddings = [one.embeddings for one in answers if one.embeddings is not None]
    if not (found := copies.distances(np.vstack(embeddings)) if embeddings else copies.input_distances):
        return None
    pairs = zip(answers[-len(copies.labels) :], copies.labels, strict=True)
    accuracies = [float(np.mean(one.decisions == labels)) for one, labels in pairs]
    (distance, *distances), count = found, copies.counts[0]
    fitted = np.polynomial.Polynomial.fit(distances[:count], accuracies[:count], 1)
    errors = np.abs(fitted(np.array(distances[count:])).clip(0, 1) - accuracies[count:])
    return Guess(float(fitted(distance).clip(0, 1)), float(errors.mean()), distance > max(distances))
