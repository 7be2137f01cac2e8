"""evaluate, threshold and backfill, for programs and for the command line."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from shadowserve.config.evaluation import Evaluation
from shadowserve.config.reading import read_settings
from shadowserve.errors import DataError, listing
from shadowserve.eval.evaluation import write_sweeps
from shadowserve.eval.job import Evaluated, evaluate_rows
from shadowserve.eval.objectives import Objective, objective_from
from shadowserve.eval.options import TableOptions
from shadowserve.eval.results import ThresholdResult
from shadowserve.eval.rows import Rows
from shadowserve.eval.tables import table_rows
from shadowserve.eval.tasks import TASKS, UNIT_TASKS
from shadowserve.eval.thresholds import choose_threshold
from shadowserve.extras import extra
from shadowserve.jsontext import encode_result
from shadowserve.project import Project
from shadowserve.times import parse_since

if TYPE_CHECKING:
    from shadowserve.spark.cluster import SparkCluster

Location = str | os.PathLike[str]
_FOR_TASKS: dict[str, tuple[str, ...]] = {
    "group": ("ranking", "matching"),
    "top": ("ranking",),
    "iou": ("detection",),
    "metrics": ("text",),
    "bertscore": ("text",),
    "judge": ("judged",),
    "good": ("judged",),
}


def _cluster(spark: Any) -> AbstractContextManager[SparkCluster | None]:
    if spark is None:
        return nullcontext()
    with extra("spark", "--engine spark"):
        from shadowserve.spark.cluster import open_cluster

    return open_cluster(spark)


@dataclass(frozen=True)
class Target:
    """An endpoint, or a table with the options that say how to read it."""

    name: str
    project: Location = "."
    since: str | None = None
    wait: bool = True
    spark: Any = None
    columns: dict[str, Any] = field(default_factory=dict)

    def table(self) -> TableOptions | None:
        given = {name: value for name, value in self.columns.items() if value is not None}
        is_table = Path(self.name).is_file() or any(Path(self.name).glob("*.parquet"))
        if "scores" not in given and not is_table:
            if given:
                option = next(iter(given)).replace("thresholds", "threshold")
                raise DataError(f"--{option} is for a table, and there is no file {self.name}.")
            return None
        if "scores" not in given:
            raise DataError(f"Name the columns of {self.name} with --label and --score.")
        if self.since is not None:
            raise DataError(f"--since is for an endpoint, and {self.name} is a table.")
        options = TableOptions(**given)
        if options.task not in (*TASKS, *UNIT_TASKS):
            raise DataError(f'There is no task "{options.task}". The tasks are: {listing([*TASKS, *UNIT_TASKS])}.')
        for name, tasks in _FOR_TASKS.items():
            if name in given and options.task not in tasks:
                raise DataError(f"--{name.removesuffix('s')} is for --task {' or '.join(tasks)}.")
        if self.spark is not None and options.task in UNIT_TASKS:
            raise DataError(f"--task {options.task} runs on one machine, and not on Spark.")
        return options

    def _table_rows(
        self, table: TableOptions, by: Sequence[str], amounts: Sequence[str], cluster: SparkCluster | None
    ) -> AbstractContextManager[Rows]:
        if table.task in TASKS:
            return table_rows(Path(self.name), table, by, amounts, cluster)
        from shadowserve.eval.unit_rows import unit_rows

        return unit_rows(Path(self.name), table, by)

    def evaluate(
        self, by: Sequence[str], gate: Location | None, sweep: Path | None, html: Path | None, examples: bool = False
    ) -> Evaluated:
        settings = None if gate is None else read_settings(Path(gate), Evaluation)
        table = self.table()
        if html is not None:
            from shadowserve.files.writing import check_output

            check_output(html, (".html", ".htm"))
        with _cluster(self.spark) as cluster:
            if table is None:
                from shadowserve.workflows import evaluate_endpoint

                project, since = Project(Path(self.project)), parse_since(self.since)
                evaluated = evaluate_endpoint(
                    project, self.name, since, by, self.wait, settings, sweep, bool(html), cluster
                )
            else:
                settings = settings or Evaluation()
                if settings.guarding_checks():
                    raise DataError("A guardrail on a behavioural check needs an endpoint, which has the models.")
                with self._table_rows(table, settings.all_segments(by), (), cluster) as rows:
                    evaluated = evaluate_rows(rows, settings, sweep, bool(html))
        if html is not None:
            from shadowserve.report.html import write_report
            from shadowserve.workflows import endpoint_insights

            found = None
            if table is None and self.spark is None:
                found = endpoint_insights(Project(Path(self.project)), evaluated, settings, examples)
            write_report(evaluated, html, found)
        return evaluated

    @contextmanager
    def _rows(self, amounts: Sequence[str], model: str | None) -> Iterator[Rows]:
        table = self.table()
        if table is not None and model is not None and model not in table.scores:
            raise DataError(f'--model is "{model}", which is not one of the columns given with --score.')
        source: AbstractContextManager[Rows]
        with _cluster(self.spark) as cluster:
            if table is None:
                from shadowserve.workflows import endpoint_rows

                project, since = Project(Path(self.project)), parse_since(self.since)
                source = endpoint_rows(project, self.name, since, self.wait, amounts, [model] if model else [], cluster)
            else:
                source = self._table_rows(table, (), amounts, cluster)
            with source as rows:
                yield rows

    def threshold(self, objective: Objective, model: str | None, sweep: Path | None) -> ThresholdResult:
        with self._rows(objective.amounts, model) as rows:
            chosen = next((one for one in rows.models if one.name == model), rows.models[-1])
            result = choose_threshold(rows, chosen, objective)
            if sweep is not None:
                write_sweeps(rows, [chosen], sweep)
        return result


def _plain(document: object) -> dict[str, Any]:
    return dict(msgspec.json.decode(encode_result(document)))


def evaluate(
    target: Location,
    *,
    project: Location = ".",
    since: str | None = None,
    by: Sequence[str] = (),
    gate: Location | None = None,
    html: Location | None = None,
    spark: Any = None,
    **columns: Any,
) -> dict[str, Any]:
    """What `shadowserve evaluate --json` prints, for an endpoint's name or a table's path.

    `spark` is a SparkSession or a master's URL. A table takes `label`, `scores`, and the command's other options,
    such as `encoding`.
    """
    source = Target(os.fspath(target), project, since, True, spark, columns)
    return _plain(source.evaluate(by, gate, None, None if html is None else Path(html)).report.document())


def threshold(
    target: Location,
    *,
    model: str | None = None,
    project: Location = ".",
    since: str | None = None,
    spark: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """What `shadowserve threshold --json` prints. Give one objective, such as `precision=0.9`."""
    objective = objective_from(options)
    columns = {name: value for name, value in options.items() if name != objective.kind}
    return _plain(Target(os.fspath(target), project, since, True, spark, columns).threshold(objective, model, None))


def backfill(
    endpoint: str,
    model: str,
    *,
    project: Location = ".",
    since: str | None = None,
    spark: Any = None,
    advance: Callable[[int], None] = lambda _: None,
) -> dict[str, Any]:
    """Score the logged rows that a model has not scored. Gives what `shadowserve backfill --json` prints."""
    opened, start = Project(Path(project)), parse_since(since)
    with _cluster(spark) as cluster:
        if cluster is None:
            from shadowserve.services.shadow.backfill import backfill as here

            scored, failed = here(opened, endpoint, model, start, advance)
        else:
            from shadowserve.spark.backfill import backfill as there

            scored, failed = there(cluster, opened, endpoint, model, start)
    return {"model": model, "rows": scored, "failed": failed}
