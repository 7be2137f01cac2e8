"""Chooses a threshold for an objective."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import DataError
from shadowserve.eval import certificates, decisions
from shadowserve.eval.curves import sweep
from shadowserve.eval.evaluation import labelled_tally, score_tally
from shadowserve.eval.folds import counted, ranked, summed, tallied
from shadowserve.eval.objectives import CELLS, Cost, Objective
from shadowserve.eval.results import ThresholdResult
from shadowserve.eval.rows import (
    Batch,
    Filtered,
    Judged,
    Numbers,
    Rows,
    after_training,
    present,
    run_starts,
    weights_of,
)
from shadowserve.eval.tallies import ScoreTally

_FLAT = 0.01
_EARLIER_SHARE = 0.7


def _figures(tally: ScoreTally, cut: float | None) -> dict[str, float | None]:
    if cut is None:
        return {}
    columns = sweep(tally, 1.0, np.array([cut]))
    figures = {name: float(columns[name][0]) for name in ("precision", "recall", "fpr", "rate", "f1")}
    return {name: None if math.isnan(value) else value for name, value in figures.items()}


def _is_usable(batch: Batch, model: Judged, needs_label: bool = True) -> NDArray[np.bool_]:
    return present(batch[model.column]) & (present(batch["label"]) if needs_label else True)


def _one_per_entity(batch: Batch) -> NDArray[np.bool_]:
    """An entity's rows are in a random order that does not depend on their labels."""
    keep = np.full(len(batch["label"]), "entity" not in batch)
    if "entity" in batch:
        keep[run_starts(batch["entity"])] = True
    return keep


def _bias(rows: Rows, model: Judged) -> str | None:
    """Why the labelled rows are not a fair draw from the traffic, if they are not."""
    covered = decisions.coverage(rows)
    if covered.kind != "even":
        return f"labels depend on the decision: {covered.describe(rows.classes)}"

    def ends(batch: Batch) -> set[float]:
        weights = weights_of(batch, [model.name])
        return set() if weights is None or not len(weights) else {float(weights.min()), float(weights.max())}

    extremes = summed(Filtered(rows.batches, lambda batch: _is_usable(batch, model)), ends, set[float]())
    return "the rows were sampled unevenly" if len(extremes) > 1 else None


def _flagged(tally: ScoreTally, kind: str) -> Numbers:
    return tally.false_positives if kind == "fpr" else tally.true_positives + tally.false_positives


class Basis:
    """The rows that a model's guarantees rest on. Several objectives can share the work."""

    def __init__(self, rows: Rows, model: Judged, needs_label: bool) -> None:
        self._rows, self._model, self.needs_label = rows, model, needs_label
        self._usable = Filtered(rows.batches, lambda batch: _is_usable(batch, model, needs_label))
        self._later = after_training(self._usable, model)

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """The usable rows, and those of them that are later than the training data."""
        return counted(self._usable), counted(self._later)

    @cached_property
    def whole(self) -> ScoreTally:
        return score_tally(self._usable, self._rows, self._model)

    @cached_property
    def fair(self) -> ScoreTally:
        return score_tally(Filtered(self._later, _one_per_entity), self._rows, self._model, weighted=False)

    @cached_property
    def bias(self) -> str | None:
        return _bias(self._rows, self._model) if self.needs_label else None


def _guarantee(
    rows: Rows, model: Judged, objective: Objective, result: ThresholdResult, basis: Basis
) -> tuple[float | None, float | None]:
    kind, target, needs_label = objective.kind, objective.target, basis.needs_label
    whole = basis.whole
    fair = basis.fair
    size = sum(basis.fair.totals)
    result.rows, result.rows_before_training = basis.sizes[0], basis.sizes[0] - basis.sizes[1]

    if kind == "precision":
        naive = certificates.naive_precision(whole, target)
        certified = certificates.certified_precision(fair, target)
        growth = certificates.growth_for_precision(fair, target)
        if certified is not None and not basis.bias:
            result.notes.append("The guarantee holds while the share of positive rows stays as it is.")
    elif kind == "recall":
        naive = certificates.naive_recall(whole, target)
        certified = certificates.certified_recall(fair, target)
        growth = certificates.fewest_rows(1 - target) / fair.totals[0] if fair.totals[0] else None
    else:
        naive = certificates.naive_ceiling(whole, _flagged(whole, kind), target)
        certified = certificates.certified_ceiling(fair, _flagged(fair, kind), target)
        growth = (
            certificates.fewest_rows(target) / _flagged(fair, kind)[0] if size and _flagged(fair, kind)[0] else None
        )
    if size < result.rows - result.rows_before_training:
        result.notes.append(f"It rests on one row from each of {size:,.0f} entities.")

    if basis.bias:
        certified, result.reason = None, f"Cannot certify, because {basis.bias}."
    elif certified is None and not size:
        result.reason = (
            "Cannot certify: no row is later than the model's training data."
            if result.rows
            else "There are no labelled rows."
        )
    elif certified is None and growth is None:
        result.reason = f"Cannot certify: no threshold reaches {objective} on enough of these rows."
    elif certified is None and growth is not None:
        result.labels_needed = max(math.ceil((growth - 1) * size), 1)
        result.reason = (
            f"Cannot certify yet; about {result.labels_needed:,} more {'labels' if needs_label else 'rows'} are needed."
        )
    result.certified = certified is not None
    for figures, cut in ((result.at_threshold, certified), (result.at_naive, naive)):
        shown = _figures(whole, cut)
        figures.update(
            shown if needs_label or not shown else _figures(labelled_tally(rows, model), cut) | {"rate": shown["rate"]}
        )
    return certified, naive


