"""evaluate and threshold, on an endpoint's log or on any table of scores."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from shadowserve.cli import common
from shadowserve.cli.common import (
    DatesOption,
    EncodingOption,
    EngineOption,
    JsonOption,
    MasterOption,
    NoWaitOption,
    ProjectOption,
    SinceOption,
)

if TYPE_CHECKING:
    from shadowserve.api import Target

app = typer.Typer()

TargetArgument = Annotated[str, Argument(help="An endpoint, or a table: CSV, TSV, Parquet, JSON, JSON Lines or xlsx.")]
Label = Annotated[list[str] | None, Option(metavar="COLUMN", help="Table: the labels, or a text's references.")]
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


def _target(
    name: str, project: Path | None, since: str | None, no_wait: bool, spark: str | None, **table: object
) -> Target:
    from shadowserve.api import Target

    return Target(name, common.project_folder(project), since, not no_wait, spark, table)


@app.command()
def evaluate(
    target: TargetArgument,
    since: SinceOption = None,
    by: Annotated[
        list[str] | None, Option(help="Segments: region, region+channel, age:30,50, age:q4 or time:week.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Exit 0 if a challenger gets promote, else 3 if one gets wait, else 1.")
    ] = False,
    html: Annotated[Path | None, Option(help="Write the report as one page, to an .html file.")] = None,
    examples: Annotated[bool, Option("--examples", help="Put example rows into the page.")] = False,
    sweep: Sweep = None,
    gate: Annotated[Path | None, Option(help="Read the gate and segments from this file.")] = None,
    no_wait: NoWaitOption = False,
    label: Label = None,
    scores: Scores = None,
    positive: Positive = None,
    thresholds: Thresholds = None,
    task: Annotated[
        Literal["binary", "multiclass", "regression", "ranking", "matching", "detection", "text", "judged"] | None,
        Option(help="Table: by default, binary."),
    ] = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help="Ranking, matching: whose candidate a row is.")] = None,
    top: Annotated[int | None, Option(min=1, help="Ranking: k; by default, 10.")] = None,
    iou: Annotated[float | None, Option(help="Detection: the overlap that makes a match; by default, 0.5.")] = None,
    metric: Annotated[list[str] | None, Option(help="Text: only these, with the first as the gate's.")] = None,
    bertscore: Annotated[str | None, Option(metavar="MODEL[@LAYER]", help="Text: the encoder for BERTScore.")] = None,
    judge: Annotated[str | None, Option(metavar="MODEL", help="Judged: the bundle that labels the outputs.")] = None,
    good: Annotated[str | None, Option(metavar="CLASS", help="Judged: the class that an output should get.")] = None,
    labels: LabelFile = None,
    id_column: Id = None,
    entity: Entity = None,
    weight: Weight = None,
    time: Time = None,
    dates: DatesOption = None,
    encoding: EncodingOption = None,
    engine: EngineOption = "local",
    master: MasterOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the models, with intervals, and say whether to promote a challenger."""
    source = _target(
        target,
        project,
        since,
        no_wait,
        common.spark(engine, master),
        label=label,
        scores=scores,
        positive=positive,
        thresholds=thresholds,
        labels=labels,
        id=id_column,
        entity=entity,
        weight=weight,
        time=time,
        dates=dates,
        encoding=encoding,
        task=task,
        group=group,
        top=top,
        iou=iou,
        metrics=metric,
        bertscore=bertscore,
        good=good,
        judge=None if judge is None else common.model_path(judge, project),
    )
    with common.progress("Evaluating"):
        report = source.evaluate(by or (), gate, sweep, html, examples).report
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
    target: TargetArgument,
    model: Annotated[str | None, Option(help="By default, an endpoint's champion or a table's last score.")] = None,
    precision: Annotated[float | None, common.share("At least this precision.")] = None,
    recall: Annotated[float | None, common.share("At least this recall.")] = None,
    fpr: Annotated[float | None, common.share("At most this false-positive rate.")] = None,
    rate: Annotated[float | None, common.share("At most this share of rows flagged.")] = None,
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
    encoding: EncodingOption = None,
    engine: EngineOption = "local",
    master: MasterOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose a threshold that will hold on new rows, beside the one that only just works on these."""
    source = _target(
        target,
        project,
        since,
        no_wait,
        common.spark(engine, master),
        label=label,
        scores=scores,
        positive=positive,
        thresholds=thresholds,
        labels=labels,
        id=id_column,
        entity=entity,
        weight=weight,
        time=time,
        dates=dates,
        encoding=encoding,
    )
    from shadowserve.eval.objectives import objective_from

    targets = {"precision": precision, "recall": recall, "fpr": fpr, "rate": rate}
    objective = objective_from(targets | {"volume": volume, "f1": f1, "costs": costs})
    with common.progress("Choosing a threshold"):
        result = source.threshold(objective, model, sweep)
    if as_json:
        common.print_json(result)
    else:
        from shadowserve.report.evaluation import show_threshold

        show_threshold(result)
