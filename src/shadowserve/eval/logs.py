"""Rows for evaluation from an endpoint's log."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace

import duckdb

from shadowserve import times
from shadowserve.config import LabelRules, segment_parts
from shadowserve.errors import DataError, ProjectError, listing
from shadowserve.eval import feed, segments
from shadowserve.eval.designs import design
from shadowserve.eval.folds import plus
from shadowserve.eval.logged_groups import ROW, with_groups
from shadowserve.eval.rows import EXACT_ON_A_CLUSTER, EXACT_SCORES, Judged, Rows, Spool
from shadowserve.eval.shards import Cluster, Shards, Whole
from shadowserve.jsontext import decode_features
from shadowserve.store import mirror
from shadowserve.store.catalog import EndpointRecord, Release
from shadowserve.store.exchange import conflicts
from shadowserve.store.queries import endpoint_views
from shadowserve.store.replicas import replicas
from shadowserve.store.sql import moment, quoted
from shadowserve.store.tables import Store

_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class LogOptions:
    endpoint: EndpointRecord
    thresholds: Mapping[str, float | None]  # of the models in the endpoint's file, the champion first
    labels: LabelRules
    since: int | None = None
    seconds: Mapping[str, float | None] | None = None  # each model's time for one row
    top: int = 10
    with_keys: bool = False  # adds the columns `key`, a hash of the id, and a multiclass model's `confidence:<model>`


def has_column(releases: Sequence[Release], field: str, cut: str | None) -> bool:
    """Whether a field can be read without parsing every request."""
    if field == "time" and cut in segments.PERIODS:
        return True
    return bool(releases) and all(field in release.segments and not release.redact for release in releases)


def _field_names(connection: duckdb.DuckDBPyConnection) -> set[str]:
    query = "SELECT features FROM predictions WHERE features IS NOT NULL ORDER BY received {} LIMIT {}"
    lines = (
        line for way in ("ASC", "DESC") for line in connection.execute(query.format(way, _SAMPLED_ROWS)).fetchall()
    )
    return {name for (document,) in lines for name in decode_features(document)}


class _Fields:
    """SQL for the fields that callers sent."""

    def __init__(self, shards: Shards, releases: Sequence[Release]) -> None:
        self._shards, self._releases = shards, releases
        self._known: set[str] | None = None

    def known(self) -> set[str]:
        if self._known is None:
            self._known = set().union(*self._shards.each(_field_names))
        return self._known

    def is_name(self, text: str) -> bool:
        return ("+" in text or ":" in text) and text in self.known()

    def __call__(self, field: str, cut: str | None = None) -> str:
        if field == "time" and cut in segments.PERIODS:
            return "answers.time"
        if has_column(self._releases, field, cut):
            text = f"answers.segments[{quoted(field)}]"
        else:
            names = sorted(
                (name for name in self.known() if name.casefold() == field.casefold()), key=lambda name: name != field
            )
            pointers = [quoted("/" + name.replace("~", "~0").replace("/", "~1")) for name in names or [field]]
            text = f"coalesce({', '.join(f'json_extract_string(answers.features, {pointer})' for pointer in pointers)})"
            if (
                not names
                and self.known()
                and not self._shards.gather(f"SELECT 1 FROM answers WHERE {text} IS NOT NULL LIMIT 1")
            ):
                raise DataError(
                    f'No logged row has the field "{field}". The fields are: {listing(sorted(self.known()), 30)}.'
                )
            text = rf"regexp_replace({text}, '^(-?\d+)\.0$', '\1')"
        return f"TRY_CAST({text} AS TIMESTAMPTZ)" if cut in segments.PERIODS else text


def _class_position(column: str, endpoint: EndpointRecord) -> str:
    if endpoint.has_candidates:
        return "0::DOUBLE"  # it is read later, with the candidates
    if not endpoint.classes:
        return f"CAST({column} AS DOUBLE)"
    return f"CAST(list_position([{', '.join(map(quoted, endpoint.classes))}], {column}) - 1 AS DOUBLE)"


def _models(shards: Shards, store: Store, options: LogOptions, only: Sequence[str] | None) -> list[Judged]:
    """Those in the endpoint's file, and any that was backfilled without ever being in it."""
    own = (
        "scores"
        if options.since is None
        else f"scores SEMI JOIN (FROM predictions WHERE time >= {moment(options.since)}) USING (source, sequence)"
    )
    tried: dict[str, tuple[int, int]] = {}
    for model, *counts in shards.gather(f"SELECT model, count(*), count(error) FROM {own} GROUP BY 1"):
        tried[model] = plus(tried.get(model, (0, 0)), counts)
    releases = [release for release in store.catalog.releases().values() if release.endpoint == options.endpoint.name]
    retired = {role.model for release in releases for role in (release.champion, *release.challengers, *release.split)}
    champion, *others = dict.fromkeys([*options.thresholds, *sorted(tried.keys() - retired)])
    for name in only or ():
        if ":" not in name:
            raise ProjectError(f'A model is written name:version, such as "{champion}", not "{name}".')
        if name not in (champion, *others, *tried, *retired):
            raise ProjectError(
                f'{name} has scored no row of "{options.endpoint.name}". Run: '
                f"shadowserve backfill {options.endpoint.name} {name}"
            )
    pending, models = mirror.pending(store, options.endpoint.name), []
    for name in dict.fromkeys([champion, *(others if only is None else only)]):
        record, threshold = store.catalog.model(name), options.thresholds.get(name)
        model = Judged(name, threshold=threshold, threshold_source=None if threshold is None else "the endpoint's file")
        if record is not None:
            model = replace(model, kind=record.score, trained_until=record.trained_until, hash=record.hash)
        if options.endpoint.task not in ("binary", "matching") or model.kind == "none":
            model = replace(model, threshold=None, threshold_source=None)
        elif name == champion and threshold is None:
            model = replace(model, threshold=0.5, threshold_source="the default")
        attempted, failed = tried.get(name, (0, 0))
        models.append(
            replace(
                model,
                attempted=attempted,
                failed=failed,
                pending=pending.get(name, 0),
                seconds=(options.seconds or {}).get(name),
            )
        )
    return models


