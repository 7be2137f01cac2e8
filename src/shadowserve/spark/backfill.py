"""A backfill whose rows are scored and committed by the executors."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import duckdb
import pyarrow as pa

from shadowserve.errors import ProjectError
from shadowserve.project import Project
from shadowserve.services import fit
from shadowserve.services.shadow import backfill as local
from shadowserve.services.shadow.pool import ROW_COLUMNS, ScorerPool
from shadowserve.spark.cluster import ROW_KEY, Selection, SparkCluster
from shadowserve.store import mirror
from shadowserve.store.bucket import open_bucket
from shadowserve.store.sql import moment, quoted
from shadowserve.store.tables import PREDICTIONS, SCORES, Table


def _files(root: Path, *patterns: str) -> dict[Path, bytes]:
    return {path.relative_to(root): path.read_bytes() for one in patterns for path in root.glob(one) if path.is_file()}


@contextlib.contextmanager
def _copy(project: Mapping[Path, bytes], catalog: Mapping[Path, bytes]) -> Iterator[Project]:
    """As much of the project as a scoring process reads."""
    with tempfile.TemporaryDirectory(prefix="shadowserve-") as folder:
        copy = Project(Path(folder), own_data=Path(folder, "data"))
        for root, files in ((copy.root, project), (copy.data, catalog)):
            for name, content in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)
        yield copy


def backfill(cluster: SparkCluster, project: Project, endpoint: str, model: str, since: int | None) -> tuple[int, int]:
    """Returns how many rows were scored, and on how many of them the model failed."""
    if model in project.service(endpoint).remotes():
        raise ProjectError(f"{model} is served elsewhere, and many executors would not keep to its rate.")
    with local.claimed(project, endpoint, model) as (store, claim):
        store.catalog.add_model(fit.model_record(fit.load_bundle(project, model)))
        store.refresh()
        selection = Selection(endpoint)
        selection.add("scores", store.scores, f"{ROW_KEY}, model", f"model = {quoted(model)}")
        recent = "true" if since is None else f"time >= {moment(since)}"
        selection.add("predictions", store.predictions, ", ".join(ROW_COLUMNS), recent)
        store.exchange(at_once=True)
        shares = mirror.shares_by_model(store.catalog.releases()).get(model, {})
        marks = mirror.scored_marks(store, model)
        own = _files(project.root, f"models/{model.replace(':', '/')}/*", f"services/{endpoint}.y*ml")
        sent = cluster.context.broadcast((own, _files(store.data, "catalog/*/*.json")))
        data = store.data
        address = store.bucket.address if store.bucket else None

        def work(index: int, connection: duckdb.DuckDBPyConnection) -> Iterator[tuple[int, int]]:
            with _copy(*sent.value) as copy, contextlib.closing(ScorerPool(copy)) as pool:
                parts = (
                    local.score_all(pool, model, rows, lambda _: None)
                    for rows in local.unscored(connection, model, shares, marks)
                )
                scores = pa.concat_tables([SCORES.empty_table(), *parts])
                if len(scores):
                    place, bucket = (data, None) if address is None else (copy.data, open_bucket(address))
                    predictions = Table(place, "predictions", PREDICTIONS, bucket)
                    claim.append(Table(place, "scores", SCORES, bucket), predictions, scores, index, 0)
            yield len(scores), local.failures(scores)

        counts = cluster.selected(selection, ROW_KEY).flat_map(work).collect()
        sent.destroy()
    return sum(scored for scored, _ in counts), sum(failed for _, failed in counts)
