"""What is being served, what has been logged, and what is wrong."""

import msgspec

from shadowserve.errors import ShadowserveError
from shadowserve.project import Project
from shadowserve.services import notices
from shadowserve.services.notices import ModelNotice
from shadowserve.store import journal, mirror
from shadowserve.store.catalog import Release
from shadowserve.store.queries import endpoint_views
from shadowserve.store.sealer import seal, set_aside
from shadowserve.store.tables import Store


class ModelStatus(msgspec.Struct, frozen=True):
    model: str
    role: str
    threshold: float | None
    share: float
    rows: int  # answered or scored
    failed: int
    pending: int
    row_seconds: float | None
    failure: str | None  # why it cannot score now
    last_error: str | None  # on a row


class EndpointStatus(msgspec.Struct, frozen=True):
    name: str
    release: str | None
    problem: str | None
    logged: int
    labels: int
    models: list[ModelStatus]


class Status(msgspec.Struct, frozen=True):
    running: bool
    workers: int
    journal_bytes: int
    set_aside: int
    problems: list[str]
    endpoints: list[EndpointStatus]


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


def _endpoint(project: Project, store: Store, name: str, notice: notices.EndpointNotice | None) -> EndpointStatus:
    release, problem = _release(project, store, name, notice)
    with endpoint_views(store, name) as connection:
        counts = {model: rest for model, *rest in connection.execute(_COUNTS).fetchall()}
        logged, labels = connection.execute(
            "SELECT (SELECT count(*) FROM predictions), count(DISTINCT id) FROM imports"
        ).fetchall()[0]
    pending, shadows, models = mirror.pending(store, name), notices.scorer(project.data).models, []
    groups = (
        {"champion": [release.champion], "split": release.split, "challenger": release.challengers} if release else {}
    )
    for kind, roles in groups.items():
        for role in roles:
            rows, failed, last_error = counts.get(role.model, (0, 0, None))
            shadow = shadows.get(role.model, ModelNotice())
            failure = shadow.failure if pending.get(role.model) else None
            try:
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
                    shadow.seconds,
                    failure,
                    last_error,
                )
            )
    return EndpointStatus(name, None if release is None else release.id, problem, logged, labels, models)


def status(project: Project) -> Status:
    store, workers = Store(project.data), notices.live_workers(project.data)
    problems = [f"A worker cannot write its journal: {worker.journal}" for worker in workers if worker.journal]
    if workers and (problem := notices.scorer(project.data).problem):
        problems.append(f"Scores cannot be stored: {problem}")
    try:
        seal(store)
    except Exception as error:  # status must work when nothing else does
        problems.append(f"The journal cannot be sealed: {error}")
    known = {name: notice for worker in workers for name, notice in worker.endpoints.items()}
    endpoints = []
    for name in project.endpoints():
        try:
            endpoints.append(_endpoint(project, store, name, known.get(name)))
        except Exception as error:
            endpoints.append(EndpointStatus(name, None, f"Its log cannot be read: {error}", 0, 0, []))
    return Status(
        bool(workers),
        len(workers),
        journal.unsealed_bytes(project.data),
        len(set_aside(project.data)),
        problems,
        endpoints,
    )
