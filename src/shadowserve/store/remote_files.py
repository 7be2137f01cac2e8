"""Lets DuckDB read parts of a bucket's files. DuckDB's own extension for that would need a download."""

from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from shadowserve.store.bucket import Bucket
from shadowserve.times import to_datetime


class _File(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        with self.fs.bucket.reaching():
            return bytes(self.fs.bucket.objects.get_range(self.path, start=start, end=end))


class RemoteFiles(AbstractFileSystem):  # type: ignore[misc]
    """A file is named `store://<size>/<name in the bucket>`, which saves asking for the sizes that Delta Lake knows."""

    protocol, cachable = "store", False

    def __init__(self, bucket: Bucket) -> None:
        super().__init__()
        self.bucket = bucket

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": int(self._strip_protocol(path).partition("/")[0])}

    def modified(self, path: str) -> Any:
        return to_datetime(1)  # they never change

    def _open(self, path: str, *_: Any, **__: Any) -> _File:
        size, _slash, name = self._strip_protocol(path).partition("/")
        return _File(self, name, size=int(size), cache_type="none")
