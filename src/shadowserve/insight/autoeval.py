"""AutoEval (Deng and Zheng, CVPR 2021): accuracy, regressed on the Fréchet distance from labelled rows.

The line is fitted on copies of those rows that are made ever harder to read. It holds only for a shift of that kind.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers
from shadowserve.insight import contrasts, fields
from shadowserve.insight.cases import Cases, row_weights
from shadowserve.insight.changes import shifted
from shadowserve.insight.scoring import Scoring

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


def auto_eval(scoring: Scoring, labelled: Cases, others: Cases) -> Guess | None:
    """None if the rows give no points. All sets have one size, since a small set looks farther away."""
    model, random = scoring.model, np.random.default_rng(0)
    most = min(max(_MOST_VALUES // len(model.inputs), _FEWEST_ROWS), ROWS)
    size = min(HEAVY_ROWS if model.is_heavy else most, len(labelled) // 3, len(others))
    base, *pools = np.array_split(np.arange(len(labelled)), 3)
    weights = row_weights(labelled.columns)

    def drawn(pool: NDArray[np.intp]) -> NDArray[np.intp]:
        """Like the traffic, even if the labels were sampled unevenly."""
        return random.choice(pool, size, replace=bool(np.ptp(weights)), p=weights[pool] / weights[pool].sum())

    sets = [[labelled.fields[at] for at in drawn(base)], others.fields[:size]]
    accuracies = []
    embeddings = [scoring(rows).embeddings for rows in sets if model.embeds]
    counts = _HEAVY_COPIES if model.is_heavy else _COPIES
    for pool, count in zip(pools, counts, strict=True):
        for level in np.linspace(0, 1, count).tolist():
            chosen = drawn(pool)
            sets.append(shifted([labelled.fields[at] for at in chosen], model.inputs, level, random))
            answers = scoring(sets[-1])
            embeddings.append(answers.embeddings)
            accuracies.append(
                contrasts.mean((answers.decisions == labelled.columns["label"][chosen]) * 1.0, np.ones(size))
            )
    raw = (
        np.vstack([one for one in embeddings if one is not None])
        if model.embeds
        else fields.raw_points([row for rows in sets for row in rows], model.inputs)
    )
    if not (points := fields.scaled(raw)).size:
        return None
    reference, *parts = np.split(
        fields.reduced(points, points, min(max(size // _ROWS_PER_AXIS, 2), _MOST_AXES)), len(sets)
    )
    distance, *distances = (np.sqrt(squared_frechet(reference, part)) for part in parts)
    fitted = np.polynomial.Polynomial.fit(distances[: counts[0]], accuracies[: counts[0]], 1)
    errors = np.abs(fitted(np.array(distances[counts[0] :])).clip(0, 1) - accuracies[counts[0] :])
    return Guess(float(fitted(distance).clip(0, 1)), float(errors.mean()), bool(distance > max(distances)))
