"""An endpoint's log as one table: a line per answered row, with its label, every model's score and its fields."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import duckdb
import msgspec
import pyarrow as pa

from shadowserve.files.writing import write_table
from shadowserve.jsontext import Row, decode_features
from shadowserve.store.catalog import EndpointRecord, ModelRecord
from shadowserve.store.field_types import Fields
from shadowserve.store.queries import Results, endpoint_views, rows_at_once
from shadowserve.store.sql import spill_folder
from shadowserve.store.tables import Store

_BATCH_ROWS = 20_000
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
        return write_with_fields(connection, columns, source, path, advance)


def write_with_fields(
    connection: duckdb.DuckDBPyConnection,
    columns: Mapping[str, str],
    source: str,
    path: Path,
    advance: Callable[[int], None],
    rewrite: Callable[[Iterable[Row]], Iterable[Row]] | None = None,
) -> int:
    """Write some columns of SQL, and then a column for each field of the rows named `answers` in `source`."""
    count, folder = rows_at_once(connection, _BATCH_ROWS), spill_folder(connection)
    reader = connection.sql(f"SELECT {', '.join(columns.values())}, answers.features FROM {source}").to_arrow_reader(
        count
    )
    types = dict(zip(columns, reader.schema.types, strict=False))
    fields = Fields()
    # A field's type is known only once every row has been seen, so the rows wait on the disk.
    with tempfile.TemporaryFile(dir=folder) as waiting:
        batches = 0
        for batch in reader:
            documents = batch.columns[-1].to_pylist()
            if rewrite is not None:
                documents = list(map(msgspec.json.encode, rewrite(map(decode_features, documents))))
            pickle.dump((batch.columns[:-1], fields.read(documents)), waiting)
            batches += 1
        # A field that looks like one of our own columns is set apart too.
        taken = {"", *(name.casefold() for name in columns)}
        for name, kind in fields.types().items():
            collides = name.casefold() in taken or name.casefold().startswith(_PREFIXES)
            types[f"feature:{name}" if collides else name] = kind
        schema = pa.schema(types)

        def typed() -> Iterator[pa.RecordBatch]:
            waiting.seek(0)
            for _ in range(batches):
                own, sent = pickle.load(waiting)
                yield pa.record_batch([*own, *fields.columns(sent)], schema=schema)
                advance(len(own[0]))

        return write_table(path, schema, typed())
