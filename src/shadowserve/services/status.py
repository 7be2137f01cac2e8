"""What is being served, what has been logged, and what is wrong."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import msgspec

from shadowserve.errors import ShadowserveError
from shadowserve.project import Project
from shadowserve.services import notices
from shadowserve.services.fleet import Reporter, sealed_store, shadows
from shadowserve.store import journal, mirror
from shadowserve.store.catalog import Release
from shadowserve.store.exchange import conflicts
from shadowserve.store.queries import endpoint_views
from shadowserve.store.replicas import ModelNotice, replicas
from shadowserve.store.sealer import set_aside
from shadowserve.store.tables import Store


class ModelStatus(msgspec.Struct, frozen=True):
    model: str
    role: str
    threshold: float | None
    share: float
    rows: int  # answered or scored
    failed: int
    pending: int
    lag_seconds: float
    row_seconds: float | None
    failure: str | None  # why it cannot score now
    last_error: str | None  # on a row
    device: str | None  # where it last ran


class Latency(msgspec.Struct, frozen=True):
    """Upper bounds in seconds, since the workers started."""

    median: float
    p99: float


class EndpointStatus(msgspec.Struct, frozen=True):
    name: str
    release: str | None
    problem: str | None
    logged: int
    labels: int
    models: list[ModelStatus]
    latency: Latency | None = None


class Status(msgspec.Struct, frozen=True):
    running: bool
    workers: int
    journal_bytes: int
    set_aside: int
    problems: list[str]
    endpoints: list[EndpointStatus]
    replicas: list[dict[str, object]]  # of a shared store


_COUNTS = """
    SELECT model, count(*) - count(error), count(error), arg_max(error, received)
    FROM (SELECT model, NULL AS error, received FROM predictions UNION ALL SELECT model, error, received FROM scores)
    GROUP BY model
"""


def _release(
    project: Project, store: Store, name: str, notice: notices.EndpointNotice | None
) -> tuple[Release | None, str | None]:
    """What the gateway serves or, if none is running, what it would."""
    if notice is not None:
        return store.catalog.releases().get(notice.release or ""), notice.problem
    from shadowserve.services.releases import Planner

    try:
        return Planner(project, store.catalog).plan(name).release, None
    except ShadowserveError as error:
        return store.catalog.last_good(name), str(error)


def _latency(workers: Sequence[notices.WorkerNotice], name: str) -> Latency | None:
    histograms = (item for worker in workers for item in worker.tallies.histograms.get("request_seconds", {}).items())
    buckets = [counts for key, (counts, _) in histograms if key.startswith(f"{name}\t")]
    running, bounds = list(accumulate(map(sum, zip(*buckets, strict=True)))), [*notices.SECONDS, math.inf]
    if not any(running):
        return None
    return Latency(*(bounds[bisect_left(running, share * running[-1])] for share in (0.5, 0.99)))


def _endpoint(project: Project, store: Store, name: str, workers: Sequence[notices.WorkerNotice]) -> EndpointStatus:
    notice = next((worker.endpoints[name] for worker in workers if name in worker.endpoints), None)
    release, problem = _release(project, store, name, notice)
    with endpoint_views(store, name) as connection:
        counts = {model: rest for model, *rest in connection.execute(_COUNTS).fetchall()}
        logged, labels = connection.execute(
            "SELECT (SELECT count(*) FROM predictions), count(DISTINCT id) FROM imports"
        ).fetchall()[0]
    pending, states, models = mirror.pending(store, name), shadows(project.data), []
    groups = (
        {"champion": [release.champion], "split": release.split, "challenger": release.challengers} if release else {}
    )
    for kind, roles in groups.items():
        for role in roles:
            rows, failed, last_error = counts.get(role.model, (0, 0, None))
            shadow = states.get(role.model, ModelNotice())
            failure = shadow.failure if pending.get(role.model) else None
            try:
                if (
                    not (project.root / "models" / role.model.replace(":", "/")).is_dir()
                    and role.model not in project.service(name).remotes()
                ):
                    project.bundle(role.model)
            except ShadowserveError as error:
                failure = str(error)
            models.append(
                ModelStatus(
                    role.model,
                    kind,
                    role.threshold,
                    role.share,
                    rows,
                    failed,
                    pending.get(role.model, 0),
                    shadow.lag_seconds() if pending.get(role.model) else 0.0,
                    shadow.seconds,
                    failure,
                    last_error,
                    (notice.devices if notice else {}).get(role.model, shadow.device),
                )
            )
    return EndpointStatus(
        name, None if release is None else release.id, problem, logged, labels, models, _latency(workers, name)
    )


def endpoint_status(project: Project, name: str) -> EndpointStatus:
    return _endpoint(project, sealed_store(project), name, notices.live_workers(project.data))


def status(project: Project) -> Status:
    store, workers = Store(project.data), notices.live_workers(project.data)
    problems = [f"A worker cannot write its journal: {worker.journal}" for worker in workers if worker.journal]
    if workers and (problem := notices.scorer(project.data).problem):
        problems.append(f"Scores cannot be stored: {problem}")
    others: list[dict[str, object]] = []
    try:
        Reporter(store).seal()
        others = [one.document() for one in replicas(store.bucket)]
    except Exception as error:  # status must work when nothing else does
        problems.append(f"The journal cannot be sealed: {error}")
    endpoints = []
    for name in project.endpoints():
        try:
            endpoints.append(_endpoint(project, store, name, workers))
        except Exception as error:
            endpoints.append(EndpointStatus(name, None, f"Its log cannot be read: {error}", 0, 0, []))
    return Status(
        bool(workers),
        len(workers),
        journal.unsealed_bytes(project.data),
        len(set_aside(project.data)),
        [*problems, *conflicts(project.data).values()],
        endpoints,
        others,
    )
