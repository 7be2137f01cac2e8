"""What a report's pictures need beyond its figures. All of it is aggregated, so its size has a bound."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from shadowserve.config.evaluation import ReportSettings
from shadowserve.eval.engine import Engine
from shadowserve.eval.folds import summed
from shadowserve.eval.objectives import Objective
from shadowserve.eval.results import Findings, Report
from shadowserve.eval.rows import (
    Batch,
    Extended,
    Filtered,
    Grouping,
    Judged,
    Numbers,
    Rows,
    present,
    select,
    value_counts,
    weights_of,
)
from shadowserve.eval.tallies import Pile, Tallier
from shadowserve.eval.tasks import task_of
from shadowserve.eval.thresholds import Basis, choose_threshold

_TARGETS = {"precision": (0.95, 0.9, 0.8, 0.7, 0.5), "recall": (0.95, 0.9, 0.8, 0.5), "fpr": (0.01, 0.05, 0.1)}
_STOPS = 1000
_BINS = 25
_SAMPLE = 500_000  # scores, to place stops and bins
_PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "year": "Y"}
_MOST_PERIODS = 60
_MONDAY = np.timedelta64(4, "D")  # NumPy's weeks begin on Thursdays


class Choice(msgspec.Struct, frozen=True):
    stop: int | None
    reason: str | None


class Slider(msgspec.Struct, frozen=True, omit_defaults=True):
    """Counts at some thresholds, from the most lenient. The first stop flags every row that has a label."""

    thresholds: list[float]
    current: int
    rows: int  # that the model scored, labelled or not
    flagged: list[int]
    counts: dict[str, list[float]]  # tp and fp; empty without usable labels
    weighted: dict[str, list[float]]  # the same, with sampling weights
    certified: dict[str, Choice]  # by objective


@dataclass(frozen=True)
class Histogram:
    """`places` are the bins' middles or, for classes, their positions."""

    places: list[float]
    counts: dict[str, list[int]]  # by the rows that were counted


@dataclass(frozen=True)
class Timeline:
    period: str
    rows: dict[str, int]  # by period, labelled or not
    findings: list[Findings]  # of the periods that have labels


@dataclass(frozen=True)
class Exhibits:
    sliders: dict[str, Slider]
    histograms: dict[str, Histogram]
    timeline: Timeline | None
    settings: ReportSettings


def _scored(rows: Rows, model: Judged) -> Filtered:
    return Filtered(rows.batches, lambda batch: present(batch[model.column]))


def _sample(rows: Rows, model: Judged) -> Numbers:
    """Some of a model's scores in rising order, with the lowest and the highest."""
    step = 1 + rows.counts.logged // _SAMPLE

    def some(batch: Batch) -> list[Numbers]:
        scores = batch[model.column]
        return [np.append(scores[::step], [scores.min(), scores.max()])] if len(scores) else []

    return np.sort(np.concatenate([np.zeros(0), *summed(_scored(rows, model), some, list[Numbers]())]))


def _certified(rows: Rows, model: Judged, settings: ReportSettings) -> dict[str, tuple[float | None, str | None]]:
    targets = [*settings.certify.items(), *((kind, one) for kind, some in _TARGETS.items() for one in some)]
    bases = {needs_label: Basis(rows, model, needs_label) for needs_label in (True, False)}
    results = (
        choose_threshold(rows, model, Objective(kind, target), bases[kind != "rate"])
        for kind, target in dict.fromkeys(targets)
    )
    return {result.objective: (result.threshold, result.reason) for result in results}


def _counts_at(batch: Batch, model: Judged, stops: Numbers, weights: Numbers | None) -> Any:
    (tallier := Tallier()).add(batch[model.column], batch["label"] == 1, weights)
    tally = tallier.finish()
    return [tally.positive.at_or_above(stops), tally.negative.at_or_above(stops)]


def _slider(rows: Rows, model: Judged, sample: Numbers, sweep: Any, settings: ReportSettings) -> Slider:
    certified = {} if sweep is None else _certified(rows, model, settings)
    if sweep is None:
        spread = sample[np.linspace(0, len(sample) - 1, _STOPS).astype(np.intp)]
    else:
        spread = model.sign * np.array(sweep["threshold"])
    marked = [model.cut, *(model.sign * cut for cut, _ in certified.values() if cut is not None)]
    stops = np.union1d(spread, marked)

    # Counting the rows again keeps every stop exact, even where the report's tally was rounded.
    def count(batch: Batch) -> tuple[int, Numbers, Numbers]:
        labelled = select(batch, present(batch["label"]))
        plain = _counts_at(labelled, model, stops, None)
        weights = weights_of(labelled, [model.name])
        both = np.array([plain, plain if weights is None else _counts_at(labelled, model, stops, weights)])
        return len(batch["label"]), Pile(np.sort(batch[model.column])).at_or_above(stops), both

    total, flagged, counts = summed(
        _scored(rows, model), count, (0, np.zeros(len(stops)), np.zeros((2, 2, len(stops))))
    )

    def stop(cut: float) -> int:
        return int(np.searchsorted(stops, cut))

    plain, weighted = ({"tp": one[0].tolist(), "fp": one[1].tolist()} for one in (counts[0].astype(int), counts[1]))
    return Slider(
        (model.sign * stops).tolist(),
        stop(model.cut),
        total,
        flagged.astype(int).tolist(),
        {} if sweep is None else plain,
        {} if sweep is None or weighted == plain else weighted,
        {name: Choice(None if cut is None else stop(model.sign * cut), why) for name, (cut, why) in certified.items()},
    )


