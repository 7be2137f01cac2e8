"""An endpoint's log as the views `answers` and `outcomes`, with the rules for its labels."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import duckdb

from shadowserve import times
from shadowserve.config.evaluation import LabelRules
from shadowserve.errors import ProjectError
from shadowserve.eval import feed
from shadowserve.eval.designs import design
from shadowserve.eval.shards import Cluster, Shards, Whole
from shadowserve.store.catalog import EndpointRecord
from shadowserve.store.queries import endpoint_views
from shadowserve.store.sql import moment, quoted
from shadowserve.store.tables import Store


@dataclass(frozen=True)
class LogOptions:
    endpoint: EndpointRecord
    thresholds: Mapping[str, float | None]  # of the models in the endpoint's file, the champion first
    labels: LabelRules
    since: int | None = None
    seconds: Mapping[str, float | None] | None = None  # each model's time for one row
    top: int = 10
    with_keys: bool = False  # adds the columns `key`, a hash of the id, and a multiclass model's `confidence:<model>`


def class_position(column: str, endpoint: EndpointRecord) -> str:
    if endpoint.has_candidates:
        return "0::DOUBLE"  # it is read later, with the candidates
    if not endpoint.classes:
        return f"CAST({column} AS DOUBLE)"
    return f"CAST(list_position([{', '.join(map(quoted, endpoint.classes))}], {column}) - 1 AS DOUBLE)"


def open_views(shards: Shards, options: LogOptions, for_training: bool = False) -> feed.Query:
    """Define `answers` and `outcomes`, and begin a query with what every use of the log needs.

    For training, a label is its text, and a row that was picked for retraining stays in, with the weight 1.
    """
    endpoint, rules = options.endpoint, options.labels
    if rules.silence == "negative" and endpoint.task != "binary":
        raise ProjectError("labels.silence can be negative only for a binary endpoint.")
    # Rows of one request have one time of receipt, so the rest of the key breaks ties.
    shards.define(
        "CREATE TEMP VIEW answers AS SELECT *, (epoch_us(received)::HUGEINT << 64) + (hash(source) >> 44 << 44) + "
        "sequence AS position FROM predictions"
    )
    drawn = design(shards)
    label = class_position("label", endpoint)
    weight = drawn.weight
    is_kept = drawn.counts
    if for_training:
        label, weight, is_kept = "label", f"CASE WHEN {is_kept} THEN {weight} ELSE 1 END", "true"
    shards.define(
        f"""CREATE TEMP VIEW outcomes AS
            SELECT id, {label} AS label, {weight} AS weight, hash(origin) AS origin, received AS rank
            FROM imports {drawn.joined} WHERE {is_kept}"""
    )
    query = feed.Query({"label": "outcome.label", "time": "epoch_us(answers.time)"})
    query.assume_negative, query.picked = rules.silence == "negative", drawn.left_out
    if options.with_keys:
        query.columns["key"] = "hash(answers.id)"
    if options.since is not None:
        query.where = f"answers.time >= {moment(options.since)}"
    if rules.maturity:
        query.columns["mature"] = f"answers.time <= {moment(times.now() - rules.maturity)}"
    found = shards.gather(
        "SELECT EXISTS (FROM imports WHERE probability <> 1), EXISTS (FROM predictions WHERE entity IS NOT NULL)"
    )
    if drawn.strata:
        cases = " ".join(f"WHEN {weight!r}::DOUBLE THEN {size}" for weight, size in drawn.strata.items())
        query.columns["weight_stratum"] = f"CASE outcome.weight {cases} ELSE 0 END"
    if drawn.strata is not None or any(is_weighted for is_weighted, _ in found):
        query.columns["weight"] = "coalesce(outcome.weight, 1)"
    if any(has_entities for _, has_entities in found):
        query.entity = "answers.entity"
    return query


def answer_column(endpoint: EndpointRecord) -> str:
    return class_position("answers.prediction", endpoint) if endpoint.classes else "answers.score"


@contextmanager
def log_shards(
    store: Store,
    endpoint: str,
    cluster: Cluster | None,
    with_features: bool = False,
    views: AbstractContextManager[duckdb.DuckDBPyConnection] | None = None,
) -> Iterator[Shards]:
    if cluster is not None:
        yield cluster.log(store, endpoint, with_features)
        return
    with views or endpoint_views(store, endpoint) as connection:
        yield Whole(connection)
