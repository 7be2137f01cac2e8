"""Rows for evaluation from an endpoint's log."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace

import duckdb

from shadowserve import times
from shadowserve.config import LabelRules
from shadowserve.errors import DataError, ProjectError, listing
from shadowserve.eval import feed, segments
from shadowserve.eval.rows import Judged, Rows, Spool
from shadowserve.jsontext import decode_features
from shadowserve.store import mirror
from shadowserve.store.catalog import EndpointRecord, Release
from shadowserve.store.queries import endpoint_views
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


def has_column(releases: Sequence[Release], field: str, cut: str | None) -> bool:
    """Whether a field can be read without parsing every request."""
    if field == "time" and cut in segments.PERIODS:
        return True
    return bool(releases) and all(field in release.segments and not release.redact for release in releases)


class _Fields:
    """SQL for the fields that callers sent."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, releases: Sequence[Release]) -> None:
        self._connection, self._releases = connection, releases
        self._known: set[str] | None = None

    def known(self) -> set[str]:
        if self._known is None:
            query = "SELECT features FROM predictions WHERE features IS NOT NULL ORDER BY received {} LIMIT {}"
            documents = [
                row
                for way in ("ASC", "DESC")
                for (row,) in self._connection.execute(query.format(way, _SAMPLED_ROWS)).fetchall()
            ]
            self._known = {name for document in documents for name in decode_features(document)}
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
                and not self._connection.execute(f"SELECT 1 FROM answers WHERE {text} IS NOT NULL LIMIT 1").fetchall()
            ):
                raise DataError(
                    f'No logged row has the field "{field}". The fields are: {listing(sorted(self.known()), 30)}.'
                )
            text = rf"regexp_replace({text}, '^(-?\d+)\.0$', '\1')"
        return f"TRY_CAST({text} AS TIMESTAMPTZ)" if cut in segments.PERIODS else text


def _class_position(column: str, endpoint: EndpointRecord) -> str:
    if not endpoint.classes:
        return f"CAST({column} AS DOUBLE)"
    return f"CAST(list_position([{', '.join(map(quoted, endpoint.classes))}], {column}) - 1 AS DOUBLE)"


def _models(
    connection: duckdb.DuckDBPyConnection, store: Store, options: LogOptions, only: Sequence[str] | None
) -> list[Judged]:
    """Those in the endpoint's file, and any that was backfilled without ever being in it."""
    own = (
        "scores"
        if options.since is None
        else f"scores SEMI JOIN (FROM predictions WHERE time >= {moment(options.since)}) USING (source, sequence)"
    )
    tried = {
        model: (count, failed)
        for model, count, failed in connection.execute(
            f"SELECT model, count(*), count(error) FROM {own} GROUP BY 1"
        ).fetchall()
    }
    releases = [release for release in store.catalog.releases().values() if release.endpoint == options.endpoint.name]
    retired = {role.model for release in releases for role in (release.champion, *release.challengers, *release.split)}
    champion, *others = dict.fromkeys([*options.thresholds, *sorted(tried.keys() - retired)])
    for name in only or ():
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
        if options.endpoint.task != "binary" or model.kind == "none":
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
    connection: duckdb.DuckDBPyConnection, query: feed.Query, model: Judged, endpoint: EndpointRecord
) -> None:
    is_label = endpoint.task == "multiclass" or (endpoint.task == "binary" and model.kind == "none")
    column, name, alias = ("prediction" if is_label else "score", quoted(model.name), f"shadow{len(query.columns)}")
    value = f"CASE WHEN answers.model = {name} THEN answers.{column} END"
    shares = [
        share
        for (share,) in connection.execute(f"SELECT DISTINCT probability FROM scores WHERE model = {name}").fetchall()
    ]
    if shares:
        query.joins += f""" LEFT JOIN (SELECT source, sequence, {column}, probability
                                       FROM scores WHERE model = {name}) {alias}
                            ON answers.sequence = {alias}.sequence AND answers.source = {alias}.source"""
        value = f"coalesce({value}, {alias}.{column})"
    query.columns[model.column] = _class_position(value, endpoint) if is_label else f"{model.sign} * {value}"
    if len(shares) > 1:
        # A release whose sample was later completed by a backfill counts as mirrored whole.
        sampled = f"""SELECT release FROM scores JOIN predictions USING (source, sequence) WHERE scores.model = {name}
                      GROUP BY release HAVING max(scores.probability) < 1"""
        if releases := [quoted(release) for (release,) in connection.execute(sampled).fetchall()]:
            query.columns[f"weight:{model.name}"] = (
                f"CASE WHEN answers.release IN ({', '.join(releases)}) THEN coalesce(1 / {alias}.probability, "
                "1) ELSE 1 END"
            )


