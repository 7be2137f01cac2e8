"""Who has been an endpoint's champion, at what threshold, and why. A file of JSON lines per endpoint,
or in a shared store a file per event.
"""

import contextlib
import os
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from shadowserve import disk, times
from shadowserve.project import Project, store_address
from shadowserve.store.bucket import shared_bucket
from shadowserve.store.catalog import Release, Role

Action = Literal["start", "edit", "promote", "rollback"]


class Event(msgspec.Struct, frozen=True):
    time: datetime
    action: Action
    model: str
    threshold: float | None
    release: str
    reason: str | None = None
    forced: bool = False

    @property
    def role(self) -> Role:
        return Role(self.model, self.threshold)


def _path(project: Project, endpoint: str) -> Path:
    return project.data / "history" / f"{endpoint}.jsonl"


def changing(project: Project, endpoint: str) -> AbstractContextManager[None]:
    """Held while an endpoint's file or history is changed."""
    return disk.locked(project.data / "locks" / f"release-{endpoint}")


def events(project: Project, endpoint: str) -> list[Event]:
    path, found = _path(project, endpoint), []
    if (bucket := shared_bucket()) is None:
        lines = (disk.read_if_present(path) or b"").splitlines()
    else:
        lines = [bucket.read(name) or b"" for name in sorted(bucket.names(f"history/{endpoint}"))]
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError):  # a line that a crash cut short
            found.append(msgspec.json.decode(line, type=Event))
    return found


def record(
    project: Project, action: Action, release: Release, reason: str | None = None, forced: bool = False
) -> Event:
    champion, path = release.champion, _path(project, release.endpoint)
    event = Event(
        times.to_datetime(times.now()), action, champion.model, champion.threshold, release.id, reason, forced
    )
    if (bucket := shared_bucket()) is not None:
        folder = f"history/{release.endpoint}"
        content = msgspec.json.encode(event)
        number = len(bucket.names(folder))
        while bucket.write_once(f"{folder}/{number:09d}.json", content) != content:
            number += 1
        return event
    disk.make_folder(path.parent)
    with path.open("ab") as file:
        disk.hand_over(path)
        file.write(b"\n" + msgspec.json.encode(event))
        file.flush()
        os.fsync(file.fileno())
    return event


def note_champion(project: Project, release: Release) -> None:
    """Record a champion that was set by editing the file. Hold `changing`."""
    known = events(project, release.endpoint)
    if not known or known[-1].role != release.champion:
        record(project, "edit" if known else "start", release)


def note_serving(project: Project, release: Release) -> None:
    """Replicas record nothing: one that restarts during a rollout would seem to bring an old champion back."""
    if store_address() is not None:
        return
    with changing(project, release.endpoint):
        # The file may have moved on while this release was loading.
        if project.service(release.endpoint).champion.model == release.champion.model:
            note_champion(project, release)


def lineage(known: list[Event]) -> list[Role]:
    """The champions that a rollback can return through, ending with the present one."""
    roles: list[Role] = []
    for event in known:
        if event.action == "rollback":
            del roles[-2:]
        roles.append(event.role)
    return roles
