"""An endpoint's log as one table: a line per answered row, with its label, every model's score and its fields."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from shadowserve import times
from shadowserve.config.evaluation import LabelRules
from shadowserve.files.writing import write_table
from shadowserve.store.catalog import EndpointRecord
from shadowserve.store.field_types import Fields
from shadowserve.store.queries import endpoint_views, rows_at_once
from shadowserve.store.sql import moment, quoted
from shadowserve.store.tables import Store

_BATCH_ROWS = 20_000


def logged_models(connection: duckdb.DuckDBPyConnection) -> list[str]:
    """Those that answered, then those that only shadowed."""
    query = """SELECT model
               FROM (SELECT DISTINCT model, 0 AS kind FROM predictions UNION SELECT DISTINCT model, 1 FROM scores)
               GROUP BY model ORDER BY min(kind), model"""
    return [name for (name,) in connection.execute(query).fetchall()]


def _query(endpoint: EndpointRecord, models: Sequence[str], store: Store) -> tuple[str, list[str]]:
    regression = endpoint.task == "regression"
    columns = {
        "id": "p.id",
        "time": "p.time",
        "model": "p.model",
        "prediction": "p.score" if regression else "p.prediction",
    }
    columns["label"] = "CAST(l.label AS DOUBLE)" if regression else "l.label"
    joins = []
    for index, model in enumerate(models):
        shadow, record = f"s{index}", store.catalog.model(model)
        joins.append(
            f"LEFT JOIN (FROM scores WHERE model = {quoted(model)}) {shadow} ON (p.source, "
            f"p.sequence) = ({shadow}.source, {shadow}.sequence)"
        )
        parts = {"score": "score"}
        if (
            endpoint.task == "multiclass"
            or endpoint.has_candidates
            or (endpoint.task == "binary" and record is not None and record.score == "none")
        ):
            parts["prediction"] = "prediction"
        if record is not None and record.embeds:
            parts["embedding"] = "embedding"
        for title, column in parts.items():
            columns[f"{title}:{model}"] = (
                f"CASE WHEN p.model = {quoted(model)} THEN p.{column} ELSE {shadow}.{column} END"
            )
        columns[f"error:{model}"] = f"{shadow}.error"
    columns |= {"release": "p.release", "assigned": "p.assigned"}
    query = f"""SELECT {", ".join(columns.values())}, p.features FROM predictions p LEFT JOIN labels l ON p.id = l.id
                {" ".join(joins)} ORDER BY p.received, p.source, p.sequence"""
    return query, list(columns)


def _training_query(
    connection: duckdb.DuckDBPyConnection, endpoint: EndpointRecord, rules: LabelRules
) -> tuple[str, list[str]]:
    label = "CAST(l.label AS DOUBLE)" if endpoint.task == "regression" else "l.label"
    if rules.silence == "negative" and endpoint.task == "binary":
        label = f"coalesce({label}, {quoted(endpoint.classes[0])})"
    columns = {"id": "p.id", "time": "p.time", "label": label}
    if connection.execute("SELECT 1 FROM imports WHERE probability <> 1 LIMIT 1").fetchall():
        columns["weight"] = "coalesce(1 / l.probability, 1)"
    mature = f"p.time <= {moment(times.now() - rules.maturity)}" if rules.maturity else "true"
    query = f"""SELECT {", ".join(columns.values())}, p.features
                FROM (FROM predictions
                      QUALIFY row_number() OVER (PARTITION BY id ORDER BY received, source, sequence) = 1) p
                LEFT JOIN labels l ON p.id = l.id WHERE {label} IS NOT NULL AND {mature}
                ORDER BY p.time, p.received, p.source, p.sequence"""
    return query, list(columns)


@dataclass(frozen=True)
class Training:
    """Asks for the first answer to each id that has a mature label, with no model's results."""

    labels: LabelRules
    as_served: Callable[[Sequence[str]], Sequence[str]]  # rewrites the features


def export(
    store: Store,
    endpoint: EndpointRecord,
    path: Path,
    since: int | None,
    advance: Callable[[int], None],
    training: Training | None = None,
) -> int:
    """Returns the number of rows written."""
    with endpoint_views(store, endpoint.name, since) as connection:
        fields, rewritten = Fields(), list if training is None else training.as_served
        if training is None:
            query, names = _query(endpoint, logged_models(connection), store)
        else:
            query, names = _training_query(connection, endpoint, training.labels)
        count = rows_at_once(connection, _BATCH_ROWS)
        source = "predictions" if training is None else f"({query})"
        for batch in connection.sql(f"SELECT features FROM {source}").to_arrow_reader(count):
            fields.learn(rewritten(batch[0].to_pylist()))
        reader = connection.sql(query).to_arrow_reader(count)
        types = dict(zip(names, reader.schema.types, strict=False))
        # A field that looks like one of our own columns is set apart too.
        taken = {name.casefold() for name in names}
        for name, kind in fields.types().items():
            collides = name.casefold() in taken or name.casefold().startswith(
                ("feature:", "score:", "error:", "prediction:", "embedding:")
            )
            types[f"feature:{name}" if collides or not name else name] = kind
        schema = pa.schema(types)

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in reader:
                yield pa.record_batch(
                    [*batch.columns[:-1], *fields.columns(rewritten(batch.columns[-1].to_pylist()))], schema=schema
                )
                advance(len(batch))

        return write_table(path, schema, batches())
