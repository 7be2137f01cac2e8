"""evaluate and threshold, on an endpoint's log or on any table of scores."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from shadowserve.cli import common
from shadowserve.cli.common import DatesOption, JsonOption, NoWaitOption, ProjectOption, SinceOption
from shadowserve.errors import DataError
from shadowserve.times import parse_since

if TYPE_CHECKING:
    from shadowserve.eval.rows import Rows

app = typer.Typer()

Target = Annotated[str, Argument(help="An endpoint, or a table: CSV, TSV, Parquet, JSON Lines or xlsx.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="Table: the labels.")]
Scores = Annotated[
    list[str] | None, Option("--score", metavar="COLUMN", help="Table: a model's scores; the first is the champion.")
]
Positive = Annotated[str | None, Option(help="Table: the class that the scores are for.")]
Thresholds = Annotated[
    list[float] | None, Option("--threshold", help="Table: once, or once per score; by default 0.5.")
]
LabelFile = Annotated[Path | None, Option("--labels", help="Table: a second file that has the labels.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="Table: the ids.")]
Entity = Annotated[str | None, Option(metavar="COLUMN", help="Table: who or what a row is about, if that recurs.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="Table: one over each row's chance of being sampled.")]
Time = Annotated[str | None, Option(metavar="COLUMN", help="Table: the rows' times.")]
Sweep = Annotated[Path | None, Option(help="Write the matrix at every threshold to a .csv or .parquet file.")]


def _table(
    target: str, given: dict[str, object], for_logs: dict[str, object], by: Sequence[str], amounts: Sequence[str] = ()
) -> "AbstractContextManager[Rows] | None":
    """The rows of a table, or None if the target is an endpoint. `given` has the options that only tables take."""
    given = {name: value for name, value in given.items() if value is not None}
    if "scores" not in given and not Path(target).is_file():
        if given:
            raise DataError(
                f"--{next(iter(given)).replace('thresholds', 'threshold')} is for a table, "
                f"and there is no file {target}."
            )
        return None
    if "scores" not in given:
        raise DataError(f"Name the columns of {target} with --label and --score.")
    if used := [name for name, value in for_logs.items() if value]:
        raise DataError(f"--{used[0]} is for an endpoint, and {target} is a table.")
    from shadowserve.eval.tables import TableOptions, table_rows

    return table_rows(Path(target), TableOptions(**{"label": "label"} | given), by, amounts)  # type: ignore[arg-type]


@app.command()
def evaluate(
    target: Target,
    since: SinceOption = None,
    by: Annotated[
        list[str] | None, Option(help="Segments: region, region+channel, age:30,50, age:q4 or time:week.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Exit 0 if a challenger gets promote, else 3 if one gets wait, else 1.")
    ] = False,
    html: Annotated[Path | None, Option(help="Write the report as one page, to an .html file.")] = None,
    sweep: Sweep = None,
    gate: Annotated[Path | None, Option(help="Read the gate and segments from this file.")] = None,
    no_wait: NoWaitOption = False,
    label: Label = None,
    scores: Scores = None,
    positive: Positive = None,
    thresholds: Thresholds = None,
    task: Annotated[
        Literal["binary", "multiclass", "regression"] | None, Option(help="Table: by default, binary.")
    ] = None,
    labels: LabelFile = None,
    id_column: Id = None,
    entity: Entity = None,
    weight: Weight = None,
    time: Time = None,
    dates: DatesOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the models, with intervals, and say whether to promote a challenger."""
    from shadowserve.config import Evaluation, read_settings
    from shadowserve.eval.job import evaluate_rows

    if html is not None and html.suffix.lower() not in (".html", ".htm"):
        raise DataError(f"The name of the page, {html.name}, must end in .html.")
    if html is not None and not html.parent.is_dir():
        raise DataError(f"There is no folder {html.parent} to write {html.name} in.")
    settings = None if gate is None else read_settings(gate, Evaluation)
    given: dict[str, object] = {
        "label": label,
        "scores": scores,
        "positive": positive,
        "thresholds": thresholds,
        "task": task,
    }
    given |= {"labels": labels, "id": id_column, "entity": entity, "weight": weight, "time": time, "dates": dates}
    table = _table(target, given, {"since": since}, (settings or Evaluation()).all_segments(by or ()))
    with common.progress("Evaluating"):
        if table is None:
            from shadowserve.workflows import evaluate_endpoint

            opened, start = common.open_project(project), parse_since(since)
            evaluated = evaluate_endpoint(opened, target, start, by or (), not no_wait, settings, sweep, bool(html))
        else:
            with table as rows:
                evaluated = evaluate_rows(rows, settings or Evaluation(), sweep, bool(html))
    report = evaluated.report
    if html is not None:
        from shadowserve.report.html import write_report

        write_report(evaluated, html)
    if as_json:
        common.print_json(report.document())
    else:
        from shadowserve.report.evaluation import show_report

        show_report(report)
        print("" if html is None else f"\nWrote {html}.\n", end="")
    if check:
        verdicts = {comparison.verdict for comparison in report.overall.comparisons.values()}
        raise typer.Exit(0 if "promote" in verdicts else 3 if "wait" in verdicts else 1)


