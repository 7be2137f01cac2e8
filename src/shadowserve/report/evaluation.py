"""An evaluation, and a choice of threshold, in the terminal."""

from bisect import bisect_left
from typing import Any

from shadowserve.eval.decisions import EQUAL_VOLUME
from shadowserve.eval.results import Comparison, Counts, Figure, Report, SplitResult, ThresholdResult
from shadowserve.report import insights, wording
from shadowserve.report.operations import show_replicas
from shadowserve.report.terminal import heading, number, say, table

_COLOURS = {"promote": "bold green", "reject": "bold red", "wait": "bold yellow"}
_MARKS = {"passes": "ok  ", "open": "open", "fails": "FAIL"}
_RATES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75)
_MOST_SEGMENTS = 40
_MOST_CLASSES = 12


def _figure(figure: Figure, signed: bool = False) -> str:
    if figure.low is None:
        return number(figure.value, signed)
    return f"{number(figure.value, signed)} ({number(figure.low, signed)} to {number(figure.high, signed)})"


def _counts(counts: Counts) -> str:
    left_out = {name: getattr(counts, name) for name in wording.LEFT_OUT}
    text = f"{counts.evaluated:,} of {counts.logged:,} rows evaluated"
    if any(left_out.values()):
        text += "; left out: " + ", ".join(f"{count:,} {name}" for name, count in left_out.items() if count)
    return "; ".join([text, *wording.count_remarks(counts)]) + "."


def _verdict(report: Report, name: str, comparison: Comparison) -> None:
    say()
    say(f"{name} against {report.champion}: {comparison.verdict}", _COLOURS[comparison.verdict or "wait"])
    for check in comparison.checks:
        say(f"  {_MARKS[check.outcome]}  {check.text}")
    for remark in wording.remarks(report, name):
        say(f"        {remark}")


def _metrics(report: Report) -> None:
    models, comparisons = report.overall.models, report.overall.comparisons
    names = [
        name
        for name in models[report.champion].metrics
        if any(model.metrics[name].value is not None for model in models.values())
    ]
    heading("Metrics, with 95% intervals")
    lines: list[list[object]] = [["rows", *(model.rows for model in models.values())]]
    if any(model.threshold is not None for model in models.values()):
        lines.append(
            ["threshold", *("-" if model.threshold is None else f"{model.threshold:.6g}" for model in models.values())]
        )
    table(
        ["", *models], lines + [[name, *(_figure(model.metrics[name]) for model in models.values())] for name in names]
    )
    for name, model in models.items():
        if model.threshold_source == EQUAL_VOLUME:
            say(
                f"{name} has no threshold of its own, so it is judged at the one that flags as many rows as the "
                "champion."
            )
    if comparisons and names:
        heading(f"Difference from {report.champion}, on the rows that both scored")
        lines = [["rows", *(one.rows for one in comparisons.values())]]
        shown = [name for name in names if name != "positive_rate"]
        table(
            ["", *comparisons],
            lines + [[name, *(_figure(one.metrics[name], True) for one in comparisons.values())] for name in shown],
        )


def _binary(report: Report) -> None:
    models = report.overall.models
    heading(f'Confusion matrices ("{report.classes[1]}" is positive)')
    cells = {"tp": "true positive", "fp": "false positive", "fn": "false negative", "tn": "true negative"}
    table(
        ["", *cells.values()],
        [
            [name + suffix, *(model.details[kind][cell] for cell in cells)]
            for kind, suffix in (("confusion", ""), ("weighted_confusion", ", weighted"))
            for name, model in models.items()
            if kind in model.details
        ],
    )
    if any("weighted_confusion" in model.details for model in models.values()):
        say("The rows are a sample. The metrics and the sweep weight each by the number of rows that it stands for.")
    columns, lines = ("rate", "tp", "fp", "fn", "tn", "precision", "recall"), []
    for name, model in models.items():
        if sweep := model.details.get("sweep"):
            stops = dict.fromkeys(min(bisect_left(sweep["rate"], rate), len(sweep["rate"]) - 1) for rate in _RATES)
            lines += [
                [name, f"{sweep['threshold'][at]:.6g}", *(sweep[column][at] for column in columns)] for at in stops
            ]
    if lines:
        heading("Threshold sweep (--sweep FILE writes every stop)")
        table(["", "threshold", "flagged", *columns[1:]], lines)


