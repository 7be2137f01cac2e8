"""pack, inspect, predict and judge."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from shadowserve.cli.common import (
    EncodingOption,
    JsonOption,
    ProjectOption,
    model_path,
    names,
    open_project,
    print_json,
    progress,
)
from shadowserve.cli.starting import prepare_kernel
from shadowserve.errors import DataError

if TYPE_CHECKING:
    from shadowserve.models.model import Model

app = typer.Typer()

ModelArgument = Annotated[str, Argument(help="name:version, a bundle's folder, or a bare model file.")]
InputsOption = Annotated[str | None, Option(metavar="A,B,C", help="The columns, in order, if the file names none.")]
DeviceOption = Annotated[str, Option(help="Where an ONNX model runs: auto, cpu, cuda or cuda:N.")]


def _load(model: str, project: Path | None, inputs: str | None, device: str) -> Model:
    prepare_kernel()
    from shadowserve.models.bundle import load

    return load(model_path(model, project), names(inputs), device)


@app.command()
def pack(
    model: Annotated[Path, Argument(help="A PMML, XGBoost (JSON or UBJSON) or ONNX file.")],
    name: Annotated[str, Option(help="The model's name. Versions count from 1.")],
    positive: Annotated[str | None, Option(help="The class that a binary model's score is for.")] = None,
    golden: Annotated[Path | None, Option(help="Raw rows with the scores that training gave them.")] = None,
    tolerance: Annotated[float, Option(help="How far a golden score may differ, absolutely and relatively.")] = 1e-6,
    sample: Annotated[
        Path | None, Option(help="Raw training rows: they show gaps, and are the reference for drift.")
    ] = None,
    stats: Annotated[Path | None, Option(help="A table of statistics, with a row per field.")] = None,
    fill: Annotated[str | None, Option(help="With --stats: mean, median, min, max, zero or a number.")] = None,
    scale: Annotated[Literal["minmax", "standard", "robust"] | None, Option(help="With --stats.")] = None,
    only: Annotated[str | None, Option(metavar="A,B", help="Fill and scale only these inputs.")] = None,
    preprocess: Annotated[
        Path | None,
        Option(help="A YAML file of steps; or a tokenizer.json, a preprocessor_config.json or their folder."),
    ] = None,
    inputs: InputsOption = None,
    optional: Annotated[list[str] | None, Option(metavar="A,B", help="Inputs that may be missing.")] = None,
    classes: Annotated[str | None, Option(metavar="A,B", help="Names for the model's classes, in its order.")] = None,
    score_direction: Annotated[
        Literal["higher", "lower"] | None, Option(help="Where a points model's positive class lies.")
    ] = None,
    logits: Annotated[
        bool, Option("--logits", help="The model gives log odds, to be turned into probabilities.")
    ] = False,
    embedding: Annotated[str | None, Option(metavar="OUTPUT", help="ONNX: an output to log with each row.")] = None,
    max_tokens: Annotated[
        int | None, Option(help="Where training cut texts off, if not at the tokenizer's limit.")
    ] = None,
    precision: Annotated[
        Literal["fp32", "tf32", "fp16"], Option(help="ONNX: allow coarser, quicker arithmetic.")
    ] = "fp32",
    device: DeviceOption = "auto",
    trained_until: Annotated[str | None, Option(help="The end of the training data; by default, now.")] = None,
    encoding: EncodingOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a model with its preprocessing as a bundle, and prove it on golden rows."""
    from shadowserve.models import packing
    from shadowserve.report.bundles import model_document

    root = open_project(project).root
    packed = packing.pack(
        model,
        name=name,
        positive=positive,
        sample=sample,
        golden=golden,
        preprocess=preprocess,
        stats=stats,
        scale=scale,
        fill=fill,
        only=names(only),
        inputs=names(inputs),
        optional=[one for given in optional or () for one in names(given) or ()],
        classes=names(classes),
        score_direction=score_direction,
        logits=logits,
        embedding=embedding,
        max_tokens=max_tokens,
        precision=precision,
        device=device,
        tolerance=tolerance,
        trained_until=trained_until,
        encoding=encoding,
        project=root,
        announce=(lambda _: None) if as_json else print,
    )
    if as_json:
        print_json(model_document(packed))
    elif not (root / "services").is_dir():
        print(f"{root.resolve()} is not a project yet. To serve the model from there: shadowserve init --empty")


@app.command()
def inspect(
    model: ModelArgument,
    inputs: InputsOption = None,
    device: DeviceOption = "auto",
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a model's inputs, classes, preprocessing, engine, device and feature importance."""
    from shadowserve.report.bundles import model_document, show_model

    loaded = _load(model, project, inputs, device)
    if as_json:
        print_json(model_document(loaded))
    else:
        show_model(loaded)


@app.command()
def predict(
    model: ModelArgument,
    rows: Annotated[Path, Argument(help="CSV, TSV, Parquet, JSON, JSON Lines or xlsx.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .parquet file; without it, CSV is printed.")
    ] = None,
    inputs: InputsOption = None,
    encoding: EncodingOption = None,
    device: DeviceOption = "auto",
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a file, and write a line per row: the prediction, each class's probability, and any error."""
    from shadowserve.models.prediction_files import predict_file

    if as_json and output is None:
        raise DataError("With --json, name a file for the scores with --output.")
    loaded = _load(model, project, inputs, device)
    if loaded.is_heavy and not as_json:
        print(f"Device: {loaded.site.device}, {loaded.site.reason}.", file=sys.stderr)
    with progress("Scoring") as advance:
        scored = predict_file(loaded, rows, output, advance, encoding)
    if scored.empty_lines:
        outcome = "A bare model file scores them as missing values" if loaded.binder.bare else "They were skipped"
        print(f"Warning: {scored.empty_lines:,} lines have only empty cells. {outcome}.", file=sys.stderr)
    if as_json:
        print_json(
            {
                "model": loaded.name,
                "device": loaded.site.device,
                "rows": scored.rows,
                "failed": scored.failed,
                "unseen": scored.unseen,
                "output": str(output),
            }
        )
        return
    for name, count in scored.unseen.items():
        print(f"Warning: in {count:,} rows, {name!r} has a category that training did not see.", file=sys.stderr)
    if output is not None or scored.failed:
        failures = f"; {scored.failed:,} have no result, and the column error says why" if scored.failed else ""
        print(f"Scored {scored.rows:,} rows{failures}.", file=sys.stderr if output is None else sys.stdout)


@app.command()
def judge(
    model: ModelArgument,
    rows: Annotated[Path, Argument(help="A table of other models' outputs.")],
    output: Annotated[Path, Option("--output", "-o", help="A .csv or .parquet file.")],
    column: Annotated[str | None, Option(help="The outputs, if the judge's input has another name.")] = None,
    encoding: EncodingOption = None,
    device: DeviceOption = "auto",
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a model label a table. Its labels are marked as model-labelled."""
    from shadowserve.models.judging import label_file

    loaded = _load(model, project, None, device)
    with progress("Judging"):
        count, failed = label_file(loaded, rows, column, output, encoding)
    if as_json:
        print_json({"model": loaded.name, "rows": count, "failed": failed, "output": str(output)})
    else:
        print(f"{loaded.name} labelled {count - failed:,} of {count:,} rows, in {output}.")
