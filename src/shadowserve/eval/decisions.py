"""What the models' decisions show before any label, and whether labels depend on those decisions."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.folds import summed, tallied
from shadowserve.eval.results import Agreement, Bounds
from shadowserve.eval.rows import (
    BINNED_SCORES,
    Batch,
    Judged,
    Numbers,
    Rows,
    mature,
    present,
    run_starts,
    select,
    value_counts,
    weights_of,
)
from shadowserve.eval.tasks.base import Task

EQUAL_VOLUME, OTHER_VOLUME = "the champion's volume", "the nearest volume"

_NEAR_VOLUME = 0.1  # of the champion's rarer decision
_NEAR_SHARE = 0.0001  # of all rows
_FEWEST_ROWS = 30
_ONE_SIDED = 0.1  # of the other decision's coverage
_UNEVEN = 0.8
_SURELY = 4.0  # standard errors


def most_scores(rows: Rows) -> int | None:
    return None if rows.counts.logged <= rows.exact_scores // 2 else BINNED_SCORES


def _both(batch: Batch, champion: Judged, model: Judged) -> Batch:
    return select(batch, present(batch[champion.column]) & present(batch[model.column]))


def at_equal_volume(rows: Rows, model: Judged) -> Judged:
    """The model at the threshold that flags as many rows as the champion does, or as nearly as ties allow."""
    champion = rows.models[0]

    def take(batch: Batch) -> tuple[Numbers, NDArray[np.bool_], Numbers | None]:
        batch = _both(batch, champion, model)
        return batch[model.column], batch[champion.column] >= champion.cut, batch.get(f"weight:{model.name}")

    tally = tallied(rows.batches, most_scores(rows), take)
    if not len(tally.scores):
        return model
    flagged, wanted = tally.true_positives + tally.false_positives, tally.totals[0]
    if not wanted:
        return replace(
            model, threshold=model.sign * math.nextafter(tally.scores[-1], math.inf), threshold_source=EQUAL_VOLUME
        )
    at = int(np.abs(flagged - wanted).argmin())
    is_near = abs(flagged[at] - wanted) <= max(
        _NEAR_VOLUME * min(wanted, flagged[0] - wanted), _NEAR_SHARE * flagged[0], 1
    )
    return replace(
        model,
        threshold=model.sign * float(tally.scores[at]),
        threshold_source=EQUAL_VOLUME if is_near else OTHER_VOLUME,
    )


def volume_warning(model: Judged) -> str | None:
    if model.threshold_source != OTHER_VOLUME:
        return None
    return (
        f"So many rows tie on one score of {model.name} that no threshold flags about as many as the champion. "
        f"The nearest is {model.threshold!r}."
    )


def agreement(rows: Rows, task: Task, model: Judged) -> Agreement:
    champion, size = rows.models[0], len(rows.classes)

    def measure(batch: Batch) -> tuple[int, float, Counter[int]]:
        batch = _both({name: batch[name] for name in (champion.column, model.column)}, champion, model)
        old, new, flips = batch[champion.column], batch[model.column], Counter[int]()
        before, after = task.decide(champion, old), task.decide(model, new)
        if before is not None and after is not None:
            differ = np.flatnonzero(before != after)
            flips = value_counts(before[differ].astype(np.int64) * size + after[differ].astype(np.int64))
        return len(old), float(np.abs(new - old).sum()), flips

    count, distance, flips = summed(rows.batches, measure, (0, 0.0, Counter[int]()))
    is_comparable = rows.task == "regression" or (
        rows.task == "binary" and champion.kind == model.kind == "probability"
    )
    return Agreement(
        count,
        1 - flips.total() / count if count and size else None,
        {
            f"{rows.classes[pair // size]} -> {rows.classes[pair % size]}": total
            for pair, total in sorted(flips.items(), key=lambda item: (-item[1], item[0]))[:20]
        },
        distance / count if count and is_comparable else None,
    )


def _answered(batch: Batch, champion: Judged) -> NDArray[Any]:
    """The decision that was acted on: the logged answer or, in a table, the champion's. NaN if there was none."""
    scores = batch[champion.column]
    return batch["answer"] if "answer" in batch else np.where(present(scores), scores >= champion.cut, np.nan)


@dataclass(frozen=True)
class Coverage:
    """The share of mature rows that have a label, among those answered negative and positive."""

    shares: tuple[float, float]
    kind: Literal["even", "uneven", "one-sided"]

    def describe(self, classes: tuple[str, ...]) -> str:
        return (
            f'{self.shares[0]:.0%} of the rows answered "{classes[0]}" have a label, '
            f'and {self.shares[1]:.0%} of those answered "{classes[1]}"'
        )


def coverage(rows: Rows) -> Coverage:
    def measure(batch: Batch) -> Numbers:
        batch = mature(batch)
        answers = _answered(batch, rows.models[0])
        weights = np.where(present(batch["label"]), batch.get("weight", 1.0), 0.0)
        return np.array([(len(own), own.sum(), own @ own) for own in (weights[answers == side] for side in (0, 1))]).T

    batches = rows.batches if rows.task == "binary" and rows.counts.unlabelled else ()
    counts, labelled, squares = summed(batches, measure, np.zeros((3, 2)))
    if counts.min() < _FEWEST_ROWS or not labelled.any():
        return Coverage((1.0, 1.0), "even")
    shares, overall = labelled / counts, labelled.sum() / counts.sum()
    spread = np.maximum(squares / counts - shares**2, squares.sum() / counts.sum() - overall**2)
    is_sure = abs(shares[0] - shares[1]) > _SURELY * math.sqrt(max((spread / counts).sum(), 0))
    ratio = shares.min() / shares.max()
    kind: Any = "even" if not is_sure or ratio > _UNEVEN else "uneven" if ratio > _ONE_SIDED else "one-sided"
    return Coverage((float(shares[0]), float(shares[1])), kind)


def accuracy_bounds(rows: Rows, model: Judged, covered: Coverage) -> Bounds | None:
    """Where the models agree, the outcome does not matter. Where they differ and it is unknown, it may be either."""
    champion = rows.models[0]
    seen = int(covered.shares[1] > covered.shares[0])

    def measure(batch: Batch) -> tuple[Any, ...]:
        batch = _both(mature(batch), champion, model)
        old, new, labels = (batch[champion.column] >= champion.cut, batch[model.column] >= model.cut, batch["label"])
        mirrored = batch.get(f"weight:{model.name}", np.ones(len(labels)))
        is_seen = _answered(batch, champion) == seen
        weights = weights_of(batch, [model.name])
        effects = (
            ((new == labels) * 1.0 - (old == labels))
            * is_seen
            * (1.0 if weights is None else weights)
            / covered.shares[seen]
        )
        effects = (
            np.add.reduceat(effects, run_starts(batch["entity"])) if "entity" in batch and len(effects) else effects
        )
        unknown = np.bincount(new[~is_seen & (old != new)], mirrored[~is_seen & (old != new)], 2)  # by the new decision
        return mirrored.sum(), effects.sum(), effects @ effects, unknown

    total, gain, squares, unknown = summed(rows.batches, measure, (0.0, 0.0, 0.0, np.zeros(2)))
    if not total:
        return None
    known = float(gain / total)
    share = float(unknown.sum() / total)
    lean = float((unknown[1] - unknown[0]) / total)
    # If a share p of the unknown rows is positive, they add lean * (2p - 1).
    level = (1 - known / lean) / 2 if lean else math.nan
    return Bounds(
        known, share, known - share, known + share, math.sqrt(squares) / total, level if 0 <= level <= 1 else None
    )
