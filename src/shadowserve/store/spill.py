"""Scratch folders for the work that does not fit in memory.

They hold copies of logged rows, so none may outlast its command. A command locks its folder for as long as it
reads the store. A folder that is not locked was left by a command that was killed, and is removed by the next
command, by the gateway's maintenance, or by `erase`, which also waits for the locked ones.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shadowserve import disk

_PREFIX = "spill-"


def _creating(data: Path) -> Path:
    """The lock that hides the moment between a folder's creation and its locking."""
    return data / "locks" / "spill"


@contextmanager
def scratch_folder(data: Path | None) -> Iterator[Path]:
    """A scratch folder in a project's data folder or, for work on a user's own file, in the system's."""
    if data is None:
        with tempfile.TemporaryDirectory(prefix=_PREFIX) as name:
            yield Path(name)
        return
    with suppress(OSError):  # another's leftovers must not stop this command
        remove_abandoned(data)
    with disk.locked(_creating(data)):
        folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-", dir=data))
        disk.hand_over(folder)
        lease = os.open(folder, os.O_RDONLY)
        fcntl.flock(lease, fcntl.LOCK_EX)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lease)


def remove_abandoned(data: Path, among: Iterable[Path] | None = None) -> list[Path]:
    """Remove the folders that no process holds, of all or of some. Returns those that are still in use."""
    with disk.locked(_creating(data)):
        folders = [path for path in disk.children(data) if path.name.startswith(_PREFIX)] if among is None else among
    in_use = []
    for folder in folders:
        with suppress(FileNotFoundError):
            lease = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            except BlockingIOError:
                in_use.append(folder)
            finally:
                os.close(lease)
    return in_use


def holder(folder: Path) -> str:
    """The id of the process that made a folder."""
    return folder.name.split("-")[1]
