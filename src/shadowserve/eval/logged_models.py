"""Which models an endpoint's log is judged on, and SQL for their scores."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from shadowserve.errors import ProjectError
from shadowserve.eval import feed
from shadowserve.eval.folds import plus
from shadowserve.eval.log_views import LogOptions, class_position
from shadowserve.eval.rows import Judged
from shadowserve.eval.shards import Shards
from shadowserve.store import mirror
from shadowserve.store.catalog import DEFAULT_THRESHOLD, EndpointRecord
from shadowserve.store.queries import Results
from shadowserve.store.sql import among, moment, quoted
from shadowserve.store.tables import Store


def judged_models(shards: Shards, store: Store, options: LogOptions, only: Sequence[str] | None) -> list[Judged]:
    """Those in the endpoint's file, and any that was backfilled without ever being in it."""
    own = (
        "scores"
        if options.since is None
        else f"scores SEMI JOIN (FROM predictions WHERE time >= {moment(options.since)}) USING (source, sequence)"
    )
    tried: dict[str, tuple[int, int]] = {}
    for model, *counts in shards.gather(f"SELECT model, count(*), count(error) FROM {own} GROUP BY 1"):
        tried[model] = plus(tried.get(model, (0, 0)), counts)
    releases = store.catalog.releases_of(options.endpoint.name).values()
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
        record = store.catalog.model(name)
        threshold = options.thresholds.get(name)
        model = Judged(name, threshold=threshold, threshold_source=None if threshold is None else "the endpoint's file")
        if record is not None:
            model = replace(model, kind=record.score, trained_until=record.trained_until, hash=record.hash)
        if options.endpoint.task not in ("binary", "matching") or model.kind == "none":
            model = replace(model, threshold=None, threshold_source=None)
        elif name == champion and threshold is None:
            model = replace(model, threshold=DEFAULT_THRESHOLD, threshold_source="the default")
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


def add_model(
    shards: Shards,
    query: feed.Query,
    model: Judged,
    endpoint: EndpointRecord,
    shares: Collection[float],
    with_confidence: bool,
) -> None:
    is_label = endpoint.task == "multiclass" or (endpoint.task == "binary" and model.kind == "none")
    results = Results(model.name, f"shadow{len(query.columns)}")
    is_shadow = bool(shares)
    value = results.column("prediction" if is_label else "score", is_shadow)
    if is_shadow:
        query.joins += results.join
    if with_confidence:
        query.columns[f"confidence:{model.name}"] = results.column("score", is_shadow)
    if endpoint.has_candidates:  # a request without candidates has no score, and is answered all the same
        is_done = results.is_answer
        if is_shadow:
            is_done += f" OR ({results.alias}.sequence IS NOT NULL AND {results.alias}.error IS NULL)"
        value = f"coalesce({value}, CASE WHEN {is_done} THEN {-model.sign * 1e300} END)"
    query.columns[model.column] = class_position(value, endpoint) if is_label else f"{model.sign} * {value}"
    if len(shares) > 1:
        # A release whose sample was later completed by a backfill counts as mirrored whole.
        found = shards.gather(
            f"""SELECT DISTINCT release, scores.probability FROM scores JOIN predictions USING (source, sequence)
                WHERE scores.model = {quoted(model.name)}"""
        )
        whole = {release for release, share in found if share == 1}
        if sampled := sorted({release for release, _ in found} - whole):
            weight = f"coalesce(1 / {results.alias}.probability, 1)"
            is_sampled = among("answers.release", sampled)
            query.columns[f"weight:{model.name}"] = f"CASE WHEN {is_sampled} THEN {weight} ELSE 1 END"