def _add_model(
    shards: Shards,
    query: feed.Query,
    model: Judged,
    endpoint: EndpointRecord,
    shares: Collection[float],
    with_confidence: bool,
) -> None:
    is_label = endpoint.task == "multiclass" or (endpoint.task == "binary" and model.kind == "none")
    column, name, alias = ("prediction" if is_label else "score", quoted(model.name), f"shadow{len(query.columns)}")
    value = f"CASE WHEN answers.model = {name} THEN answers.{column} END"
    if with_confidence:
        query.columns[f"confidence:{model.name}"] = (
            f"CASE WHEN answers.model = {name} THEN answers.score {f'ELSE {alias}.score' if shares else ''} END"
        )
    if shares:
        query.joins += f""" LEFT JOIN (SELECT source, sequence, prediction, score, probability, error
                                       FROM scores WHERE model = {name}) {alias}
                            ON answers.sequence = {alias}.sequence AND answers.source = {alias}.source"""
        value = f"coalesce({value}, {alias}.{column})"
    if endpoint.has_candidates:  # a request without candidates has no score, and is answered all the same
        is_done = f"answers.model = {name}" + f" OR ({alias}.sequence IS NOT NULL AND {alias}.error IS NULL)" * bool(
            shares
        )
        value = f"coalesce({value}, CASE WHEN {is_done} THEN {-model.sign * 1e300} END)"
    query.columns[model.column] = _class_position(value, endpoint) if is_label else f"{model.sign} * {value}"
    if len(shares) > 1:
        # A release whose sample was later completed by a backfill counts as mirrored whole.
        found = shards.gather(
            f"""SELECT DISTINCT release, scores.probability FROM scores JOIN predictions USING (source, sequence)
                WHERE scores.model = {name}"""
        )
        whole = {release for release, share in found if share == 1}
        if releases := sorted({quoted(release) for release, _ in found if release not in whole}):
            query.columns[f"weight:{model.name}"] = (
                f"CASE WHEN answers.release IN ({', '.join(releases)}) THEN coalesce(1 / {alias}.probability, "
                "1) ELSE 1 END"
            )


