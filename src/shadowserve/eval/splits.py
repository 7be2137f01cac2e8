"""The outcome of a live A/B test, by the arm that each row was assigned to."""

import math
from contextlib import closing

from shadowserve.eval import feed
from shadowserve.eval.engine import Engine, difference
from shadowserve.eval.logs import LogOptions, answer_column, open_views
from shadowserve.eval.results import Arm, Figure, SplitResult
from shadowserve.eval.rows import Judged, Spool
from shadowserve.eval.tasks import TASKS
from shadowserve.store.catalog import Release
from shadowserve.store.queries import endpoint_views
from shadowserve.store.sql import among
from shadowserve.store.tables import Store

_MISDIVIDED = 0.001


def _shares(release: Release) -> dict[str, float]:
    shares = {role.model: role.share for role in release.split}
    return {release.champion.model: 1 - sum(shares.values())} | shares


def _gap(ours: Figure, theirs: Figure) -> Figure | None:
    if ours.value is None or theirs.value is None or ours.standard_error is None or theirs.standard_error is None:
        return None
    return difference(ours.value - theirs.value, math.hypot(ours.standard_error, theirs.standard_error))


def split_result(store: Store, options: LogOptions) -> SplitResult | None:
    """Of the latest split that has rows. Arms have different entities, so their figures are independent."""
    endpoint = options.endpoint
    releases = {
        key: one for key, one in store.catalog.releases().items() if one.endpoint == endpoint.name and one.split
    }
    if not releases:
        return None
    with closing(Spool(store.data)) as spool, endpoint_views(store, endpoint.name) as connection:
        query = open_views(connection, options)
        latest = connection.execute(
            f"SELECT arg_max(release, received) FROM answers WHERE {among('release', releases)} AND {query.where}"
        ).fetchall()[0][0]
        if latest is None:
            return None
        shares = _shares(releases[latest])
        same = [key for key, one in releases.items() if list(_shares(one).items()) == list(shares.items())]
        query.where += f" AND {among('answers.release', same)} AND answers.entity IS NOT NULL"
        sizes = (
            "SELECT assigned, count(DISTINCT entity), count(*), "
            f"count(*) FILTER (model <> assigned) FROM answers WHERE {query.where} GROUP BY 1"
        )
        counts = {model: rest for model, *rest in connection.execute(sizes).fetchall()}
        query.columns["score:answer"], query.segments = answer_column(endpoint), {"arm": "answers.assigned"}
        _, (grouping,) = feed.fill(connection, query, spool, options.labels.silence == "negative")
        engine = Engine(TASKS[endpoint.task](endpoint.classes), [Judged("answer", "none")], spool)
        found = {one.value: one.models["answer"] for one in engine.measure(grouping)}

    arms: list[Arm] = []
    for model, share in shares.items():
        metrics = (
            {name: figure for name, figure in found[model].metrics.items() if figure.value is not None}
            if model in found
            else {}
        )
        control = arms[0].metrics if arms else {}
        gaps = {
            name: gap for name, figure in metrics.items() if name in control and (gap := _gap(figure, control[name]))
        }
        entities, rows, fallbacks = counts.get(model, (0, 0, 0))
        arms.append(
            Arm(model, share, entities, rows, fallbacks, found[model].rows if model in found else 0, metrics, gaps)
        )
    total = sum(arm.entities for arm in arms)
    if not total:
        return SplitResult(arms, None, True)
    from scipy.special import chdtrc

    p = float(chdtrc(len(arms) - 1, sum((arm.entities - total * arm.share) ** 2 / (total * arm.share) for arm in arms)))
    return SplitResult(arms, p, p >= _MISDIVIDED)
