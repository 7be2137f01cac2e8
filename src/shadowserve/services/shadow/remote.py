"""A challenger that is served elsewhere, over the Open Inference Protocol, as a model like any other."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx
import msgspec
import numpy as np

from shadowserve import disk, times
from shadowserve.config.service import Remote
from shadowserve.errors import DeviceError, ProjectError
from shadowserve.models.core import links
from shadowserve.models.core.graph import Graph, Matrix, Value, first_fault
from shadowserve.models.core.words import Words
from shadowserve.models.front_end import Head, ModelFile, Site
from shadowserve.models.inputs import Input
from shadowserve.models.manifest import FORMAT, Manifest, Recipe
from shadowserve.models.model import Model
from shadowserve.store.catalog import EndpointRecord, ModelRecord

_MOST_BYTES = 64 << 20
_ROW_STATUSES = (400, 413, 422, 500)  # which a bad row can cause; any other is the server's own trouble
_PROBLEMS = ("the server refused this row", "the server gave no answer within the deadline")


class _Output(msgspec.Struct):
    name: str
    datatype: str
    data: list[Any]


class _Reply(msgspec.Struct):
    outputs: list[_Output]


class _Server(ModelFile):
    engine = "served elsewhere"

    def __init__(self, name: str, remote: Remote, endpoint: EndpointRecord, batch_rows: int, turns: Path) -> None:
        self._name = name
        self._remote = remote
        self._endpoint = endpoint
        self._batch_rows = batch_rows
        self._turns = turns
        self.features = [Input(field, kind, field in remote.optional) for field, kind in remote.fields.items()]
        self._width = len(endpoint.classes) if endpoint.task == "multiclass" else 1
        if remote.key_variable and not os.environ.get(remote.key_variable):
            raise ProjectError(f"{name} takes its key from {remote.key_variable}, which is not set.")
        headers = {"Authorization": f"Bearer {os.environ[remote.key_variable]}"} if remote.key_variable else {}
        self._client = httpx.Client(headers=headers, timeout=remote.deadline / 1e6, trust_env=False)

    def _unusable(self, cause: str) -> DeviceError:
        return DeviceError(f"{self._name}, at {self._remote.url}, {cause}. Its rows wait.")

    def _call(self, method: str, route: str, body: object = None) -> tuple[int, bytes] | None:
        """None if the deadline passed. The scoring processes of one machine take turns, to keep to the rate."""
        with disk.locked(self._turns):
            time.sleep(
                min(max(self._turns.stat().st_mtime + 1 / self._remote.rate - time.time(), 0), 1 / self._remote.rate)
            )
            os.utime(self._turns, (time.time(),) * 2)
        deadline, content = time.monotonic() + self._remote.deadline / 1e6, bytearray()
        sent = None if body is None else msgspec.json.encode(body)
        try:
            with self._client.stream(
                method, f"{self._remote.url}/{route}", content=sent, headers={"Content-Type": "application/json"}
            ) as reply:
                for chunk in reply.iter_bytes():
                    content += chunk
                    if time.monotonic() > deadline or len(content) > _MOST_BYTES:
                        return None
        except httpx.ReadTimeout:
            return None
        except httpx.HTTPError as error:
            raise self._unusable(f"cannot be reached ({type(error).__name__})") from None
        return reply.status_code, bytes(content)

    def _request(self, rows: Matrix, words: Words) -> dict[str, Any]:
        remote = self._remote
        tensors: list[tuple[Any, ...]] = [(remote.tensor, list(rows.shape), remote.datatype, rows.ravel().tolist())]
        if remote.tensor is None:
            kinds: Any = {"number": (remote.datatype, float), "boolean": ("BOOL", bool), "text": ("BYTES", words.text)}
            tensors = [
                (
                    spec.name,
                    [len(rows), 1],
                    kinds[spec.type][0],
                    [kinds[spec.type][1](one) if one == one else None for one in column],
                )
                for spec, column in zip(self.features, rows.T.tolist(), strict=True)
            ]
        inputs = [dict(zip(("name", "shape", "datatype", "data"), tensor, strict=True)) for tensor in tensors]
        return {"inputs": inputs, "outputs": [{"name": remote.output}]}

    def _read(self, content: bytes, rows: int) -> Matrix:
        wanted, is_binary = self._remote.output, self._endpoint.task == "binary"
        try:
            (output,) = (one for one in msgspec.json.decode(content, type=_Reply).outputs if one.name == wanted)
            values = np.array(output.data, np.float64).reshape(rows, -1)
        except msgspec.DecodeError, ValueError, TypeError:
            raise self._unusable(f'gives no output "{wanted}" with numbers for each row') from None
        values = values[:, [self._remote.positive]] if is_binary and values.shape[1] == 2 else values
        is_share = output.datatype.startswith("FP") and not ((values < 0) | (values > 1 + 1e-6)).any()
        if values.shape[1] != self._width or (self._endpoint.classes and not is_share):
            kind = "probabilities of the endpoint's classes" if self._endpoint.classes else "one number for each row"
            raise self._unusable(f'does not give {kind} in "{wanted}"')
        return values

    def _run(self, rows: Matrix, words: Words) -> Matrix:
        """Per row: the position of its problem, and its results."""
        if len(rows) <= self._batch_rows:
            reply = self._call("POST", "infer", self._request(rows, words)) if len(rows) else (0, b"")
            if reply is not None and reply[0] in (0, 200):
                values = self._read(reply[1], len(rows)) if len(rows) else np.zeros((0, self._width))
                return np.column_stack([np.full(len(rows), math.nan), values])
            if reply is not None and reply[0] not in _ROW_STATUSES:
                raise self._unusable(f"answers {reply[0]}")
            if (self._call("GET", "ready") or (0,))[0] != 200:
                raise self._unusable("is not ready")
            if len(rows) == 1:
                return np.array([[reply is None, *[math.nan] * self._width]], np.float64)
        size = min(self._batch_rows, (len(rows) + 1) // 2)
        return np.vstack([self._run(rows[start : start + size], words) for start in range(0, len(rows), size)])

    def build(self, graph: Graph, features: Sequence[Value]) -> Head:
        problem, *values = graph.host(self._run, features, 1 + self._width)
        fault = first_fault(graph.fault(problem.equals(at), text) for at, text in enumerate(_PROBLEMS))
        shares = [1.0 - values[0], values[0]] if self._endpoint.task == "binary" else values
        site = Site("remote", f"at {self._remote.url}")
        if not self._endpoint.classes:
            return Head(values[0], fault=fault, site=site)
        return Head(links.largest_at(shares), self._endpoint.classes, shares, fault=fault, site=site)


def remote_model(record: ModelRecord, remote: Remote, endpoint: EndpointRecord, batch_rows: int, data: Path) -> Model:
    name, _, version = record.name.partition(":")
    server = _Server(record.name, remote, endpoint, batch_rows, data / "locks" / f"remote-{name}@{version}")
    recipe = Recipe(tuple(server.features), positive=endpoint.classes[1] if endpoint.task == "binary" else None)
    model = Model(server, recipe)
    until = times.to_datetime(record.trained_until)
    model.manifest = Manifest(FORMAT, name, int(version), record.hash, "", until, until, None, recipe)
    return model
