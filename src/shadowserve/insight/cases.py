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
from shadowserve.store.queries import Results, endpoint_views, request_bytes, rows_at_once
from shadowserve.store.tables import Store

_MOST_BYTES = 256 << 20  # of requests and embeddings, in one sample
_LEEWAY = 1.5  # a sample that turns out this many times too large is read again, with fewer rows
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


@dataclass(frozen=True, slots=True)
class _Case:
    order: tuple[int, int]
    id: str
    fields: Row
    embedding: NDArray[np.float32] | None


class Logbook:
    """The column `key` is a hash of the row's id, so the rows with the lowest keys are a fair and steady sample."""

    def __init__(self, project: Project, store: Store, rows: Rows) -> None:
        self.project, self.store, self.rows = project, store, rows
        self.models, self.task = rows.models, task_of(rows)
        self._read: dict[int, _Case] = {}  # by key; a report's samples mostly have the same rows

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
        keys = (columns["key"] if whole else columns["key"][: self._most_cases]).tolist()
        unread = [key for key in keys if key not in self._read]
        if unread and not self._read_cases(unread, is_bounded=not whole and len(keys) > 1):
            self._most_cases = min(self._most_cases, len(keys) // 2)
            return self.cases(columns)
        places = [place for place, key in enumerate(keys) if key in self._read]
        found = [self._read[keys[place]] for place in places]
        vectors = [case.embedding for case in found if case.embedding is not None]
        return Cases(
            select(columns, np.array(places, np.intp)),
            [case.id for case in found],
            [case.fields for case in found],
            np.stack(vectors) if 0 < len(vectors) == len(found) else None,
        )

    @cached_property
    def _embeds(self) -> bool:
        record = self.store.catalog.model(self.models[0].name)
        return record is not None and record.embeds

    @cached_property
    def _most_cases(self) -> int:
        with endpoint_views(self.store, self.rows.name) as connection:
            query = "SELECT max(len(embedding)) FROM (SELECT embedding FROM predictions LIMIT 200)"
            width = (connection.execute(query).fetchall()[0][0] or 1024) if self._embeds else 0
            return int(_MOST_BYTES / (_JSON_TO_OBJECTS * request_bytes(connection) + 4 * width))

    def _read_cases(self, keys: list[int], is_bounded: bool) -> bool:
        """False if they are too large to keep. `_most_cases` goes by the log's first requests, which may mislead."""
        found: dict[int, _Case] = {}
        sizes: dict[int, int] = {}
        champion, served = Results(self.models[0].name, "shadow"), AsServed(self.inputs)
        embedding, shadow = (champion.column("embedding"), champion.join) if self._embeds else ("NULL", "")
        query = f"""SELECT key, epoch_us(answers.received), answers.sequence, id, features, {embedding}
                    FROM predictions answers JOIN wanted ON hash(id) = key {shadow}"""
        with endpoint_views(self.store, self.rows.name) as connection:
            connection.register("wanted", pa.table({"key": np.array(keys, np.uint64)}))
            count = rows_at_once(connection, 10_000)
            for batch in connection.sql(query).to_arrow_reader(count):
                own_keys, received, sequences, ids, texts = (column.to_pylist() for column in batch.columns[:5])
                sizes.update(zip(own_keys, map(len, texts), strict=True))
                if is_bounded and _JSON_TO_OBJECTS * sum(sizes.values()) > _LEEWAY * _MOST_BYTES:
                    self._most_cases = max(_MOST_BYTES * len(sizes) // (_JSON_TO_OBJECTS * sum(sizes.values())), 1)
                    return False
                vectors = batch[5].to_numpy(zero_copy_only=False) if self._embeds else [None] * len(batch)
                orders, fields = zip(received, sequences, strict=True), served.rows(map(decode_features, texts))
                for key, case in zip(own_keys, map(_Case, orders, ids, fields, vectors, strict=True), strict=True):
                    if key not in found or case.order < found[key].order:  # the first answer to an id
                        found[key] = case
        self._read |= found
        return True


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
