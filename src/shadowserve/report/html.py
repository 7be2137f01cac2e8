"""An evaluation as one page."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shadowserve import times
from shadowserve.disk import replacing
from shadowserve.eval.job import Evaluated
from shadowserve.eval.results import Figure, Findings, ModelResult, Report
from shadowserve.report import charts, insights, pages, wording
from shadowserve.report.bundles import importance_shares
from shadowserve.report.terminal import number

if TYPE_CHECKING:
    from shadowserve.insight.overview import Insights

_MOST_SEGMENT_CELLS = 2500
_MOST_MATRIX_CLASSES = 15
_MOST_CLASS_LINES = 40
_MOST_FEATURES = 12


@dataclass(frozen=True)
class Headline:
    tone: str  # a verdict, or "plain"
    title: str
    evidence: str


@dataclass(frozen=True)
class _Classes:
    """The commonest classes with their matrix, and the classes that a model does worst on."""

    shown: list[str]
    matrix: list[list[int]]
    worst: list[tuple[str, dict[str, Any]]]


class _View:
    def __init__(self, report: Report) -> None:
        self._report, self._better = report, report.better

    def gain(self, metric: str, figure: Figure) -> float | None:
        return None if figure.value is None else figure.value * self._better[metric]

    def leaning(self, metric: str, figure: Figure) -> str:
        """Whether a difference's whole interval is on one side."""
        if figure.low is None or figure.high is None or figure.low <= 0 <= figure.high:
            return ""
        return {1: "better", -1: "worse", 0: ""}[self._better[metric] * (1 if figure.low > 0 else -1)]

    def evidence(self, name: str) -> str:
        report, comparison = self._report, self._report.overall.comparisons[name]
        figure = comparison.metrics[report.metric]
        title = wording.metric_title(report.metric)
        if figure.value is None:
            return f"The {title} of {name} and {report.champion} cannot be compared: {figure.reason}."
        text = (
            f"On {comparison.rows:,} labelled rows that both scored, the {title} of {name} is "
            f"{number(abs(figure.value))} {'lower' if figure.value < 0 else 'higher'} than that of {report.champion}"
        )
        if figure.low is not None:
            text += f" (95% interval of the difference: {number(figure.low, True)} to {number(figure.high, True)})"
        return text + "."

    def headline(self) -> Headline:
        report, comparisons = self._report, self._report.overall.comparisons
        if not report.rows.logged:
            return Headline("plain", "There is nothing to judge yet.", "No row has been logged in this window.")
        if not report.rows.evaluated:
            evidence = f"None of the {report.rows.logged:,} rows has a label that can be used yet."
            return Headline("wait", "Wait for labels.", evidence)
        if not comparisons:
            figure = report.overall.models[report.champion].metrics[report.metric]
            title = wording.metric_title(report.metric)
            found = f"is {number(figure.value)}" if figure.value is not None else f"is unknown: {figure.reason}"
            evidence = f"On {report.rows.evaluated:,} labelled rows, its {title} {found}."
            return Headline("plain", f"{report.champion} has no challenger.", evidence)

        def rank(name: str) -> tuple[int, float]:
            gain = self.gain(report.metric, comparisons[name].metrics[report.metric])
            return ("reject", "wait", "promote").index(comparisons[name].verdict or "wait"), gain or 0.0

        best = max(comparisons, key=rank)
        verdict = comparisons[best].verdict or "wait"
        evidence = self.evidence(best)
        if verdict == "promote":
            return Headline(verdict, f"Promote {best}.", f"{evidence} It passes every check of the gate.")
        if verdict == "reject":
            return Headline(verdict, f"Keep {report.champion}.", f"The gate rejects every challenger. {evidence}")
        if needed := comparisons[best].labels_needed:
            evidence += f" About {needed:,} more labelled rows should settle it."
        return Headline(verdict, "Wait: no challenger has proved itself yet.", evidence)

    def segments(self) -> tuple[list[Findings], int]:
        """The worst first, and how many more there are."""
        report = self._report

        def badness(segment: Findings) -> tuple[int, float]:
            judged = [one for one in segment.comparisons.values() if one.status != "too few"]
            if segment.comparisons:
                gains = [self.gain(report.metric, one.metrics[report.metric]) for one in judged]
            else:
                gains = [self.gain(report.metric, segment.models[report.champion].metrics[report.metric])]
            known = [gain for gain in gains if gain is not None]
            if not known:
                return 2, -segment.rows
            return int(all(one.status != "worse" for one in judged)), min(known)

        most = min(_MOST_SEGMENT_CELLS // len(report.overall.models), 200)
        return sorted(report.segments, key=badness)[:most], max(len(report.segments) - most, 0)

    def classes(self, model: ModelResult) -> _Classes:
        names, matrix = self._report.classes, model.details["confusion"]["matrix"]
        kept = sorted(sorted(range(len(names)), key=lambda at: -sum(matrix[at]))[:_MOST_MATRIX_CLASSES])
        occurring = [item for item in model.details.get("per_class", {}).items() if item[1]["f1"].value is not None]
        return _Classes(
            [names[at] for at in kept],
            [[matrix[line][column] for column in kept] for line in kept],
            sorted(occurring, key=lambda item: item[1]["f1"].value)[:_MOST_CLASS_LINES],
        )


def report_page(
    evaluated: Evaluated, found: Insights | None = None, navigation: Mapping[str, Any] | None = None
) -> str:
    """The evaluation must have its exhibits. The dashboard adds `navigation`."""
    report, exhibits, importance, since = evaluated.report, evaluated.exhibits, evaluated.importance, evaluated.since
    assert exhibits is not None
    view, models = _View(report), report.overall.models
    figures = {
        "curves": list(charts.curves(report)),
        "distributions": list(charts.distributions(report, exhibits)),
        "time": list(charts.over_time(report, exhibits)),
    }
    return pages.page(
        "report.html",
        ["chartjs/chart.umd.min.js", "charts.js", "thresholds.js"],
        report=report,
        view=view,
        models=models,
        comparisons=report.overall.comparisons,
        metrics=[
            name
            for name in dict.fromkeys([report.metric, *models[report.champion].metrics])
            if any(model.metrics[name].value is not None for model in models.values())
        ],
        wording=wording,
        charts=figures,
        sliders=exhibits.sliders,
        costs=exhibits.settings.costs,
        has_target=bool(exhibits.settings.certify),
        is_endpoint=importance is not None,
        importance={
            name: list(importance_shares(weights).items())[:_MOST_FEATURES]
            for name, weights in (importance or {}).items()
            if weights
        },
        since=None if since is None else times.to_datetime(since),
        made=times.to_datetime(times.now()),
        navigation=navigation,
        insights=[*insights.stop_sections(report), *([] if found is None else insights.sections(found))],
    )


def write_report(evaluated: Evaluated, path: Path, found: Insights | None = None) -> None:
    with replacing(path) as draft:
        draft.write_text(report_page(evaluated, found), encoding="utf-8")