def _losses(batches: Iterable[Batch], rows: Rows, model: Judged, objective: Objective) -> tuple[Numbers, Numbers]:
    """Every threshold worth trying, and what is to be minimised at each: the cost per row, or minus F1."""
    if objective.kind == "f1":
        tally = score_tally(batches, rows, model)
        return tally.scores, -2 * tally.true_positives / (
            tally.true_positives + tally.false_positives + tally.totals[0]
        )

    def costs(batch: Batch) -> tuple[Numbers, Numbers, Numbers]:
        weights = weights_of(batch, [model.name])
        is_positive = batch["label"] == 1
        weights = np.ones(len(is_positive)) if weights is None else weights
        tp, fp, fn, tn = (_cost(batch, objective, cell) for cell in CELLS)
        if_flagged = np.where(is_positive, tp, fp) * weights
        if_not = np.where(is_positive, fn, tn) * weights
        if not np.isfinite(if_flagged + if_not).all():
            raise DataError(
                f"Some labelled rows have no number in {' or '.join(objective.amounts)}, so their cost is unknown."
            )
        return if_flagged - if_not, if_not, weights

    tally = tallied(
        batches,
        decisions.most_scores(rows),
        lambda batch: (batch[model.column], np.ones(len(batch["label"]), bool), costs(batch)[0]),
    )
    unflagged, total = summed(batches, lambda batch: tuple(float(one.sum()) for one in costs(batch)[1:]), (0.0, 0.0))
    if not total:
        return tally.scores, tally.scores
    return np.append(tally.scores, math.nextafter(tally.scores[-1], math.inf)), (
        unflagged + np.append(tally.true_positives, 0)
    ) / total


def _cost(batch: Batch, objective: Objective, cell: str) -> Numbers | float:
    cost = objective.costs.get(cell, Cost(0.0))
    return cost.factor if cost.field is None else cost.factor * batch[f"amount:{objective.amounts.index(cost.field)}"]


def _optimum(
    rows: Rows, model: Judged, objective: Objective, result: ThresholdResult
) -> tuple[float | None, float | None]:
    """Chosen on the earlier rows and reported on the later, since the best on any rows flatters itself."""
    usable = Filtered(rows.batches, lambda batch: _is_usable(batch, model))
    cuts, losses = _losses(usable, rows, model, objective)
    result.rows = counted(usable)
    if not result.rows:
        result.reason = "There are no labelled rows."
        return None, None
    naive = float(cuts[losses.argmin()])
    flat = model.sign * cuts[losses <= losses.min() + _FLAT * abs(losses.min())]
    result.flat_region = float(flat.min()), float(flat.max())
    later = after_training(usable, model)
    result.rows_before_training = result.rows - (count := counted(later))
    result.at_naive = _outcome(usable, rows, model, objective, naive)
    border = ranked(later, "time", int(_EARLIER_SHARE * (count - 1))) if count else 0
    earlier = counted(first := Filtered(later, lambda batch: batch["time"] <= border))
    if decisions.coverage(rows).kind != "even":
        result.reason = f"No threshold is advised, because {_bias(rows, model)}."
    elif not count:
        result.reason = "No threshold is advised, because no labelled row is later than the model's training data."
    elif earlier == count:
        result.reason = (
            "No threshold is advised. It is chosen on earlier rows and reported on later ones, "
            "and too many of these rows have one and the same time."
        )
    else:
        cuts, losses = _losses(first, rows, model, objective)
        chosen = float(cuts[losses.argmin()])
        result.at_threshold = _outcome(
            Filtered(later, lambda batch: batch["time"] > border), rows, model, objective, chosen
        )
        result.notes.append(
            f"Chosen on the earliest {earlier:,} rows; its figures are from the {count - earlier:,} after them. "
            "The naive one is chosen and measured on all rows, so the figures of the two do not compare."
        )
        return chosen, naive
    return None, naive


def _outcome(
    batches: Iterable[Batch], rows: Rows, model: Judged, objective: Objective, cut: float
) -> dict[str, float | None]:
    figures = _figures(score_tally(batches, rows, model), cut)
    if objective.kind == "costs":
        cuts, losses = _losses(batches, rows, model, objective)
        figures["cost"] = float(losses[min(int(np.searchsorted(cuts, cut)), len(cuts) - 1)])
    return figures


def _volume(rows: Rows, model: Judged, _: Objective, result: ThresholdResult) -> tuple[float | None, float | None]:
    matched = decisions.at_equal_volume(rows, replace(model, threshold=None))
    cut = None if matched.threshold is None else matched.cut
    result.rows = counted(Filtered(rows.batches, lambda batch: _is_usable(batch, model, False)))
    result.reason = "No row has a score from both this model and the champion." if cut is None else None
    result.at_threshold = result.at_naive = _figures(labelled_tally(rows, model), cut)
    if warning := decisions.volume_warning(matched):
        result.at_threshold, result.reason = {}, warning
        return None, cut
    return cut, cut


def choose_threshold(rows: Rows, model: Judged, objective: Objective, basis: Basis | None = None) -> ThresholdResult:
    if rows.task != "binary" or model.kind == "none":
        raise DataError(f"A threshold is for a binary model that gives scores, and {model.name} is not one.")
    result = ThresholdResult(model.name, str(objective), 0, None, None, None, {}, {})
    if method := {"f1": _optimum, "costs": _optimum, "volume": _volume}.get(objective.kind):
        cuts = method(rows, model, objective, result)
    elif 0 < objective.target < 1:
        cuts = _guarantee(rows, model, objective, result, basis or Basis(rows, model, objective.kind != "rate"))
    else:
        raise DataError(f"--{objective.kind} is a share between 0 and 1, such as 0.9, not {objective.target:g}.")
    result.threshold, result.naive = (None if cut is None else model.sign * cut for cut in cuts)
    result.notes += rows.warnings
    return result
