"""Rows for evaluation from an endpoint's log."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace

import duckdb

from shadowserve.config.evaluation import segment_parts
from shadowserve.errors import ProjectError
from shadowserve.eval import segments
from shadowserve.eval.folds import summed
from shadowserve.eval.log_views import LogOptions, answer_column, log_shards, open_views
from shadowserve.eval.logged_fields import LoggedFields, has_column
from shadowserve.eval.logged_groups import ROW, with_groups
from shadowserve.eval.logged_models import add_model, judged_models
from shadowserve.eval.rows import EXACT_ON_A_CLUSTER, EXACT_SCORES, Batch, Rows, Spool, value_counts
from shadowserve.eval.shards import Cluster, Shards
from shadowserve.jsontext import decode_features
from shadowserve.store.exchange import conflicts
from shadowserve.store.replicas import replicas
from shadowserve.store.tables import Store

_SHOWN_ORIGINS = 20


def _differing(connection: duckdb.DuckDBPyConnection) -> int:
    """How many ids were repeated with other features, and not merely with the same ones written otherwise."""
    query = """SELECT min(features), max(features) FROM answers WHERE id IN (SELECT id FROM repeats WHERE counts)
               GROUP BY id HAVING min(features) <> max(features)"""
    pairs = (
        pair
        for batch in connection.sql(query).to_arrow_reader(10_000)
        for pair in zip(*batch.to_pydict().values(), strict=True)
    )
    return sum(decode_features(first) != decode_features(second) for first, second in pairs)


def _label_sources(shards: Shards, batches: Iterable[Batch]) -> dict[str, int]:
    """Of the labelled rows, whose column `origin` has the hash of their label's source."""
    counts = summed(batches, lambda batch: value_counts(batch["origin"]), Counter[int]())
    names = sorted(shards.gather("SELECT origin, hash(origin) FROM imports GROUP BY origin"))
    return dict(Counter({name: counts[code] for name, code in names if counts[code]}).most_common(_SHOWN_ORIGINS))


def _store_warnings(store: Store, names: Collection[str]) -> Iterator[str]:
    yield from (warning for name, warning in conflicts(store.data).items() if name in names)
    yield from store.losses.warnings()
    for replica in replicas(store.bucket):
        if replica.state == "silent":
            yield (
                f"The replica on {replica.host} is sealed only until {replica.sealed_until:%Y-%m-%d %H:%M:%S} UTC. "
                "What it answered after that is still in its journal."
            )


@contextmanager
def log_rows(
    store: Store,
    options: LogOptions,
    by: Sequence[str] = (),
    amounts: Sequence[str] = (),
    only: Sequence[str] | None = None,
    views: AbstractContextManager[duckdb.DuckDBPyConnection] | None = None,
    extra: Mapping[str, str] | None = None,
    cluster: Cluster | None = None,
) -> Iterator[Rows]:
    """`only` names the models to take beside the champion, and `extra` has SQL for further columns."""
    endpoint = options.endpoint
    if endpoint.has_candidates and cluster is not None:
        raise ProjectError(f"{endpoint.task.capitalize()} is evaluated on one machine, and not on Spark.")
    extra = {**(extra or {}), "row": ROW} if endpoint.has_candidates else extra
    releases = list(store.catalog.releases_of(endpoint.name).values())
    wanted = [*(part for name in by for part in segment_parts(name)), *((name, None) for name in amounts)]
    with_features = not all(has_column(releases, *part) for part in wanted)
    with closing(Spool(store.data)) as spool:
        with log_shards(store, endpoint.name, cluster, with_features, views) as shards:
            query = open_views(shards, options)
            models = judged_models(shards, store, options, only)
            fields = LoggedFields(shards, releases)
            shares = set(shards.gather("SELECT DISTINCT model, probability FROM scores"))
            query.columns |= extra or {}
            if not views:
                query.columns["origin"] = "coalesce(outcome.origin, 0)"
            for model in models:
                own = [share for name, share in shares if name == model.name]
                add_model(shards, query, model, endpoint, own, options.with_keys and endpoint.task == "multiclass")
            if endpoint.task == "binary":
                query.columns["answer"] = answer_column(endpoint)
            query.columns |= {
                f"amount:{index}": f"TRY_CAST({fields(name)} AS DOUBLE)" for index, name in enumerate(amounts)
            }
            query.segments = {
                name: segments.segment_sql(shards, segments.parts_of(name, fields.is_name), fields) for name in by
            }
            batches, filled = shards.fill(replace(query, count_repeats=_differing), spool)
            filled.counts.pending = max(model.pending for model in models)
            differing = filled.odd_repeats
            filled.counts.picked = query.picked
            sources = {} if views else _label_sources(shards, batches)
        if differing and cluster is not None and not with_features:
            # Only their hashes were compared, which also differ for the same features written otherwise.
            shards = cluster.log(store, endpoint.name, True)
            again = replace(open_views(shards, options), count_repeats=_differing)
            differing = shards.fill(again, spool)[1].odd_repeats
        warnings = [] if views else list(_store_warnings(store, [endpoint.name, *(model.name for model in models)]))
        if differing:
            warnings.append(
                f"{differing:,} ids were sent again with different features. Only the first answer to each counts."
            )
        rows = Rows(
            endpoint.name,
            endpoint.task,
            endpoint.classes,
            models,
            batches,
            filled.counts,
            filled.groupings,
            warnings,
            sources,
            is_growing=True,
            exact_scores=EXACT_SCORES if cluster is None else EXACT_ON_A_CLUSTER,
        )
        yield with_groups(store, rows, options.top) if endpoint.has_candidates else rows
