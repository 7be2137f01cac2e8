"""Durable writes, and locks between processes that the system frees when their holder dies.

An operator often runs commands as root beside a gateway that runs as another user. So whatever root makes
through this module belongs to the owner of the folder that it is in.
"""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def hand_over(*paths: Path) -> None:
    """If this process is root, give each of its files to the owner of the file's folder. Name folders first."""
    if os.geteuid() == 0:
        for path in paths:
            with suppress(FileNotFoundError, PermissionError):  # gone, or on a mount where root cannot do this
                folder = path.parent.stat()
                if folder.st_uid != 0 and path.lstat().st_uid == 0:
                    os.lchown(path, folder.st_uid, folder.st_gid)


def hand_over_tree(folder: Path) -> None:
    """`hand_over` for everything inside a folder."""
    if os.geteuid() == 0 and folder.stat().st_uid != 0:
        for parent, folders, files in folder.walk():
            hand_over(*(parent / name for name in (*folders, *files)))


@contextmanager
def readable_by_owner(folder: Path) -> Iterator[None]:
    """For a library's writes inside the private data folder: its owner can read them before they are handed over."""
    if os.geteuid() != 0 or folder.stat().st_uid == 0:
        yield
        return
    mask = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(mask)


def copy_access(old: Path, new: Path) -> None:
    """Give a file the mode of the one that it replaces and, as far as this process may, its group and owner."""
    status = old.stat()
    with suppress(PermissionError):
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    shutil.copymode(old, new)


def make_folder(path: Path) -> None:
    """Make a folder and its parents, where they are missing."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        hand_over(path)


def children(folder: Path, suffix: str = "") -> list[Path]:
    """A folder's entries in order, without hidden ones. Unlike `glob`, it never takes an I/O error for emptiness."""
    try:
        return sorted(path for path in folder.iterdir() if path.name.endswith(suffix) and path.name[0] != ".")
    except FileNotFoundError:
        return []


def read_if_present(path: Path) -> bytes | None:
    """None only if there is no such file. Any other error is raised."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, content: bytes) -> None:
    """Replace a file in the data folder, all at once."""
    make_folder(path.parent)
    with replacing(path) as draft:
        draft.write_bytes(content)
        hand_over(draft)


def write_once(path: Path, content: bytes) -> bytes:
    """Give a file this content unless it exists. Returns what it holds, whoever wrote it."""
    if (held := read_if_present(path)) is not None:
        return held
    with locked(path.parent / ".lock"):
        if (held := read_if_present(path)) is not None:
            return held
        write(path, content)
    return content


def _open_lock(path: Path) -> BinaryIO:
    make_folder(path.parent)
    file = path.open("ab")
    hand_over(path)
    return file


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for a lock and hold it for the block."""
    with _open_lock(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def try_lock(path: Path) -> BinaryIO | None:
    """Take a lock if it is free. Closing the returned file frees it."""
    file = _open_lock(path)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    """Whether a process holds a lock. Asking creates nothing, and disturbs no other process that asks."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