def open_views(connection: duckdb.DuckDBPyConnection, options: LogOptions) -> feed.Query:
    """Define `answers` and `outcomes`, and begin a query with what every use of the log needs."""
    endpoint, rules = options.endpoint, options.labels
    if rules.silence == "negative" and endpoint.task != "binary":
        raise ProjectError("labels.silence can be negative only for a binary endpoint.")
    # Rows of one request have one time of receipt, so the rest of the key breaks ties.
    connection.execute(
        "CREATE TEMP VIEW answers AS SELECT *, (epoch_us(received)::HUGEINT << 64) + (hash(source) >> 44 << 44) + "
        "sequence AS position FROM predictions"
    )
    connection.execute(
        f"CREATE TEMP VIEW outcomes AS SELECT id, {_class_position('label', endpoint)} AS label, "
        "1 / probability AS weight, received AS rank FROM imports"
    )
    query = feed.Query({"label": "outcome.label", "time": "epoch_us(answers.time)"})
    if options.since is not None:
        query.where = f"answers.time >= {moment(options.since)}"
    if rules.maturity:
        query.columns["mature"] = f"answers.time <= {moment(times.now() - rules.maturity)}"
    if connection.execute("SELECT 1 FROM imports WHERE probability <> 1 LIMIT 1").fetchall():
        query.columns["weight"] = "coalesce(outcome.weight, 1)"
    if connection.execute("SELECT 1 FROM predictions WHERE entity IS NOT NULL LIMIT 1").fetchall():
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


@contextmanager
def log_rows(
    store: Store,
    options: LogOptions,
    by: Sequence[str] = (),
    amounts: Sequence[str] = (),
    only: Sequence[str] | None = None,
    views: AbstractContextManager[duckdb.DuckDBPyConnection] | None = None,
    extra: Mapping[str, str] | None = None,
) -> Iterator[Rows]:
    """`only` names the models to take beside the champion, and `extra` has SQL for further columns."""
    endpoint, warnings = options.endpoint, []
    with closing(Spool(store.data)) as spool:
        with views or endpoint_views(store, endpoint.name) as connection:
            query, models = open_views(connection, options), _models(connection, store, options, only)
            fields = _Fields(
                connection,
                [release for release in store.catalog.releases().values() if release.endpoint == endpoint.name],
            )
            query.columns |= extra or {}
            for model in models:
                _add_model(connection, query, model, endpoint)
            if endpoint.task == "binary":
                query.columns["answer"] = answer_column(endpoint)
            query.columns |= {
                f"amount:{index}": f"TRY_CAST({fields(name)} AS DOUBLE)" for index, name in enumerate(amounts)
            }
            query.segments = {
                name: segments.segment_sql(connection, segments.parts_of(name, fields.is_name), fields) for name in by
            }
            counts, groupings = feed.fill(connection, query, spool, options.labels.silence == "negative")
            counts.pending = max(model.pending for model in models)
            if counts.repeated and (ids := _differing(connection)):
                warnings.append(
                    f"{ids:,} ids were sent again with different features. Only the first answer to each is evaluated."
                )
            sources = dict(
                connection.execute(
                    "SELECT origin, count(*) FROM imports GROUP BY 1 ORDER BY 2 DESC LIMIT 20"
                ).fetchall()
            )
        yield Rows(
            endpoint.name,
            endpoint.task,
            endpoint.classes,
            models,
            spool,
            counts,
            groupings,
            warnings,
            sources,
            is_growing=True,
        )
