"""Slices, clusters, checks, estimates, diversity and advice, as sections that the terminal and the page both show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shadowserve.errors import listing
from shadowserve.names import as_text
from shadowserve.report.terminal import heading, number, say, table
from shadowserve.report.wording import metric_title

if TYPE_CHECKING:
    from shadowserve.eval.results import Report
    from shadowserve.insight.advice import Advice
    from shadowserve.insight.checks import Outcome
    from shadowserve.insight.diversity import Diversity
    from shadowserve.insight.estimates import Estimates
    from shadowserve.insight.failures import Failures
    from shadowserve.insight.overview import Insights

_MOST_CLUSTERS, _SHOWN_STOPS = 12, 8
_REMEDIES = {
    "avoidable bias": "Avoidable bias is larger: try a larger model, longer training or better features.",
    "variance": "Variance is larger: try more data, regularization, or training data that is more like the traffic.",
    "neither": "Neither is larger.",
    "unclear": "More labels are needed to say which is larger.",
}


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    columns: Sequence[str]
    lines: Sequence[Sequence[Any]]
    left: int  # how many of the columns are text
    notes: Sequence[str] = field(default_factory=list)


def _row(features: Mapping[str, object]) -> str:
    return listing((f"{name}={'missing' if value is None else as_text(value)}" for name, value in features.items()), 20)


def failure_sections(found: Failures) -> Iterator[Section]:
    lead = f"Found on half of {found.rows:,} labelled rows, and confirmed and measured on the other half."
    lines = [
        [one.model + (f" minus {one.against}" if one.against else ""), one.rule, f"{one.share:.1%}", one.rows]
        + [number(value, one.against is not None) for value in (one.inside, one.outside)]
        for one in found.slices
    ]
    columns = ["model", "where", "share", "rows", found.loss, "elsewhere"]
    yield Section(
        "Slices where a model does worse", lead if lines else "None stands out.", columns, lines, 2, found.notes
    )
    shown = found.clusters[:_MOST_CLUSTERS]
    models = list(found.clusters[0].rates) if found.clusters else []
    lines = [
        [
            f"{at}. {one.model}" + (f' says "{one.predicted}" for "{one.label}"' if one.label else ""),
            "; ".join(one.traits),
            "; ".join(f"{model} {change}" for model, change in one.changes.items()),
            one.rows,
            *one.rates.values(),
            one.elsewhere,
        ]
        for at, one in enumerate(shown, start=1)
    ]
    notes = [
        f"In {at}: {row['id']} ({_row(row['features'])})"
        for at, one in enumerate(shown, start=1)
        for row in one.examples
    ]
    if len(found.clusters) > len(shown):
        notes.append(f"--json has the other {len(found.clusters) - len(shown)}.")
    lead = "Groups of like errors, with each model's error rate on the held-out rows of that label among them."
    if shown and shown[0].label is None:
        lead = (
            "Groups of like large errors, which are those above nine in ten of the champion's. "
            "The figures are each model's share of large errors on the held-out rows among them."
        )
    columns = ["fault", "typically", "challengers", "rows", *models, "elsewhere"]
    yield Section("Fault clusters", lead if lines else "None stands out.", columns, lines, 3, notes)


def check_section(outcomes: Sequence[Outcome]) -> Section:
    lines = [[one.check, one.model, one.outcome, one.rows, one.failures] for one in outcomes]
    notes = [f"{one.model}, {one}" for one in outcomes if one.reason]
    for one in outcomes:
        for case in one.counterexamples:
            found = f"with {_row(case.changes)}, {case.id} goes from {case.before} to" if case.id else "the case gets"
            notes.append(f'{one.model}, "{one.check}": {found} {case.after} ({_row(case.features)})')
    return Section(
        "Behavioural checks", "These need no labels.", ["check", "model", "", "rows", "failures"], lines, 3, notes
    )


def estimate_section(found: Estimates) -> Section:
    lead = (
        f"For {found.estimated_rows:,} rows without a label, from {found.labelled_rows:,} with one. "
        "These are estimates, and no part of any verdict. "
        "They go wrong unseen if the same features come to mean other outcomes."
    )
    lines = [
        [one.model, one.method, metric_title(one.metric), one.estimate, one.held_out_error, one.labelled]
        for one in found.estimates
    ]
    columns = ["model", "method", "", "estimate", "held-out error", "on labelled rows"]
    return Section(
        "Estimated without labels", lead if lines else "There is no estimate.", columns, lines, 3, found.notes
    )


def diversity_section(found: Diversity) -> Section:
    lines = [[metric_title(name), one.value, one.random_low, one.random_high] for name, one in found.measures.items()]
    lead = f"Of {found.rows:,} rows, beside random sets of as many from the log. Only sets of one size compare."
    return Section("Diversity of the test set", lead, ["", "this set", "random: lowest", "highest"], lines, 1)


def advice_section(advice: Sequence[Advice]) -> Section:
    lines = [
        [
            one.model or "",
            *(f"{value:.4g}" for value in (one.human, one.training, one.live, one.avoidable_bias, one.variance)),
        ]
        for one in advice
    ]
    notes = [(f"{one.model}: " if one.model else "") + _REMEDIES[one.larger] for one in advice]
    lead = "Avoidable bias is the training error above the best people's, and variance is the live error above that."
    return Section(
        "What to work on next", lead, ["", "people", "training", "live", "avoidable bias", "variance"], lines, 1, notes
    )


def stop_sections(report: Report) -> Iterator[Section]:
    """A sweep over the threshold, for the tasks that have one and no sliders."""
    lines, columns = [], list[str]()
    for name, model in report.overall.models.items():
        if (stops := model.details.get("stops")) and (count := len(stops["threshold"])):
            columns = list(map(metric_title, stops))
            for at in dict.fromkeys(round(part * (count - 1) / _SHOWN_STOPS) for part in range(_SHOWN_STOPS + 1)):
                threshold, *cells = (column[at] for column in stops.values())
                lines.append([name, f"{threshold:.6g}", *(int(cell) if cell % 1 == 0 else cell for cell in cells)])
    if lines:
        yield Section("Threshold sweep", "--json has every stop.", ["", *columns], lines, 1)


def sections(found: Insights) -> Iterator[Section]:
    yield from failure_sections(found.failures)
    if found.checks:
        yield check_section(found.checks)
    if found.estimates is not None:
        yield estimate_section(found.estimates)
    if found.diversity is not None:
        yield diversity_section(found.diversity)
    if found.advice:
        yield advice_section(found.advice)


def show(*shown: Section) -> None:
    for section in shown:
        heading(section.title)
        say(section.lead)
        if section.lines:
            table(section.columns, section.lines, section.left)
        for note in section.notes:
            say(note)