def _histogram(rows: Rows, model: Judged, sample: Numbers) -> Histogram:
    if rows.task == "multiclass":
        edges = np.arange(len(rows.classes) + 1) - 0.5
    elif rows.task == "binary" and model.kind == "probability" and 0 <= sample[0] <= sample[-1] <= 1:
        edges = np.linspace(0, max(np.ceil(sample[-1] * 20), 1) / 20, _BINS + 1)
    else:
        # The outer bins take in the farthest thousandth, so that a few outliers do not flatten the picture.
        low, high = np.quantile(sample, [0.001, 0.999])
        edges = np.linspace(low, high if high > low else low + 1, _BINS + 1)
    names = (
        [*(f"labelled {name}" for name in rows.classes), "unlabelled"]
        if rows.task == "binary"
        else ["predictions", "labels"]
    )

    def count(batch: Batch) -> NDArray[np.intp]:
        scores, labels = batch[model.column], batch["label"]
        parts = [scores, labels[present(labels)]]
        if rows.task == "binary":
            parts = [scores[labels == 0], scores[labels == 1], scores[~present(labels)]]
        return np.array(
            [np.bincount(np.searchsorted(edges[1:-1], one, "right"), minlength=len(edges) - 1) for one in parts]
        )

    counts = dict(zip(names, summed(_scored(rows, model), count, np.zeros((len(names), 1), np.intp)), strict=True))
    places = model.sign * (edges[1:] + edges[:-1]) / 2
    return Histogram(places.tolist(), {name: found.tolist() for name, found in counts.items() if found.any()})


def _period_numbers(times: NDArray[np.int64], unit: str) -> NDArray[np.int64]:
    moments = times.view("datetime64[us]")
    return (moments - _MONDAY if unit == "W" else moments).astype(f"datetime64[{unit}]").view(np.int64)


def _timeline(rows: Rows, has_metrics: bool) -> Timeline | None:
    """By the shortest period of which few enough have rows. Empty periods are left out."""
    if not rows.has_times or not rows.counts.logged:
        return None

    hours = summed(rows.batches, lambda batch: value_counts(_period_numbers(batch["time"], "h")), Counter[int]())
    starts = np.array(list(hours), "datetime64[h]").astype("datetime64[us]").view(np.int64)
    # Rows that carry only a date all fall on midnight.
    periods = [name for name in _PERIODS if name != "hour" or any(hour % 24 for hour in hours)]
    fitting = (name for name in periods if len(set(_period_numbers(starts, _PERIODS[name]))) <= _MOST_PERIODS)
    unit = _PERIODS[period := next(fitting, "year")]
    numbers, codes = np.unique(_period_numbers(starts, unit), return_inverse=True)
    if len(numbers) < 2:
        return None
    firsts = numbers.view(f"datetime64[{unit}]")
    firsts = firsts + _MONDAY if unit == "W" else firsts.astype("datetime64[m]") if unit == "h" else firsts
    names = [str(first).replace("T", " ") for first in firsts]

    def coded(batch: Batch) -> Batch:
        return {"period": np.searchsorted(numbers, _period_numbers(batch["time"], unit))}

    engine = Engine(task_of(rows), rows.models, Extended(rows.batches, coded), rows.exact_scores)
    findings = engine.measure(Grouping("time", "period", names)) if has_metrics else []
    sizes = np.bincount(codes, list(hours.values())).astype(int)
    return Timeline(period, dict(zip(names, sizes.tolist(), strict=True)), findings)


def exhibits(rows: Rows, report: Report, settings: ReportSettings) -> Exhibits:
    """`rows` have the thresholds that the report was made with."""
    sliders, histograms = {}, {}
    if rows.units is None:
        for model in rows.models:
            if len(sample := _sample(rows, model)) and not (rows.task == "binary" and model.kind == "none"):
                histograms[model.name] = _histogram(rows, model, sample)
                if rows.task == "binary":
                    sweep = report.overall.models[model.name].details.get("sweep")
                    sliders[model.name] = _slider(rows, model, sample, sweep, settings)
    has_metrics = any(one.metrics[report.metric].value is not None for one in report.overall.models.values())
    return Exhibits(sliders, histograms, _timeline(rows, has_metrics), settings)
