"""The outcome of a live A/B test, by the arm that each row was assigned to."""

import math
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.engine import Engine
from shadowserve.eval.figures import difference
from shadowserve.eval.folds import summed
from shadowserve.eval.log_views import LogOptions, answer_column, log_shards, open_views
from shadowserve.eval.results import Arm, Figure, SplitResult
from shadowserve.eval.rows import EXACT_ON_A_CLUSTER, Batch, Judged, Spool, run_starts
from shadowserve.eval.shards import Cluster
from shadowserve.eval.tasks import TASKS
from shadowserve.store.catalog import Release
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


def split_result(store: Store, options: LogOptions, cluster: Cluster | None = None) -> SplitResult | None:
    """Of the latest split that has rows. Arms have different entities, so their figures are independent."""
    endpoint = options.endpoint
    releases = {key: one for key, one in store.catalog.releases_of(endpoint.name).items() if one.split}
    if not releases:
        return None
    with closing(Spool(store.data)) as spool, log_shards(store, endpoint.name, cluster) as shards:
        query = open_views(shards, options)
        own = f"{among('release', releases)} AND {query.where}"
        ends = shards.gather(f"SELECT max(epoch_us(received)), release FROM answers WHERE {own} GROUP BY release")
        if not ends:
            return None
        latest = max(ends)[1]
        shares = _shares(releases[latest])
        same = [key for key, one in releases.items() if list(_shares(one).items()) == list(shares.items())]
        query.where += f" AND {among('answers.release', same)} AND answers.entity IS NOT NULL"
        query.columns |= {"score:answer": answer_column(endpoint), "fell_back": "answers.model <> answers.assigned"}
        query.segments = {"arm": "answers.assigned"}
        batches, filled = shards.fill(query, spool)
        (grouping,) = filled.groupings

        def count(batch: Batch) -> NDArray[np.intp]:
            arms = (batch[grouping.column] == code for code in range(len(grouping.values)))
            lines = [(len(run_starts(batch["entity"][own])), own.sum(), batch["fell_back"][own].sum()) for own in arms]
            return np.array(lines)

        sizes = summed(batches, count, np.zeros((len(grouping.values), 3), np.intp))
        counts = dict(zip(grouping.values, sizes.tolist(), strict=True))
        judged = [Judged("answer", "none")]
        engine = Engine(TASKS[endpoint.task](endpoint.classes), judged, batches, EXACT_ON_A_CLUSTER)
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
