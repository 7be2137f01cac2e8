"""Labels that arrive by HTTP. They are joined and stored in a helper process, off the worker."""

import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from shadowserve.errors import DataError
from shadowserve.project import Project
from shadowserve.services.children import Child, ChildError, Limits
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.bodies import parse, read_text
from shadowserve.services.gateway.replies import Reply, RequestError, json_reply
from shadowserve.services.logs import log_crash
from shadowserve.times import parse_time

_LIMITS = Limits(seconds=120, megabytes=4096)
_NOTHING = Raw()


class _Label(msgspec.Struct):
    id: Raw = _NOTHING
    label: Raw = _NOTHING
    time: Raw = _NOTHING


class _Request(msgspec.Struct):
    labels: list[_Label]
    source: str = "http"


_DECODE = msgspec.json.Decoder(_Request).decode


def _columns(request: _Request) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {"id": [], "label": [], "time": []}
    for index, item in enumerate(request.labels):
        for name, column in columns.items():
            sent = getattr(item, name)
            try:
                is_json = name == "label" and bytes(sent)[:1] in (b"t", b"f", b"[", b"{")
                text = bytes(sent).decode() if is_json else read_text(sent)
                column.append(parse_time(text) if name == "time" and text is not None else text)
            except (ValueError, DataError, msgspec.DecodeError) as error:
                raise RequestError(
                    422, f"Label {index}, {name}: {error}", fields=[{"field": name, "problem": str(error)}]
                ) from None
    return columns


class Labeller:
    def __init__(self, project: Project) -> None:
        self._root, self._lock = str(project.root.resolve()), threading.Lock()
        self._child: Child | None = None

    def take(self, endpoint: str, body: bytes) -> Reply:
        """Blocks until the labels are on the disk."""
        request = parse(body, _DECODE)
        if len(request.labels) > limits.ROWS:
            raise RequestError(
                413, f"The request has {len(request.labels):,} labels, and the limit is {limits.ROWS:,}."
            )
        message = msgspec.json.encode([endpoint, request.source[:200], _columns(request)])
        with self._lock:
            if self._child is None or not self._child.is_alive():
                self.close()
                self._child = Child(f"{__name__}:serve", self._root, niceness=5)
            try:
                status, document = msgspec.json.decode(self._child.call(message, _LIMITS))
            except ChildError:
                status, document = 503, "The labels may not have been stored. Send them again: that is safe."
        if status != 200:
            raise RequestError(status, document, fields=[])
        return json_reply(document)

    def close(self) -> None:
        if self._child is not None:
            self._child.close()


def serve(root: str) -> Callable[[bytes], bytes]:
    import pyarrow as pa

    from shadowserve.services import logs
    from shadowserve.store.labels import import_labels
    from shadowserve.store.tables import TIME, Store

    logs.configure()
    store = Store(Project(Path(root)).data)
    schema = pa.schema({"id": pa.string(), "label": pa.string(), "time": TIME, "probability": pa.float64()})

    def handle(message: bytes) -> bytes:
        name, origin, columns = msgspec.json.decode(message)
        try:
            store.exchange()
            endpoint = store.catalog.endpoint(name)
            assert endpoint is not None
            given = pa.table(columns | {"probability": [None] * len(columns["id"])}, schema)
            return msgspec.json.encode([200, asdict(import_labels(store, endpoint, given, origin, {}).counts)])
        except DataError as error:
            return msgspec.json.encode([422, str(error)])
        except Exception as error:
            log_crash("labels could not be stored", error, endpoint=name)
            return msgspec.json.encode([503, "The labels could not be stored. Send them again later."])

    return handle
