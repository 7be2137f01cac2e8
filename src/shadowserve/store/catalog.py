"""What logged rows refer to: endpoints' classes, models' identities, releases and entity keys. Each is written once."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from shadowserve import disk, times
from shadowserve.errors import DamageError, ProjectError, listing
from shadowserve.names import plain
from shadowserve.placement import ANYWHERE, Placement
from shadowserve.store.damage import decoded
from shadowserve.versions import check_version, stamp

NEW = "new"  # matching's answer and label for a subject that is none of the known entities
DEFAULT_THRESHOLD = 0.5

Task = Literal["binary", "multiclass", "regression", "ranking", "matching"]
ScoreKind = Literal["probability", "higher", "lower", "none"]


class EndpointRecord(msgspec.Struct, frozen=True):
    name: str
    task: Task
    classes: tuple[str, ...]  # a binary endpoint's are the negative, then the positive

    @property
    def has_candidates(self) -> bool:
        return self.task in ("ranking", "matching")

    def __str__(self) -> str:
        if self.has_candidates:
            return f"for {self.task}"
        if self.task == "binary":
            return f'binary, with "{self.classes[1]}" as the positive class and "{self.classes[0]}" as the negative'
        return f"multiclass, with the classes {listing(self.classes)}" if self.classes else "a regression"


class ModelRecord(msgspec.Struct, frozen=True):
    name: str
    hash: str
    score: ScoreKind  # "higher" and "lower" are points, and say which way the positive class lies
    trained_until: int
    embeds: bool = False


class Role(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model's place in a release."""

    model: str
    threshold: float | None = None
    share: float = 1.0  # of the rows: those mirrored to a challenger, or routed to a split


