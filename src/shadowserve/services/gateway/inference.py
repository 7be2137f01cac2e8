"""The Open Inference Protocol over REST, under /v2. Its model is our endpoint.

The protocol has no nulls, row ids or failures of single rows. Ours: NaN or null is missing; a BYTES input
`row_id` gives ids; and a request in which any row fails is refused whole, with nothing logged.
"""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import attrgetter
from time import perf_counter
from typing import Any

import msgspec
import numpy as np

from shadowserve.errors import listing
from shadowserve.models.json_rows import Json
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.calls import Answer, Calls, Failure, Job, new_id, new_ids
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.gateway.replies import JSON, Headers, Reply, RequestError, encode
from shadowserve.services.gateway.tensors import FloatTensor, Request, bad_input, read_request

ROW_ID = "row_id"
_DATATYPES = {"number": "FP64", "boolean": "BOOL", "text": "BYTES", "tensor": "FP64", "image": "BYTES"}
_Outputs = dict[str, tuple[str, int]]  # each one's datatype and columns; 0 columns is a plain vector
_READERS = {name: attrgetter(name) for name in ("prediction", "score", "model")} | {ROW_ID: attrgetter("id")}
_INFINITE = msgspec.Raw(b"1e999")


class _Output(msgspec.Struct, gc=False):
    name: str
    datatype: str
    shape: list[int]
    data: list[Any]


class _Response(msgspec.Struct, gc=False):
    model_name: str
    model_version: str
    id: str
    outputs: list[_Output]


def _ids(request: Request, columns: list[list[Any]], rows: int) -> list[str]:
    """Takes the input that holds them, if there is one, out of the request and the columns."""
    names, ids = [tensor.name for tensor in request.inputs], None
    if ROW_ID in names:
        del request.inputs[names.index(ROW_ID)]
        ids = columns.pop(names.index(ROW_ID))
        if len(ids) != rows or not all(type(one) in (str, int) for one in ids):
            raise RequestError(400, f'The input "{ROW_ID}" needs one text or whole number per row.')
    elif request.id:
        ids = [request.id] if rows == 1 else [f"{request.id}:{index}" for index in range(rows)]
    if ids is None:
        return new_ids(rows)
    texts = [str(one) or new_id() for one in ids]
    if max(map(len, texts), default=0) > limits.ID_CHARACTERS:
        raise RequestError(422, f"An id is longer than {limits.ID_CHARACTERS} characters.")
    return texts


def _vectors(endpoint: Endpoint, request: Request, columns: list[list[Any]], rows: int) -> list[Json] | None:
    """Each row's inputs as packed floats, if they came as floats: in one tensor, or in one each under their names."""
    width, tensors = len(endpoint.input_names), request.inputs
    if not endpoint.takes_vectors or not tensors:
        return None
    for tensor in tensors:
        if not isinstance(tensor, FloatTensor) and (tensor.data is not None or tensor.datatype[:2] != "FP"):
            return None
    if len(columns) == 1 and len(columns[0]) == rows * width:
        packed = struct.pack(f"{rows * width}d", *columns[0])
    else:
        named = {tensor.name: values for tensor, values in zip(tensors, columns, strict=True) if len(values) == rows}
        if len(columns) != width or named.keys() != set(endpoint.input_names):
            return None
        packed = np.array([named[name] for name in endpoint.input_names], np.float64).T.tobytes()
    return [packed] if rows == 1 else [packed[at : at + 8 * width] for at in range(0, len(packed), 8 * width)]


def _objects(endpoint: Endpoint, request: Request, columns: list[list[Any]], rows: int) -> list[Json]:
    """One tensor may hold all the inputs side by side. Others beside it are further fields."""
    order, width = endpoint.input_names, len(endpoint.input_names)
    shaped = {spec.name.casefold() for spec in endpoint.inputs if spec.shape is not None}
    is_the_input = len(columns) == width == len(shaped) == 1
    names, single = [], []
    for tensor, values in zip(request.inputs, columns, strict=True):
        if is_the_input or tensor.name.casefold() in shaped:
            for size in reversed(tensor.shape[1:]):
                values = [values[at : at + size] for at in range(0, len(values), size)]
            names.append(order[0] if is_the_input else tensor.name)
            single.append(values)
        elif tensor.shape == [width] and len(columns) == 1 < width and tensor.name not in order:
            raise bad_input(
                tensor, f"has the shape [{width}], which is {width} rows. One row has the shape [1, {width}]"
            )
        elif len(values) == rows and not width == 1 == len(columns):
            names.append(tensor.name)
            single.append(values)
        elif len(values) == rows * width:
            names += order
            single += (values[column::width] for column in range(width))
        else:
            raise bad_input(tensor, f"must have one column, or one for each of: {listing(order, 40)}")
    if not names or len(set(names)) < len(names):
        raise RequestError(400, "The request has no input but ids, or has two inputs with one name.")
    return [_as_json(dict(zip(names, line, strict=True))) for line in zip(*single, strict=True)]