def _multiclass(report: Report) -> None:
    for name, model in report.overall.models.items():
        heading(f"{name}: a line per label, a column per prediction")
        per_class: dict[str, Any] = model.details.get("per_class", {})
        shown = report.classes if len(report.classes) <= _MOST_CLASSES else ()
        lines = [
            [
                label,
                *counts[: len(shown)],
                *(per_class[label][metric].value for metric in ("precision", "recall", "f1")),
            ]
            for label, counts in zip(report.classes, model.details["confusion"]["matrix"], strict=True)
            if per_class and (shown or per_class[label]["rows"])
        ]
        table(["", *shown, "precision", "recall", "f1"], lines)
        if model.details.get("is_weighted"):
            say(wording.WEIGHTED_CLASSES)


def _segments(report: Report) -> None:
    challengers = list(report.overall.comparisons)
    for field in dict.fromkeys(segment.field for segment in report.segments):
        own = [segment for segment in report.segments if segment.field == field]
        heading(f"{report.metric} by {field}")
        worst_first = sorted(
            own, key=lambda one: (all(item.status != "worse" for item in one.comparisons.values()), -one.rows)
        )
        kept = {id(segment) for segment in worst_first[:_MOST_SEGMENTS]}
        lines = []
        for segment in (segment for segment in own if id(segment) in kept):
            cells = [
                "too few"
                if one.status == "too few"
                else _figure(one.metrics[report.metric], True) + (" WORSE" if one.status == "worse" else "")
                for one in segment.comparisons.values()
            ]
            value = wording.segment_value(segment)
            lines.append([value, segment.rows, segment.models[report.champion].metrics[report.metric].value, *cells])
        table(["", "rows", report.champion, *(f"{name} minus that" for name in challengers)], lines)
        if len(own) > _MOST_SEGMENTS:
            say(f"--json has the other {len(own) - _MOST_SEGMENTS:,}.")


def _split(split: SplitResult) -> None:
    heading("Live split, by the arm assigned")
    lines: list[list[object]] = [
        [title, *(getattr(arm, title) for arm in split.arms)] for title in ("share", "entities", "rows", "labelled")
    ]
    for name in split.arms[0].metrics:
        lines.append([name, *(_figure(arm.metrics[name]) if name in arm.metrics else "-" for arm in split.arms)])
    table(["", *(arm.model for arm in split.arms)], lines)
    if not split.divided_as_configured:
        say(
            f"Warning: entities did not divide as configured (p = {split.division_p:.1e}), "
            "so the arms may not be comparable.",
            "yellow",
        )


def show_report(report: Report) -> None:
    say(f"{report.name}: {_counts(report.rows)}", "bold")
    if report.label_sources:
        say(
            "Labels came from: "
            + ", ".join(f"{source} ({count:,})" for source, count in report.label_sources.items())
            + "."
        )
    show_replicas(report.replicas)
    if report.rows.evaluated:
        _metrics(report)
        if view := {"binary": _binary, "multiclass": _multiclass}.get(report.task):
            view(report)
        insights.show(*insights.stop_sections(report))
        _segments(report)
    if report.split is not None:
        _split(report.split)
    for name, comparison in report.overall.comparisons.items():
        _verdict(report, name, comparison)
    for warning in report.warnings:
        say(f"\nWarning: {warning}", "yellow")


def show_threshold(result: ThresholdResult) -> None:
    say(f"{result.model}: {result.objective}, from {result.rows:,} rows", "bold")
    names = list(result.at_threshold or result.at_naive)
    choices = {
        "holds with 95% confidence" if result.certified else "advised": (result.threshold, result.at_threshold),
        "naive": (result.naive, result.at_naive),
    }
    lines = [
        [title, repr(cut), *(figures.get(name) for name in names)]
        for title, (cut, figures) in choices.items()
        if cut is not None
    ]
    if lines:
        table(["", "threshold", *names], lines)
    if result.reason is not None:
        say(result.reason, "yellow")
    if result.flat_region is not None:
        say(
            f"Thresholds that come within 1% of the best lie from {result.flat_region[0]:.6g} to "
            f"{result.flat_region[1]:.6g}."
        )
    if result.rows_before_training:
        say(
            f"{result.rows_before_training:,} rows are not later than the training data, "
            "and count for the naive threshold only."
        )
    for note in result.notes:
        say(note)