class Release(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything that decides how an endpoint answers and logs."""

    endpoint: str
    champion: Role
    challengers: tuple[Role, ...] = ()
    split: tuple[Role, ...] = ()
    entity: str | None = None
    segments: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # the inputs of all its models
    redact: tuple[str, ...] = ()
    keep_days: float | None = None
    best_effort: bool = False
    top: int = 10
    placements: dict[str, Placement] = {}

    @property
    def hides_entity(self) -> bool:
        return self.entity is not None and plain(self.entity) in map(plain, self.redact)

    def placement(self, model: str) -> Placement:
        return self.placements.get(model, ANYWHERE)

    @property
    def id(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:12]

    def shadows(self) -> dict[str, Role]:
        """The models that score rows which another answered. In a split, every live model sees every row."""
        live = [Role(role.model, role.threshold) for role in (*self.split, self.champion)] if self.split else []
        return {role.model: role for role in (*self.challengers, *live)}


class KeyUse(msgspec.Struct, frozen=True):
    """From `since` on, an endpoint's redacted entities were hashed with the key that has this fingerprint."""

    endpoint: str
    fingerprint: str
    since: int


class Redaction(msgspec.Struct, frozen=True):
    """An entry of an endpoint's `redact` has matched a field. With "" as the entry, a request has been examined."""

    endpoint: str
    entry: str


class Catalog:
    def __init__(self, data: Path) -> None:
        self._folder = data / "catalog"
        self._releases: dict[str, Release] = {}
        check_version("store", disk.write_once(data / "format", stamp("store")), data)

    def _path(self, kind: str, name: str) -> Path:
        return self._folder / kind / f"{name.replace(':', '@')}.json"

    def _read[Record: msgspec.Struct](self, kind: str, name: str, record: type[Record]) -> Record | None:
        content = disk.read_if_present(path := self._path(kind, name))
        return None if content is None else decoded(content, record, path)

    def _add[Record: msgspec.Struct](self, kind: str, name: str, record: Record) -> Record:
        path = self._path(kind, name)
        return decoded(disk.write_once(path, msgspec.json.encode(record)), type(record), path)

    def endpoint(self, name: str) -> EndpointRecord | None:
        return self._read("endpoints", name, EndpointRecord)

    def endpoints(self) -> list[str]:
        """Every endpoint that has served, whether or not its file still exists."""
        return [path.stem for path in disk.children(self._folder / "endpoints", ".json")]

    def model(self, name: str) -> ModelRecord | None:
        return self._read("models", name, ModelRecord)

    def add_endpoint(self, record: EndpointRecord) -> None:
        check_unchanged(self._add("endpoints", record.name, record), record)

    def add_model(self, record: ModelRecord) -> None:
        self._add("models", record.name, record)
        self.check_model(record)

    def check_model(self, record: ModelRecord) -> None:
        if (self.model(record.name) or record).hash != record.hash:
            raise ProjectError(
                f"{record.name} has been logged with another content hash, so its scores would be mixed up "
                "with that model's. Restore the bundle, or pack this one as a new version."
            )

    def add_release(self, release: Release) -> None:
        self._add("releases", release.id, release)

    def releases(self) -> dict[str, Release]:
        """Every release that has served, by id."""
        for path in disk.children(self._folder / "releases", ".json"):
            if path.stem not in self._releases:
                self._releases[path.stem] = decoded(path.read_bytes(), Release, path)
        return self._releases

    def releases_of(self, endpoint: str) -> dict[str, Release]:
        return {key: release for key, release in self.releases().items() if release.endpoint == endpoint}

    def key_uses(self, endpoint: str) -> list[KeyUse]:
        """From the earliest."""
        paths = (path for path in disk.children(self._folder / "keys") if path.name.startswith(f"{endpoint}@"))
        return sorted((decoded(path.read_bytes(), KeyUse, path) for path in paths), key=lambda one: one.since)

    def add_key_use(self, endpoint: str, fingerprint: str) -> None:
        if [use.fingerprint for use in self.key_uses(endpoint)[-1:]] != [fingerprint]:
            use = KeyUse(endpoint, fingerprint, times.now())
            self._add("keys", f"{endpoint}@{use.since}", use)

    def add_redactions(self, endpoint: str, matched: Iterable[str]) -> None:
        for entry in ("", *matched):
            self._add("redactions", _redaction_name(endpoint, entry), Redaction(endpoint, plain(entry)))

    def unmatched_redactions(self, release: Release) -> list[str]:
        """The entries of `redact` that no logged request has had a field for. None, before the first request."""

        def is_recorded(entry: str) -> bool:
            return self._read("redactions", _redaction_name(release.endpoint, entry), Redaction) is not None

        return [entry for entry in release.redact if not is_recorded(entry) and is_recorded("")]

    def last_good(self, endpoint: str) -> Release | None:
        """The release that last loaded, which keeps serving while the endpoint's file is wrong."""
        try:
            return self._read("serving", endpoint, Release)
        except DamageError:  # the next good release replaces it
            return None

    def set_last_good(self, release: Release, read_at: int) -> None:
        """`read_at` is when the reading of its files began, in nanoseconds."""
        path = self._path("serving", release.endpoint)
        if self.last_good(release.endpoint) != release:
            disk.write(path, msgspec.json.encode(release))
        os.utime(path, ns=(read_at, read_at))

    def keep_days(self) -> dict[str, float]:
        """For each endpoint whose rows expire, after how many days."""
        releases = filter(None, map(self.last_good, self.endpoints()))
        return {release.endpoint: release.keep_days for release in releases if release.keep_days}

    def undecodable(self) -> list[Path]:
        kinds: dict[str, type[msgspec.Struct]] = {
            "endpoints": EndpointRecord,
            "models": ModelRecord,
            "releases": Release,
            "keys": KeyUse,
            "redactions": Redaction,
        }
        found = []
        for kind, record in kinds.items():
            for path in disk.children(self._folder / kind, ".json"):
                try:
                    decoded(path.read_bytes(), record, path)
                except DamageError:
                    found.append(path)
        return found

    def last_good_read_at(self, endpoint: str) -> int:
        """0 if the endpoint has never served."""
        path = self._path("serving", endpoint)
        return path.stat().st_mtime_ns if path.exists() else 0


def _redaction_name(endpoint: str, entry: str) -> str:
    return f"{endpoint}@{hashlib.sha256(plain(entry).encode()).hexdigest()[:12]}"


def check_unchanged(recorded: EndpointRecord, wanted: EndpointRecord) -> None:
    if recorded != wanted:
        raise ProjectError(
            f'The endpoint "{recorded.name}" is {recorded}. This release would make it {wanted}, which changes '
            "what its answers and labels mean. Keep the classes, or give the endpoint a new name."
        )