def open_views(shards: Shards, options: LogOptions) -> feed.Query:
    """Define `answers` and `outcomes`, and begin a query with what every use of the log needs."""
    endpoint, rules = options.endpoint, options.labels
    if rules.silence == "negative" and endpoint.task != "binary":
        raise ProjectError("labels.silence can be negative only for a binary endpoint.")
    # Rows of one request have one time of receipt, so the rest of the key breaks ties.
    shards.define(
        "CREATE TEMP VIEW answers AS SELECT *, (epoch_us(received)::HUGEINT << 64) + (hash(source) >> 44 << 44) + "
        "sequence AS position FROM predictions"
    )
    drawn = design(shards)
    shards.define(
        f"""CREATE TEMP VIEW outcomes AS
            SELECT id, {_class_position("label", endpoint)} AS label, {drawn.weight} AS weight, received AS rank
            FROM imports {drawn.joined} WHERE {drawn.counts}"""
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
    return _class_position("answers.prediction", endpoint) if endpoint.classes else "answers.score"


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


def _label_sources(shards: Shards, query: feed.Query, labelled: int) -> dict[str, int]:
    """Of the labelled rows: each id's latest, if its row is among those asked for."""
    found = shards.gather("SELECT origin, count(*) FROM imports GROUP BY 1")
    if sum(count for _, count in found) != labelled:  # or else they all joined
        found = shards.gather(
            f"""SELECT origin, count(*) FROM (SELECT id, arg_max(origin, received) AS origin FROM imports GROUP BY id)
                WHERE id IN (SELECT id FROM answers WHERE {query.where}) GROUP BY 1"""
        )
    sources = Counter[str]()
    for origin, count in sorted(found):
        sources[origin] += count
    return dict(sources.most_common(20))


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


def _store_warnings(store: Store, names: Collection[str]) -> Iterator[str]:
    yield from (warning for name, warning in conflicts(store.data).items() if name in names)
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
    releases = [release for release in store.catalog.releases().values() if release.endpoint == endpoint.name]
    wanted = [*(part for name in by for part in segment_parts(name)), *((name, None) for name in amounts)]
    with_features = not all(has_column(releases, *part) for part in wanted)
    with closing(Spool(store.data)) as spool:
        with log_shards(store, endpoint.name, cluster, with_features, views) as shards:
            query, models = open_views(shards, options), _models(shards, store, options, only)
            fields, shares = (
                _Fields(shards, releases),
                set(shards.gather("SELECT DISTINCT model, probability FROM scores")),
            )
            query.columns |= extra or {}
            for model in models:
                own = [share for name, share in shares if name == model.name]
                _add_model(shards, query, model, endpoint, own, options.with_keys and endpoint.task == "multiclass")
            if endpoint.task == "binary":
                query.columns["answer"] = answer_column(endpoint)
            query.columns |= {
                f"amount:{index}": f"TRY_CAST({fields(name)} AS DOUBLE)" for index, name in enumerate(amounts)
            }
            query.segments = {
                name: segments.segment_sql(shards, segments.parts_of(name, fields.is_name), fields) for name in by
            }
            batches, filled = shards.fill(replace(query, count_repeats=_differing), spool)
            filled.counts.pending, differing = max(model.pending for model in models), filled.odd_repeats
            filled.counts.picked = query.picked
            sources = {} if views else _label_sources(shards, query, filled.counts.labelled)
        if differing and cluster is not None and not with_features:
            # Only their hashes were compared, which also differ for the same features written otherwise.
            shards = cluster.log(store, endpoint.name, True)
            differing = shards.fill(replace(open_views(shards, options), count_repeats=_differing), spool)[
                1
            ].odd_repeats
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
