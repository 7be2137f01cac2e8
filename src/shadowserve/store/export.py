"""An endpoint's log as one table: a line per answered row, with its label, every model's score and its fields."""

import pickle
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.files.writing import write_table
from shadowserve.jsontext import Row, decode_features
from shadowserve.store.catalog import EndpointRecord, ModelRecord
from shadowserve.store.field_types import OTHER_FIELDS, Fields, Sent
from shadowserve.store.queries import Results, endpoint_views, rows_at_once
from shadowserve.store.sql import spill_folder
from shadowserve.store.tables import Store

_BATCH_ROWS = 20_000
_BATCH_BYTES = 96 << 20  # of requests
_PREFIXES = ("feature:", "score:", "error:", "prediction:", "embedding:")


def _logged_models(connection: duckdb.DuckDBPyConnection) -> list[str]:
    """Those that answered, then those that only shadowed."""
    query = """SELECT model
               FROM (SELECT DISTINCT model, 0 AS kind FROM predictions UNION SELECT DISTINCT model, 1 FROM scores)
               GROUP BY model ORDER BY min(kind), model"""
    return [name for (name,) in connection.execute(query).fetchall()]


def label_column(endpoint: EndpointRecord, label: str) -> str:
    return f"CAST({label} AS DOUBLE)" if endpoint.task == "regression" else label


def _model_columns(endpoint: EndpointRecord, results: Results, record: ModelRecord | None) -> dict[str, str]:
    names = ["score"]
    gives_only_labels = endpoint.task == "binary" and record is not None and record.score == "none"
    if endpoint.task == "multiclass" or endpoint.has_candidates or gives_only_labels:
        names.append("prediction")
    if record is not None and record.embeds:
        names.append("embedding")
    columns = {f"{name}:{results.model}": results.column(name) for name in names}
    return columns | {f"error:{results.model}": f"{results.alias}.error"}


def export(
    store: Store, endpoint: EndpointRecord, path: Path, since: int | None, advance: Callable[[int], None]
) -> int:
    """Returns the number of rows written."""
    columns = {
        "id": "answers.id",
        "time": "answers.time",
        "model": "answers.model",
        "prediction": "answers.score" if endpoint.task == "regression" else "answers.prediction",
        "label": label_column(endpoint, "labels.label"),
    }
    source = "predictions answers LEFT JOIN labels ON answers.id = labels.id"
    with endpoint_views(store, endpoint.name, since) as connection:
        for index, model in enumerate(_logged_models(connection)):
            results = Results(model, f"shadow{index}")
            columns |= _model_columns(endpoint, results, store.catalog.model(model))
            source += results.join
        columns |= {"release": "answers.release", "assigned": "answers.assigned"}
        source += " ORDER BY answers.received, answers.source, answers.sequence"
        return write_with_fields(connection, columns, source, path, advance, inputs=logged_inputs(store, endpoint))


def logged_inputs(store: Store, endpoint: EndpointRecord) -> set[str]:
    """The inputs of every model that the endpoint has had."""
    return {field for release in store.catalog.releases_of(endpoint.name).values() for field in release.fields}


def _within_size(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A batch is sized by the log's first requests, and later ones may be far larger. They are its last column."""
    for batch in batches:
        sizes = np.cumsum(pc.binary_length(batch.columns[-1]))
        starts = np.flatnonzero(np.diff(sizes // _BATCH_BYTES, prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(batch)]):
            yield batch[start:end]


def write_with_fields(
    connection: duckdb.DuckDBPyConnection,
    columns: Mapping[str, str],
    source: str,
    path: Path,
    advance: Callable[[int], None],
    rewrite: Callable[[Iterable[Row]], Iterable[Row]] | None = None,
    inputs: Collection[str] = (),
) -> int:
    """Write some columns of SQL, and then the fields of the rows named `answers` in `source`.

    The fields in `inputs` have a column each, however rare they are.
    """
    count, folder = rows_at_once(connection, _BATCH_ROWS), spill_folder(connection)
    reader = connection.sql(f"SELECT {', '.join(columns.values())}, answers.features FROM {source}").to_arrow_reader(
        count
    )
    types = dict(zip(columns, reader.schema.types, strict=False))
    fields = Fields(inputs)
    # A field's type is known only once every row has been seen, so the rows wait on the disk.
    with tempfile.TemporaryFile(dir=folder) as waiting:
        batches = 0
        for batch in _within_size(reader):
            documents = batch.columns[-1].to_pylist()
            if rewrite is not None:
                documents = list(map(msgspec.json.encode, rewrite(map(decode_features, documents))))
            pickle.dump((batch.columns[:-1], fields.read(documents)), waiting)
            batches += 1

        def stored() -> Iterator[tuple[list[pa.Array], Sent]]:
            waiting.seek(0)
            for _ in range(batches):
                yield pickle.load(waiting)

        fields.settle(sent for _, sent in stored())
        others = {OTHER_FIELDS: pa.string()} if fields.has_others else {}
        # A field that looks like one of our own columns is set apart too.
        taken = {"", *others, *(name.casefold() for name in columns)}
        for name, kind in fields.types.items():
            collides = name.casefold() in taken or name.casefold().startswith(_PREFIXES)
            types[f"feature:{name}" if collides else name] = kind
        schema = pa.schema(types | others)

        def typed() -> Iterator[pa.RecordBatch]:
            for own, sent in stored():
                start = 0
                for part in fields.parts(sent):
                    rows = len(part.documents)
                    yield pa.record_batch(
                        [*(one.slice(start, rows) for one in own), *fields.columns(part)], schema=schema
                    )
                    advance(rows)
                    start += rows

        return write_table(path, schema, typed())
