"""An endpoint's log as columns of numbers, and some of its rows with the fields that were sent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.eval.evaluation import with_thresholds
from shadowserve.eval.log_views import LogOptions
from shadowserve.eval.logs import log_rows
from shadowserve.eval.rows import Batch, Judged, Numbers, Rows, joined, present, select, weights_of
from shadowserve.eval.tasks import task_of
from shadowserve.jsontext import Row, decode_features
from shadowserve.models.inputs import Input
from shadowserve.models.served import AsServed, inputs_of
from shadowserve.project import Project
from shadowserve.store.queries import Results, endpoint_views, rows_at_once
from shadowserve.store.tables import Store

_MOST_BYTES = 256 << 20  # of requests and embeddings, in one sample
_JSON_TO_OBJECTS = 4  # how much larger a request is once decoded


@dataclass(frozen=True)
class Cases:
    """Some rows, in the order of `columns`."""

    columns: Batch
    ids: list[str]
    fields: list[Row]
    embeddings: NDArray[np.float32] | None  # if every row has the champion's

    def __len__(self) -> int:
        return len(self.ids)


class Logbook:
    """The column `key` is a hash of the row's id, so the rows with the lowest keys are a fair and steady sample."""

    def __init__(self, project: Project, store: Store, rows: Rows) -> None:
        self.project, self.store, self.rows = project, store, rows
        self.models, self.task = rows.models, task_of(rows)

    @cached_property
    def inputs(self) -> list[Input]:
        return inputs_of(self.project, self.models[0].name, (model.name for model in self.models[1:]))

    def lowest(self, count: int, keep: Any = None) -> Batch:
        """Up to so many rows, by their keys, among those for which a function of a batch is true."""
        kept: Batch = {name: np.zeros(0) for name in ("key", "label", *(model.column for model in self.models))}
        for batch in self.rows.batches:
            batch = batch if keep is None else select(batch, keep(batch))
            kept = joined([kept, batch]) if len(kept["key"]) else batch
            kept = select(kept, np.argsort(kept["key"])[:count])
        return kept

    def errors(self, columns: Batch, model: Judged) -> Numbers:
        """1 for a wrong decision, or a regression's absolute error; NaN without a label or a score."""
        scores, labels = columns[model.column], columns["label"]
        decisions = self.task.decide(model, scores)
        return (
            np.abs(scores - labels)
            if decisions is None
            else np.where(present(scores + labels), decisions != labels, np.nan)
        )

    def cases(self, columns: Batch, whole: bool = False) -> Cases:
        """The first of some rows: as many as memory allows, or else the `whole` of them."""
        champion = Results(self.models[0].name, "shadow")
        served = AsServed(self.inputs)
        keys = columns["key"]
        with endpoint_views(self.store, self.rows.name) as connection:
            record = self.store.catalog.model(self.models[0].name)
            embeds = record is not None and record.embeds
            at_once = rows_at_once(connection, 1 << 30)
            if not whole:
                query = "SELECT max(len(embedding)) FROM (SELECT embedding FROM predictions LIMIT 200)"
                width = (connection.execute(query).fetchall()[0][0] or 1024) if embeds else 0
                keys = keys[: int(_MOST_BYTES / (_JSON_TO_OBJECTS * (64 << 20) / at_once + 4 * width))]
            connection.register("wanted", pa.table({"key": keys.astype(np.uint64), "place": np.arange(len(keys))}))
            embedding, shadow = (champion.column("embedding"), champion.join) if embeds else ("NULL", "")
            query = f"""SELECT place, id, features, {embedding}, answers.received, answers.sequence
                        FROM predictions answers JOIN wanted ON hash(id) = key {shadow}"""
            found: dict[int, list[Any]] = {}
            for batch in connection.sql(query).to_arrow_reader(min(at_once, 10_000)):
                places, ids, texts = (column.to_pylist() for column in batch.columns[:3])
                order = zip(batch[4].cast(pa.int64()).to_pylist(), batch[5].to_pylist(), strict=True)
                vectors = batch[3].to_numpy(zero_copy_only=False) if embeds else [None] * len(batch)
                for place, *case in zip(
                    places, order, ids, served.rows(map(decode_features, texts)), vectors, strict=True
                ):
                    if place not in found or case[0] < found[place][0]:  # the first answer to an id
                        found[place] = case
        places = sorted(found)
        ids, fields, vectors = ([found[place][part] for place in places] for part in (1, 2, 3))
        embeddings = np.stack(vectors) if embeds and places and all(one is not None for one in vectors) else None
        return Cases(select(columns, np.array(places, np.intp)), ids, fields, embeddings)


@contextmanager
def logbook(
    project: Project, store: Store, options: LogOptions, only: Sequence[str] | None = None
) -> Iterator[Logbook]:
    with log_rows(store, replace(options, with_keys=True), only=only) as rows:
        yield Logbook(project, store, with_thresholds(rows))


def row_weights(columns: Batch, *models: str) -> Numbers:
    """As `weights_of`, with 1 for each row where none was sampled."""
    weights = weights_of(columns, models)
    return np.ones(len(columns["label"])) if weights is None else weights


def halves(columns: Batch) -> NDArray[np.bool_]:
    """True for the rows on which things are found, and false for those on which they are confirmed."""
    return np.asarray(columns.get("entity", columns["key"]).astype(np.uint64) & np.uint64(16) == 0)