def _finite(value: Any) -> Any:
    return list(map(_finite, value)) if type(value) is list else _INFINITE if value in (math.inf, -math.inf) else value


def _as_json(row: dict[str, Any]) -> bytes:
    """NaN becomes null. Infinity would too, and must not pass for a missing value."""
    text = encode(row)
    if b"null" in text:
        text = encode({name: _finite(value) for name, value in row.items()})
    return text


@lru_cache(256)
def _offered(task: str, classes: int, has_score: bool, has_probabilities: bool) -> _Outputs:
    outputs = {"prediction": ("BYTES" if classes else "FP64", 0)}
    if classes and (has_score or has_probabilities):
        outputs["score"] = ("FP64", 0)
    if task == "multiclass" and has_probabilities:
        outputs["probabilities"] = ("FP64", classes)
    return outputs | {ROW_ID: ("BYTES", 0), "model": ("BYTES", 0)}


def _outputs(endpoint: Endpoint) -> _Outputs:
    given, record = endpoint.champion.model.outputs, endpoint.record
    return _offered(record.task, len(record.classes), given.has_score, given.probabilities is not None)


def _data(name: str, answers: Sequence[Any], width: int) -> list[Any]:
    if name == "probabilities":
        return [
            share
            for one in answers
            for share in (one.probabilities.values() if one.probabilities else [math.nan] * width)
        ]
    return list(map(_READERS[name], answers))


def _reply(endpoint: Endpoint, request_id: str | None, wanted: _Outputs, results: list[Answer | Failure]) -> Reply:
    if Failure in map(type, results):
        failed = [(index, result) for index, result in enumerate(results) if type(result) is Failure]
        message = listing((f"row {index}: {result.error}" for index, result in failed), 5)
        return RequestError(422, message, fields=failed[0][1].fields).reply
    rows, outputs = len(results), []
    for name, (datatype, width) in wanted.items():
        shape = [rows, width] if width else [rows]
        outputs.append(_Output(name, datatype, shape, _data(name, results, width)))
    request_id = request_id or (results[0].id if rows == 1 else None) or new_id()
    return 200, JSON, encode(_Response(endpoint.name, endpoint.release_id, request_id, outputs))


def infer(endpoint: Endpoint, headers: Headers, body: bytes) -> Job:
    started = perf_counter()
    if endpoint.record.has_candidates:
        raise RequestError(400, f"This protocol has no candidates. Use /v1/endpoints/{endpoint.name}/predict.")
    request, columns, rows = read_request(headers, body)
    wanted = (offered := _outputs(endpoint)).copy()
    if request.outputs:
        if any(output.name not in offered for output in request.outputs):
            raise RequestError(400, f"The outputs are: {listing(offered)}.")
        wanted = {output.name: offered[output.name] for output in request.outputs}
    else:
        del wanted["model"]
        if rows == 1:
            del wanted[ROW_ID]
    ids = _ids(request, columns, rows)
    vectors = _vectors(endpoint, request, columns, rows)
    features = _objects(endpoint, request, columns, rows) if vectors is None else vectors
    calls = Calls(ids, [None] * rows, features, are_vectors=vectors is not None)
    return Job(calls, partial(_reply, endpoint, request.id, wanted), started)


def describe(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "name": endpoint.name,
        "versions": [endpoint.release_id],
        "platform": "shadowserve",
        "inputs": [
            {
                "name": spec.name,
                "datatype": _DATATYPES[spec.type],
                "shape": [-1, *(size or -1 for size in spec.shape or ())],
            }
            for spec in endpoint.inputs
        ],
        "outputs": [
            {"name": name, "datatype": datatype, "shape": [-1, width] if width else [-1]}
            for name, (datatype, width) in _outputs(endpoint).items()
        ],
    }
