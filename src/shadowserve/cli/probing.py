"""sample, estimate, failures, diversity, check and advise."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from shadowserve.cli import common
from shadowserve.cli.common import EndpointArgument, JsonOption, ProjectOption, SinceOption
from shadowserve.errors import DataError, ProjectError
from shadowserve.times import parse_since

if TYPE_CHECKING:
    from shadowserve.insight.cases import Logbook

app = typer.Typer()

ModelOption = Annotated[list[str] | None, Option("--model", help="Only this one, beside the champion.")]


def _logbook(
    project: Path | None, endpoint: str, since: str | None, only: list[str] | None = None
) -> AbstractContextManager[Logbook]:
    from shadowserve.workflows import endpoint_logbook

    return endpoint_logbook(common.open_project(project), endpoint, parse_since(since), only)


@app.command()
def sample(
    endpoint: EndpointArgument,
    budget: Annotated[int, Option(min=2, max=100_000, help="How many rows.")],
    output: Annotated[Path, Option("--output", "-o", help="A new .csv, .xlsx or .parquet file.")] = Path("sheet.csv"),
    strategy: Annotated[
        Literal["compare", "uncertain", "diverse"],
        Option(help="compare is for a verdict. The other two are for retraining, and never sway one."),
    ] = "compare",
    seed: Annotated[int | None, Option(min=0, help="To draw the same rows again.")] = None,
    model: ModelOption = None,
    since: SinceOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a sheet of the rows that are most worth labelling."""
    from shadowserve.insight.sampling import sample as draw

    with common.progress("Choosing rows"), _logbook(project, endpoint, since, model) as book:
        drawn = draw(book, budget, strategy, output, seed)
    if as_json:
        common.print_json(drawn)
        return
    among = "" if drawn.disagreements is None else f", on {drawn.disagreements:,} of which the models disagree"
    print(f"Wrote {drawn.rows:,} rows to {output}, out of {drawn.unlabelled:,} without a label{among}.")
    if drawn.repeated:
        print(f"{drawn.repeated:,} of them are on an earlier sheet too. Import a sheet first to keep its rows out.")
    print(f"Fill in the column label, from the top, and then run: shadowserve labels {endpoint} {output}")


@app.command()
def estimate(
    endpoint: EndpointArgument,
    model: ModelOption = None,
    since: SinceOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate how the models do on the rows that have no label yet, by CBPE and AutoEval."""
    from shadowserve.insight.estimates import estimates
    from shadowserve.report import insights

    with common.progress("Estimating"), _logbook(project, endpoint, None, model) as book:
        found = estimates(book, parse_since(since), with_heavy=True)
    common.print_json(found) if as_json else insights.show(insights.estimate_section(found))


@app.command()
def failures(
    endpoint: EndpointArgument,
    model: ModelOption = None,
    since: SinceOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the slices where a model does worse, and clusters of like errors."""
    from shadowserve.insight.failures import failures as find
    from shadowserve.report import insights

    with common.progress("Looking for failures"), _logbook(project, endpoint, since, model) as book:
        found = find(book)
    common.print_json(found) if as_json else insights.show(*insights.failure_sections(found))


@app.command()
def diversity(
    endpoint: EndpointArgument,
    ids: Annotated[
        Path | None, Option(help="A table whose column id names the set; by default, the labelled rows.")
    ] = None,
    encoding: common.EncodingOption = None,
    since: SinceOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure how varied a test set is, beside random sets of its size."""
    from shadowserve.insight.diversity import diversity as measure
    from shadowserve.report import insights

    with common.progress("Measuring"), _logbook(project, endpoint, since, []) as book:
        found = measure(book, ids, encoding)
    common.print_json(found) if as_json else insights.show(insights.diversity_section(found))


@app.command()
def check(
    endpoint: EndpointArgument,
    model: ModelOption = None,
    since: SinceOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the behavioural checks of eval/<endpoint>.yaml. Exits with 1 if one fails, else 3 if one cannot run."""
    from shadowserve.insight.checks import run_checks
    from shadowserve.report import insights

    opened = common.open_project(project)
    opened.service_file(endpoint)
    if not (checks := opened.evaluation(endpoint).checks):
        raise ProjectError(
            f"eval/{endpoint}.yaml declares no checks. Add some, such as: "
            "checks: [{name: more debt, add: {debt: 100}, score: rises}]"
        )
    with common.progress("Checking"), _logbook(project, endpoint, since, model) as book:
        outcomes = run_checks(book, checks)
    common.print_json({"checks": outcomes}) if as_json else insights.show(insights.check_section(outcomes))
    kinds = {one.outcome for one in outcomes}
    raise typer.Exit(1 if "fails" in kinds else 3 if "open" in kinds else 0)


@app.command()
def advise(
    endpoint: Annotated[str | None, Argument(help="Whose log gives the live error.")] = None,
    human: Annotated[list[float] | None, common.share("People's error. Of several, the best counts.")] = None,
    training: Annotated[float | None, common.share("The model's error on its training data.")] = None,
    live: Annotated[float | None, common.share("Its live error, if not the log's.")] = None,
    model: Annotated[str | None, Option(help="By default, the champion.")] = None,
    since: SinceOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether avoidable bias or variance is the larger part of a model's error."""
    from shadowserve.eval.results import Figure
    from shadowserve.insight import advice
    from shadowserve.report import insights

    people, trained = human or [], training
    figure = None if live is None else Figure(live, None, None)
    if endpoint is not None:
        from shadowserve.workflows import evaluate_endpoint

        opened = common.open_project(project)
        model = model or opened.service(endpoint).champion.model
        known = opened.evaluation(endpoint).errors
        people = people or list(known.human)
        trained = known.training.get(model) if trained is None else trained
        report = evaluate_endpoint(opened, endpoint, parse_since(since)).report
        if model not in report.overall.models:
            raise DataError(f'{model} has scored no row of "{endpoint}".')
        if report.classes and max([*people, trained or 0]) > 1:
            raise DataError("A classifier's error is a share, written like 0.08 or 8%.")
        figure = figure or advice.live_error(report, model)
    if not people or trained is None or figure is None:
        raise DataError("Give --human and --training, and either an endpoint or --live.")
    if figure.value is None:
        raise DataError(f"The live error of {model} is unknown: {figure.reason}.")
    found = advice.advise(people, trained, figure, model)
    common.print_json(found) if as_json else insights.show(insights.advice_section([found]))
