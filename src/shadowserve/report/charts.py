"""A report's charts, as plain descriptions that the page's script draws."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from shadowserve.eval.exhibits import Exhibits, Timeline
from shadowserve.eval.results import Figure, Report
from shadowserve.report.wording import metric_title, sentence

_MOST_POINTS = 250
_MOST_CLASSES = 30
_FEWEST_ROWS = 30  # in a period or a bin that is drawn
# Each is a title, what the reader should look for, and the sweep's columns for x and y with their names.
_CURVES = (
    ("ROC", "Nearer the top left is better.", "fpr", "false-positive rate", "recall", "recall"),
    ("Precision and recall", "Nearer the top right is better.", "recall", "recall", "precision", "precision"),
    ("KS", "Recall minus the false-positive rate. The peak is the KS.", "rate", "share flagged", "ks", "gap"),
    ("Lift", "How many times better than flagging at random.", "rate", "share flagged", "lift", "lift"),
)


class Series(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    colour: int
    y: list[float | None]
    x: list[float] | None = None  # None with the chart's categories
    low: list[float | None] | None = None
    high: list[float | None] | None = None


class Chart(msgspec.Struct, frozen=True, omit_defaults=True):
    title: str
    caption: str
    x: str
    y: str
    series: list[Series]
    kind: str = "curve"  # or "points", "steps" or "bars"
    categories: list[str] | None = None
    diagonal: bool = False
    unit: bool = False  # x runs from 0 to 1


def _short(values: Sequence[Any]) -> list[Any]:
    return [None if value is None or value != value else float(f"{value:.5g}") for value in values]


def curves(report: Report) -> Iterator[Chart]:
    models = list(enumerate(report.overall.models.items()))
    sweeps = [
        (colour, name, model.details["sweep"])
        for colour, (name, model) in models
        if "sweep" in model.details and model.metrics["roc_auc"].value is not None
    ]
    if sweeps:
        for title, caption, x, x_title, y, y_title in _CURVES:
            series = []
            for colour, name, sweep in sweeps:
                count, start = len(sweep[x]), ([0.0] if y in ("recall", "ks") else [])
                kept = [*range(0, count - 1, 1 + count // _MOST_POINTS), count - 1]
                if not start:  # the first few rows say little of precision
                    kept = [at for at in kept if sweep["tp"][at] + sweep["fp"][at] >= _FEWEST_ROWS] or kept
                xs, ys = (start + _short([sweep[column][at] for at in kept]) for column in (x, y))
                series.append(Series(name, colour, ys, xs))
            yield Chart(title, caption, x_title, y_title, series, diagonal=title == "ROC", unit=True)
    series = [
        Series(name, colour, _short([one["observed"] for one in bins]), _short([one["score"] for one in bins]))
        for colour, (name, model) in models
        if (bins := [one for one in model.details.get("calibration") or () if one["rows"] >= _FEWEST_ROWS])
    ]
    if series:
        caption = f"On the diagonal, a score is a true probability. Each point has {_FEWEST_ROWS} rows or more."
        yield Chart("Calibration", caption, "mean score", "share positive", series, "points", diagonal=True, unit=True)


def distributions(report: Report, exhibits: Exhibits) -> Iterator[Chart]:
    for name, histogram in exhibits.histograms.items():
        caption = "; ".join(f"{part}: {sum(counts):,} rows" for part, counts in histogram.counts.items())
        shares = {part: [count / sum(counts) for count in counts] for part, counts in histogram.counts.items()}
        if report.task == "multiclass":
            commonest = sorted(range(len(report.classes)), key=lambda at: -sum(one[at] for one in shares.values()))
            kept = sorted(commonest[:_MOST_CLASSES])
            series = [
                Series(part, -1 - index, _short([one[at] for at in kept]))
                for index, (part, one) in enumerate(shares.items())
            ]
            yield Chart(name, caption, "class", "share of rows", series, "bars", [report.classes[at] for at in kept])
        else:
            series = [
                Series(part, -1 - index, _short(one), _short(histogram.places))
                for index, (part, one) in enumerate(shares.items())
            ]
            yield Chart(
                name, caption, "score" if report.task == "binary" else "value", "share of rows", series, "steps"
            )


def _metric_over_time(timeline: Timeline, models: Sequence[str], metric: str) -> Iterator[Chart]:
    by_period = {one.value: one for one in timeline.findings}
    series = []
    nothing = Figure(None, None, None)
    for colour, name in enumerate(models):
        results = [by_period[period].models[name] if period in by_period else None for period in timeline.rows]
        figures = [one.metrics[metric] if one and one.rows >= _FEWEST_ROWS else nothing for one in results]
        value, low, high = (_short([getattr(one, part) for one in figures]) for part in ("value", "low", "high"))
        series.append(Series(name, colour, value, None, low, high))
    if any(value is not None for one in series for value in one.y):
        title = metric_title(metric)
        caption = f"With 95% intervals, for each {timeline.period} that has {_FEWEST_ROWS} labelled rows or more."
        yield Chart(sentence(title), caption, timeline.period, title, series, "points", list(timeline.rows))


def over_time(report: Report, exhibits: Exhibits) -> Iterator[Chart]:
    if (timeline := exhibits.timeline) is None:
        return
    for metric in dict.fromkeys([report.metric, *(("precision", "recall") if report.task == "binary" else ())]):
        yield from _metric_over_time(timeline, list(report.overall.models), metric)
    series = [Series("rows", -1, list(timeline.rows.values()))]
    caption = f"In UTC. Each {timeline.period} without rows is left out."
    yield Chart("Traffic", caption, timeline.period, "rows", series, "bars", list(timeline.rows))
