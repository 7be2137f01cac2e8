"""Two passes over labelled rows: tallies give the figures, and influences give their intervals.

A row's influence on a figure is weighted and summed by entity, and the variance is G/(G-1) times the sum
of the G squared totals. For a comparison, the influence is the challenger's minus the champion's. That one
rule covers pairing, sampling weights and repeated entities. Where a fixed number n of rows was labelled with
the weight w, their total S varies less than that says, and S²(1 - 1/w)/n is taken off.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from shadowserve.eval import intervals
from shadowserve.eval.figures import difference, normal
from shadowserve.eval.folds import fold, summed
from shadowserve.eval.results import Comparison, Figure, Findings, ModelResult, undefined
from shadowserve.eval.rows import (
    BINNED_SCORES,
    EXACT_SCORES,
    Batch,
    Grouping,
    Judged,
    Numbers,
    dot,
    present,
    run_starts,
    select,
    weights_of,
)
from shadowserve.eval.tasks.base import Summary, Tally, Task

_PIECE_ROWS = 65_536
_FEW_ENTITIES, _ROUNDING = 30, 1e-24


# By model, metric and "is a difference": under 0 the sum of squares, and under each stratum's weight its share of S.
_Squares = dict[tuple[str, str, bool, float], float]
_Sums = dict[tuple[int, frozenset[str]], tuple[int, _Squares]]  # by group and view, with its entities
_Groups = dict[int, dict[frozenset[str], "_View"]]


@dataclass
class _View:
    """The rows of one group that certain models all scored, and the models that are measured on them."""

    required: frozenset[str]
    tallies: dict[Judged, Tally]
    summaries: dict[Judged, Summary] = field(default_factory=dict)
    rows: int = 0
    entities: int = 0
    is_plain: bool = True  # no weights and no entities
    class_counts: Counter[int] = field(default_factory=Counter)
    squares: _Squares = field(default_factory=lambda: defaultdict(float))
    strata: set[float] = field(default_factory=set)
    only_right: Counter[tuple[str, bool]] = field(default_factory=Counter)  # by challenger, and "it was the one"

    def own(self, batch: Batch) -> Batch:
        for name in self.required:
            batch = select(batch, present(batch[f"score:{name}"]))
        return batch

    def merge(self, other: _View) -> None:
        for model, tally in self.tallies.items():
            tally.merge(other.tallies[model])
        self.rows = self.rows + other.rows
        self.is_plain = self.is_plain and other.is_plain
        self.class_counts += other.class_counts
        self.only_right += other.only_right

    def standard_error(self, model: Judged, metric: str, against: Judged | None = None) -> float | None:
        concerned = [self.summaries[one] for one in (model, against) if one is not None]
        key = model.name, metric, against is not None
        squares = max(self.squares[*key, 0] - sum(self.squares[*key, weight] ** 2 for weight in self.strata), 0)
        squares += sum(one.doubt.get(metric, 0) for one in concerned)
        # Where each class is one entity, the influences on a figure per class cancel, and show nothing.
        if self.entities < 2 or (self.entities < min(self.rows, _FEW_ENTITIES) and squares < _ROUNDING):
            return None
        return math.sqrt(squares * self.entities / (self.entities - 1))


class Engine:
    def __init__(
        self, task: Task, models: Sequence[Judged], batches: Iterable[Batch], exact: int = EXACT_SCORES
    ) -> None:
        self._task, self._models, self._batches = task, models, batches

        def survey(batch: Batch) -> tuple[int, int, set[str]]:
            is_labelled = present(batch["label"])
            gaps = {
                model.name
                for model in models
                if f"weight:{model.name}" in batch or (is_labelled & ~present(batch[model.column])).any()
            }
            return int(np.count_nonzero(is_labelled)), "entity" in batch, gaps

        # The gaps are the models that have their own rows or weights.
        rows, with_entities, self._gaps = summed(batches, survey, (0, 0, set[str]()))
        self._is_exact = rows * len(models) <= exact
        self._has_entities = bool(with_entities)

    def _required(self, *models: Judged) -> frozenset[str]:
        return frozenset(self._gaps.intersection(model.name for model in models))

    def _parts(self, batches: Iterable[Batch], grouping: Grouping | None) -> Iterator[tuple[int, Batch]]:
        """Labelled rows, a group at a time, in their order."""
        for batch in batches:
            wanted = {
                name: column
                for name, column in batch.items()
                if name.startswith(("label", "score:", "weight", "entity"))
            }
            is_labelled = present(batch["label"])
            if grouping is None:
                yield from ((0, piece) for piece in _pieces(select(wanted, is_labelled)))
                continue
            codes = np.where(is_labelled, batch[grouping.column], len(grouping.values)).astype(np.uint16)
            ordered = select(wanted, np.argsort(codes, kind="stable"))
            ends = np.cumsum(np.bincount(codes)).tolist()
            for code, (start, end) in enumerate(zip([0, *ends], ends[: len(grouping.values)], strict=False)):
                yield from ((code, piece) for piece in _pieces(select(ordered, slice(start, end))))

    def _views(self, groups: int) -> dict[frozenset[str], _View]:
        most = None if self._is_exact else max(BINNED_SCORES // groups, 2000)
        views: dict[frozenset[str], _View] = {}
        champion = self._models[0]
        for members in (*([model] for model in self._models), *([champion, model] for model in self._models[1:])):
            view = views.setdefault(required := self._required(*members), _View(required, {}))
            for model in members:
                view.tallies[model] = view.tallies.get(model) or self._task.tally(model, most)
        return views

    def measure(self, grouping: Grouping | None = None) -> list[Findings]:
        """For each group that has labelled rows; without a grouping, for all rows."""
        groups, sizes = fold(self._batches, lambda some: self._first_pass(some, grouping), _merged)
        for view in (view for views in groups.values() for view in views.values()):
            view.summaries = {model: tally.finish(not self._has_entities) for model, tally in view.tallies.items()}
        sums = fold(self._batches, lambda some: self._second_pass(some, grouping, groups), _added)
        for (code, required), (entities, squares) in sums.items():
            groups[code][required].entities = entities
            groups[code][required].squares.update(squares)
            groups[code][required].strata = {weight for *_, weight in squares if weight}

        found = []
        for code, views in sorted(groups.items(), key=lambda item: () if grouping is None else grouping.order(item[0])):
            models = {
                model.name: self._model_result(views[self._required(model)], model, grouping is None)
                for model in self._models
            }
            comparisons = {
                model.name: self._comparison(views[self._required(self._models[0], model)], model)
                for model in self._models[1:]
            }
            found.append(
                Findings(
                    sizes[code],
                    models,
                    comparisons,
                    *(() if grouping is None else (grouping.name, grouping.shown(code))),
                )
            )
        return found

    def _first_pass(self, batches: Iterable[Batch], grouping: Grouping | None) -> tuple[_Groups, Counter[int]]:
        count = 1 if grouping is None else len(grouping.values)
        groups = {0: self._views(1)} if grouping is None else {}
        sizes = Counter[int]()
        for code, batch in self._parts(batches, grouping):
            sizes[code] += len(batch["label"])
            groups[code] = groups.get(code) or self._views(count)
            for view in groups[code].values():
                self._tally(view, view.own(batch))
        return groups, sizes

    def _second_pass(self, batches: Iterable[Batch], grouping: Grouping | None, groups: _Groups) -> _Sums:
        sums: _Sums = {}
        for code, batch in self._parts(batches, grouping):
            for required, view in groups[code].items():
                entities, squares = sums.get((code, required)) or (0, defaultdict(float))
                sums[code, required] = entities + self._sum_influences(view, view.own(batch), squares), squares
        return sums

    def _tally(self, view: _View, batch: Batch) -> None:
        labels = batch["label"]
        weights = weights_of(batch, view.required)
        champion = self._models[0]
        if not len(labels):
            return
        view.rows += len(labels)
        view.is_plain = weights is None and not self._has_entities
        is_right = {}
        for model, tally in view.tallies.items():
            tally.add(labels, batch[model.column], weights)
            if (decisions := self._task.decide(model, batch[model.column])) is not None:
                is_right[model] = decisions == labels
        if is_right:
            counts = np.bincount(labels.astype(np.intp))
            view.class_counts.update({int(index): int(counts[index]) for index in np.flatnonzero(counts)})
        if champion in is_right:
            for model, right in is_right.items():
                view.only_right[model.name, True] += int(np.count_nonzero(right > is_right[champion]))
                view.only_right[model.name, False] += int(np.count_nonzero(right < is_right[champion]))

    def _sum_influences(self, view: _View, batch: Batch, squares: _Squares) -> int:
        """Returns the number of entities."""
        labels, weights = batch["label"], weights_of(batch, view.required)
        if not len(labels):
            return 0
        starts = run_starts(batch["entity"]) if self._has_entities else None
        champions, strata = {}, dict(_strata(batch))

        def add(key: tuple[str, str, bool], weighted: Numbers) -> None:
            totals = weighted if starts is None else np.add.reduceat(weighted, starts)
            squares[*key, 0] += dot(totals, totals)
            for weight, factors in strata.items():
                squares[*key, weight] += dot(weighted, factors)

        for model in (model for model in self._models if model in view.summaries):
            for metric, influence in view.summaries[model].influence(labels, batch[model.column]):
                add((model.name, metric, False), weighted := influence if weights is None else influence * weights)
                if model is self._models[0]:
                    champions[metric] = weighted
                elif metric in champions:
                    weighted -= champions[metric]
                    add((model.name, metric, True), weighted)
        return len(labels if starts is None else starts)

    def _model_result(self, view: _View, model: Judged, curves: bool) -> ModelResult:
        summary, figures = view.summaries[model], {}
        for name, metric in self._task.metrics.items():
            value = summary.values.get(name, "there are no rows")
            error = view.standard_error(model, name)
            if isinstance(value, str):
                figures[name] = undefined(value)
            elif name in summary.trials:
                # Weights and entities make the rows count as fewer.
                trials = summary.trials[name]
                if not view.is_plain:
                    trials = value * (1 - value) / error**2 if error and 0 < value < 1 else min(trials, view.entities)
                figures[name] = Figure(value, *intervals.wilson(value, trials), error)
            else:
                figures[name] = normal(value, error, metric, view.entities)
        return ModelResult(
            view.rows, figures, summary.details(curves), model.threshold, model.threshold_source, model.failed
        )

    def _comparison(self, view: _View, model: Judged) -> Comparison:
        ours, theirs, figures = view.summaries[model].values, view.summaries[self._models[0]].values, {}
        gains, losses = view.only_right[model.name, True], view.only_right[model.name, False]
        for name in self._task.metrics:
            new = ours.get(name, "there are no rows")
            old = theirs.get(name, "there are no rows")
            error = view.standard_error(model, name, self._models[0])
            if isinstance(new, str) or isinstance(old, str):
                figures[name] = undefined(new if isinstance(new, str) else str(old), is_difference=True)
            elif name == "accuracy" and view.is_plain and view.class_counts:
                figures[name] = Figure(
                    new - old, *intervals.tango(gains, losses, view.rows), error, intervals.mcnemar(gains, losses).p_mid
                )
            else:
                figures[name] = difference(new - old, error)
        if not view.class_counts:
            return Comparison(view.rows, figures)
        return Comparison(
            view.rows, figures, [view.class_counts[index] for index in range(max(view.class_counts) + 1)], losses, gains
        )


def _strata(batch: Batch) -> Iterator[tuple[float, Numbers]]:
    """For each, its weight, and for its own rows the root of (1 - 1/w)/n."""
    if "weight_stratum" in batch:
        weights, sizes = batch["weight"], batch["weight_stratum"]
        for weight in np.unique(weights[sizes > 0]).tolist():
            yield weight, np.where(weights == weight, np.sqrt((1 - 1 / weight) / np.maximum(sizes, 1)), 0)


def _merged(ours: tuple[_Groups, Counter[int]], theirs: tuple[_Groups, Counter[int]]) -> tuple[_Groups, Counter[int]]:
    for code, views in theirs[0].items():
        if ours[0].setdefault(code, views) is not views:
            for required, view in views.items():
                ours[0][code][required].merge(view)
    return ours[0], ours[1] + theirs[1]


def _added(ours: _Sums, theirs: _Sums) -> _Sums:
    for key, (entities, squares) in theirs.items():
        known, total = ours.get(key) or (0, defaultdict(float))
        total.update({name: total[name] + square for name, square in squares.items()})
        ours[key] = known + entities, total
    return ours


def _pieces(batch: Batch) -> Iterator[Batch]:
    """Small enough for the processor's cache, with each entity's rows in one."""
    start, count = 0, len(batch["label"])
    while start < count:
        end = min(start + _PIECE_ROWS, count)
        if "entity" in batch:
            end = int(np.searchsorted(batch["entity"], batch["entity"][end - 1], "right"))
        yield select(batch, slice(start, start := end))
