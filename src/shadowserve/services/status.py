"""What is being served, what has been logged, and what is wrong."""

import math
import tempfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import msgspec

from shadowserve.errors import ShadowserveError
from shadowserve.project import Project, store_address
from shadowserve.services import notices
from shadowserve.services.fleet import Reporter, sealed_store, shadows
from shadowserve.services.prospects import Prospects
from shadowserve.store import journal
from shadowserve.store.catalog import Catalog, Release, Role
from shadowserve.store.exchange import conflicts
from shadowserve.store.integrity import health
from shadowserve.store.recovery import set_aside_files
from shadowserve.store.replicas import ModelNotice, replicas
from shadowserve.store.tables import Store
from shadowserve.store.totals import ModelTotals, Totals, totals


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
    set_aside: int  # damaged files and records that are kept
    log_is_sound: bool  # nothing is damaged, and answers can be journalled and stored
    problems: list[str]
    endpoints: list[EndpointStatus]
    removed: list[str]  # endpoints that have a log, but no file any more
    replicas: list[dict[str, object]]  # of a shared store


def _latency(workers: Sequence[notices.WorkerNotice], name: str) -> Latency | None:
    histograms = (item for worker in workers for item in worker.tallies.histograms.get("request_seconds", {}).items())
    buckets = [counts for key, (counts, _) in histograms if key.startswith(f"{name}\t")]
    running = list(accumulate(map(sum, zip(*buckets, strict=True))))
    bounds = [*notices.SECONDS, math.inf]
    if not any(running):
        return None
    return Latency(*(bounds[bisect_left(running, share * running[-1])] for share in (0.5, 0.99)))


class _Inquiry:
    """What all endpoints share is read once."""

    def __init__(self, project: Project, store: Store, workers: Sequence[notices.WorkerNotice]) -> None:
        self._project, self._catalog, self._workers = project, store.catalog, workers
        self._shadows, self._prospects = shadows(project.data), Prospects(project, store.catalog)
        self._shadows_posted = notices.scorer(project.data).time * 1000  # nanoseconds

    def _release(self, name: str, notice: notices.EndpointNotice | None) -> tuple[Release | None, str | None]:
        """What the gateway serves or, if none is running, what it would."""
        if notice is None:
            return self._prospects.release(name)
        return self._catalog.releases().get(notice.release or ""), notice.problem

    def _failure(self, endpoint: str, kind: str, model: str, own: ModelTotals) -> str | None:
        reported = self._shadows.get(model, ModelNotice()).failure if own.pending else None
        try:
            changed_at = self._prospects.changed_at(model)
        except (ShadowserveError, OSError) as error:
            with suppress(ShadowserveError):
                if model in self._project.service(endpoint).remotes():
                    return reported
            return str(error)
        if self._workers or kind != "challenger":
            return reported
        is_stale = 0 < self._shadows_posted < changed_at
        return self._prospects.challenger_problem(endpoint, model, own.rows > 0) or (None if is_stale else reported)

    def _model(self, endpoint: str, kind: str, role: Role, own: ModelTotals, device: str | None) -> ModelStatus:
        shadow = self._shadows.get(role.model, ModelNotice())
        return ModelStatus(
            role.model,
            kind,
            role.threshold,
            role.share,
            own.rows,
            own.failed,
            own.pending,
            shadow.lag_seconds() if own.pending else 0.0,
            shadow.seconds,
            self._failure(endpoint, kind, role.model, own),
            own.last_error,
            device or shadow.device,
        )

    def endpoint(self, name: str, own: Totals) -> EndpointStatus:
        notice = next((worker.endpoints[name] for worker in self._workers if name in worker.endpoints), None)
        release, problem = self._release(name, notice)
        latency = _latency(self._workers, name)
        if release is None:
            return EndpointStatus(name, None, problem, own.logged, own.labels, [], latency)
        groups = {"champion": [release.champion], "split": release.split, "challenger": release.challengers}
        models = [
            self._model(name, kind, role, own.models[role.model], notice.devices.get(role.model) if notice else None)
            for kind, roles in groups.items()
            for role in roles
        ]
        return EndpointStatus(name, release.id, problem, own.logged, own.labels, models, latency)


def endpoint_status(project: Project, name: str) -> EndpointStatus:
    own = totals(store := sealed_store(project), [name])[name]
    return _Inquiry(project, store, notices.live_workers(project.data)).endpoint(name, own)


def _gateway_problems(project: Project, workers: Sequence[notices.WorkerNotice]) -> list[str]:
    """What the processes of a running gateway have reported."""
    reported = [("A worker cannot write its journal", worker.journal) for worker in workers]
    if workers:
        reported.append(("Scores cannot be stored", notices.scorer(project.data).problem))
        reported.append(("The store cannot be compacted or expired", notices.maintenance(project.data).problem))
    return [f"{what}: {why}" for what, why in reported if why]


def _settings_problems(project: Project, catalog: Catalog, endpoints: Sequence[EndpointStatus]) -> Iterator[str]:
    for endpoint in endpoints:
        try:
            project.evaluation(endpoint.name)
        except ShadowserveError as error:
            yield str(error)
        release = catalog.releases().get(endpoint.release or "")
        for entry in catalog.unmatched_redactions(release) if release else ():
            yield (
                f'"{endpoint.name}" redacts "{entry}", which has never matched a field of a request. '
                "If that field is spelled otherwise, it is being logged."
            )


def status(project: Project) -> Status:
    project.check_root()
    if project.data_path.exists() or store_address() is not None:
        return _status(project)
    # Looking must not make the data folder, which would be private to whoever looked first.
    with tempfile.TemporaryDirectory() as empty:
        return _status(replace(project, own_data=Path(empty)))


def _status(project: Project) -> Status:
    store, workers = Store(project.data), notices.live_workers(project.data)
    threats = _gateway_problems(project, workers)
    others: list[dict[str, object]] = []
    set_aside = 0
    # `status` must work when nothing else does, so each step reports its failure and lets the next one try.
    try:
        Reporter(store).seal()
        others = [one.document() for one in replicas(store.bucket)]
    except Exception as error:
        threats.append(f"The journal cannot be sealed: {error}")
    try:
        found = health(store)
        threats += found.problems()
        set_aside = len(set_aside_files(store))
        counted = totals(store, project.endpoints(), skip_missing=bool(found.files))
        inquiry = _Inquiry(project, store, workers)
        endpoints = [inquiry.endpoint(name, own) for name, own in counted.items()]
    except Exception as error:
        threats.append(problem := f"The log cannot be read: {error}")
        endpoints = [EndpointStatus(name, None, problem, 0, 0, []) for name in project.endpoints()]
    return Status(
        bool(workers),
        len(workers),
        journal.unsealed_bytes(project.data),
        set_aside,
        not threats,
        [*threats, *_settings_problems(project, store.catalog, endpoints), *conflicts(project.data).values()],
        endpoints,
        sorted(set(store.catalog.endpoints()) - set(project.endpoints())),
        others,
    )
