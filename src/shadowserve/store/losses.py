"""The record of what the log has lost to damage. A loss stays open, and is reported, until an operator accepts it."""

from datetime import datetime
from pathlib import PurePosixPath

import msgspec

from shadowserve import times
from shadowserve.errors import DamageError
from shadowserve.store.bucket import Bucket
from shadowserve.store.damage import decoded
from shadowserve.store.folder import Folder

SET_ASIDE = "set-aside"  # the folder that keeps the damaged bytes
ADVICE = "See: shadowserve verify"
_OPEN, _ACCEPTED = "losses/open", "losses/accepted"


class Loss(msgspec.Struct, frozen=True):
    name: str  # the same whenever this loss is found, so that it is recorded once
    found: datetime
    message: str
    rows: int | None  # None if they cannot be counted


class Losses:
    def __init__(self, files: Folder | Bucket) -> None:
        self._files = files

    def record(self, name: str, message: str, rows: int | None) -> None:
        """Unless this loss is on record already."""
        loss = Loss(name, times.to_datetime(times.now()), message, rows)
        if self._files.read(f"{_ACCEPTED}/{name}.json") is None:
            self._files.write_once(f"{_OPEN}/{name}.json", msgspec.json.encode(loss))

    def open(self) -> list[Loss]:
        return self._read(_OPEN)

    def accepted(self) -> list[Loss]:
        return self._read(_ACCEPTED)

    def accept(self, loss: Loss) -> None:
        self._files.write(f"{_ACCEPTED}/{loss.name}.json", msgspec.json.encode(loss))
        self.withdraw(loss.name)

    def withdraw(self, name: str) -> None:
        """Forget an open loss, because its rows were recovered."""
        self._files.delete(f"{_OPEN}/{name}.json")

    def _read(self, folder: str) -> list[Loss]:
        losses = []
        for name in self._files.names(folder):
            try:
                if (content := self._files.read(name)) is not None:
                    losses.append(decoded(content, Loss, name))
            except DamageError:
                message = f"A loss was recorded in {name}, which cannot be decoded."
                losses.append(Loss(PurePosixPath(name).stem, times.to_datetime(times.now()), message, None))
        return sorted(losses, key=lambda loss: loss.found)

    def warnings(self) -> list[str]:
        """A line for each open loss."""
        return [f"{loss.message} {ADVICE}" for loss in self.open()]
