"""The endpoints that a worker serves, kept in step with the files under services/."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from shadowserve.errors import ProjectError, ShadowserveError
from shadowserve.models.model import Model
from shadowserve.placement import Placement
from shadowserve.project import Project
from shadowserve.services import fit, history
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.logs import log, log_crash
from shadowserve.services.notices import EndpointNotice
from shadowserve.services.releases import Loaded, Planner
from shadowserve.store.catalog import Catalog

_RETRY_SECONDS = 1.0
_SETTLE_SECONDS = 0.1


@dataclass(frozen=True)
class Entry:
    endpoint: Endpoint | None
    problem: str | None
    signature: object  # of the files that it was read from
    retry_at: float = float("inf")


class Roster:
    """`entries` is replaced whole, so a request sees one release from start to end."""

    def __init__(self, project: Project, build: Callable[[Loaded], Endpoint]) -> None:
        self._project = project
        self._catalog = Catalog(project.data)
        self._build = build
        self._models: dict[tuple[str, Placement], tuple[object, Model]] = {}
        self._planner = Planner(project, self._catalog, self._load)
        self._absent: set[str] = set()
        self.entries: dict[str, Entry] = {}
        self.problem: str | None = None  # why services/ cannot be listed

    def _load(self, name: str, placement: Placement) -> Model:
        """Endpoints share a model for as long as its files stay as they were."""
        key = (name, placement)
        signature = sorted(_stamp(entry) for entry in os.scandir(self._project.bundle(name)))
        if self._models.get(key, (None,))[0] != signature:
            self._models[key] = signature, fit.load_bundle(self._project, name, placement)
        return self._models[key][1]

    def _signatures(self) -> dict[str, list[object]]:
        """Raises ProjectError if services/ is missing or cannot be listed."""
        if not (services := self._project.settings_files("services")):
            self._project.check_root()
        try:
            evaluations = self._project.settings_files("eval")
        except ProjectError:  # a fault in eval/ never stops a release
            evaluations = {}
        return {name: list(map(_stamp, (*paths, *evaluations.get(name, ())))) for name, paths in services.items()}

    def refresh(self) -> None:
        """An endpoint is removed only when services/ can be listed and lacks its file."""
        try:
            self._follow_files()
        except ProjectError as error:
            if str(error) != self.problem:
                log.error("endpoints cannot be listed", reason=str(error))
            self.problem, self._absent = str(error), set()
            # With no signature, each file is read again as soon as the folder is back.
            self.entries = {
                name: replace(entry, problem=self.problem, signature=None) for name, entry in self.entries.items()
            }
        else:
            self.problem = None

    def _follow_files(self) -> None:
        signatures = self._signatures()
        changed = [
            name
            for name, signature in signatures.items()
            if name not in self.entries
            or self.entries[name].signature != signature
            or time.monotonic() > self.entries[name].retry_at
        ]
        if changed and self.entries:
            # Half of a file that is being written may be a valid file, and is not what was meant.
            time.sleep(_SETTLE_SECONDS)
            settled = self._signatures()
            changed = [name for name in changed if settled.get(name) == signatures[name]]
        for name in changed:
            self.entries = self.entries | {name: self._read(name, signatures[name])}
        # Some editors save by removing the file and writing it again, so it must be absent twice.
        absent, self._absent = self._absent, self.entries.keys() - signatures.keys()
        if gone := absent & self._absent:
            self.entries = {name: entry for name, entry in self.entries.items() if name not in gone}
            log.info("endpoints removed", endpoints=sorted(gone))
        if changed or gone:
            serving = [entry.endpoint for entry in self.entries.values() if entry.endpoint is not None]
            used = {model for endpoint in serving for model in endpoint.models.values()}
            self._models = {key: kept for key, kept in self._models.items() if kept[1] in used}

    def _read(self, name: str, signature: object) -> Entry:
        old = self.entries.get(name, Entry(None, None, None))
        started, read_at = time.monotonic(), time.time_ns()
        try:
            loaded = self._planner.plan(name)
            is_same = old.endpoint is not None and old.endpoint.release == loaded.release
            # A challenger's bundle may be packed after it is named, and its inputs are part of the release.
            retry_at = time.monotonic() + 5 * _RETRY_SECONDS if loaded.absent else float("inf")
            return Entry(old.endpoint if is_same else self._start(loaded, read_at), None, signature, retry_at)
        except Exception as error:
            problem = _describe(error, name)
        if problem != old.problem:
            log.error("release refused", endpoint=name, reason=problem.split("\n")[0])
        endpoint = old.endpoint
        if endpoint is None:
            try:
                if (release := self._catalog.last_good(name)) is not None:
                    endpoint = self._build(self._planner.restore(release))
            except Exception as error:
                problem += f"\nThe last good release cannot be loaded either: {_describe(error, name)}"
        return Entry(
            endpoint, problem, signature, time.monotonic() + max(_RETRY_SECONDS, 20 * (time.monotonic() - started))
        )

    def _start(self, loaded: Loaded, read_at: int) -> Endpoint:
        previous = self._catalog.last_good(loaded.release.endpoint)
        self._planner.check_split(loaded, previous)
        endpoint = self._build(loaded)
        loaded.register(self._catalog)
        history.note_serving(self._project, loaded.release)
        self._catalog.set_last_good(loaded.release, read_at)
        log.info("serving", endpoint=endpoint.name, release=endpoint.release_id, champion=loaded.release.champion.model)
        for name, model in loaded.models.items():
            if model.site.nodes:
                log.info("device", endpoint=endpoint.name, model=name, device=model.site.device, why=model.site.reason)
        return endpoint

    def notices(self) -> dict[str, EndpointNotice]:
        return {
            name: EndpointNotice(None, entry.problem)
            if (endpoint := entry.endpoint) is None
            else EndpointNotice(
                endpoint.release_id, entry.problem, {key: one.site.device for key, one in endpoint.models.items()}
            )
            for name, entry in self.entries.items()
        }


def _stamp(path: os.DirEntry[str] | os.PathLike[str]) -> tuple[object, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return (os.fspath(path),)
    return os.fspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _describe(error: Exception, endpoint: str) -> str:
    if isinstance(error, ShadowserveError | OSError):
        return str(error)
    log_crash("release failed to load", error, endpoint=endpoint)
    return f"Loading it raised {type(error).__name__}."