@app.command()
def threshold(
    target: Target,
    model: Annotated[str | None, Option(help="By default, an endpoint's champion or a table's last score.")] = None,
    precision: Annotated[float | None, Option(help="At least this precision.")] = None,
    recall: Annotated[float | None, Option(help="At least this recall.")] = None,
    fpr: Annotated[float | None, Option(help="At most this false-positive rate.")] = None,
    rate: Annotated[float | None, Option(help="At most this share of rows flagged.")] = None,
    volume: Annotated[bool, Option("--volume", help="As many rows flagged as the champion flags.")] = False,
    f1: Annotated[bool, Option("--f1", help="The best F1.")] = False,
    costs: Annotated[str | None, Option(help="The lowest cost: fp=1,fn=5 or fp=20,fn=0.4*amount.")] = None,
    since: SinceOption = None,
    sweep: Sweep = None,
    no_wait: NoWaitOption = False,
    label: Label = None,
    scores: Scores = None,
    positive: Positive = None,
    thresholds: Thresholds = None,
    labels: LabelFile = None,
    id_column: Id = None,
    entity: Entity = None,
    weight: Weight = None,
    time: Time = None,
    dates: DatesOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose a threshold that will hold on new rows, beside the one that only just works on these."""
    from shadowserve.eval.evaluation import write_sweeps
    from shadowserve.eval.thresholds import Objective, choose_threshold, parse_costs

    targets = {"precision": precision, "recall": recall, "fpr": fpr, "rate": rate}
    objectives = [Objective(kind, value) for kind, value in targets.items() if value is not None]
    objectives += [Objective(kind) for kind, wanted in (("volume", volume), ("f1", f1)) if wanted]
    objectives += [] if costs is None else [Objective("costs", costs=parse_costs(costs))]
    if len(objectives) != 1:
        raise DataError("Give exactly one of --precision, --recall, --fpr, --rate, --volume, --f1 and --costs.")
    given: dict[str, object] = {
        "label": label,
        "scores": scores,
        "positive": positive,
        "thresholds": thresholds,
        "labels": labels,
    }
    given |= {"id": id_column, "entity": entity, "weight": weight, "time": time, "dates": dates}
    source = _table(target, given, {"since": since}, (), objectives[0].amounts)
    if source is None:
        from shadowserve.workflows import endpoint_rows

        only = [] if model is None else [model]
        source = endpoint_rows(
            common.open_project(project), target, parse_since(since), not no_wait, objectives[0].amounts, only
        )
    elif model is not None and model not in (scores or ()):
        raise DataError(f'--model is "{model}", which is not one of the columns given with --score.')
    with common.progress("Choosing a threshold"), source as rows:
        chosen = next((one for one in rows.models if one.name == model), rows.models[-1])
        result = choose_threshold(rows, chosen, objectives[0])
        if sweep is not None:
            write_sweeps(rows, [chosen], sweep)
    if as_json:
        common.print_json(result)
    else:
        from shadowserve.report.evaluation import show_threshold

        show_threshold(result)
