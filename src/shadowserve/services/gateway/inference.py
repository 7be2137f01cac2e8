"""The Open Inference Protocol over REST, under /v2. Its model is our endpoint.

The protocol has no nulls, row ids or failures of single rows. Ours: NaN or null is missing; a BYTES input
`row_id` gives ids; and a request in which any row fails is refused whole, with nothing logged.
"""

import math
import struct
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import Any

import msgspec

from shadowserve.errors import listing
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.calls import Answer, Calls, Failure, Job, new_id, new_ids
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.gateway.replies import JSON, Headers, Reply, RequestError, encode
from shadowserve.services.gateway.tensors import FloatTensor, Request, Tensor, bad_input, read_request

ROW_ID = "row_id"
_DATATYPES = {"number": "FP64", "boolean": "BOOL", "text": "BYTES", "tensor": "FP64", "image": "BYTES"}
_INFINITE = msgspec.Raw(b"1e999")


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


def _calls(endpoint: Endpoint, request: Request, columns: list[list[Any]], rows: int) -> Calls:
    ids = _ids(request, columns, rows)
    order = endpoint.input_names
    width = len(endpoint.input_names)
    times: list[int | None] = [None] * rows
    if len(columns) == 1 and len(columns[0]) == rows * width and endpoint.takes_vectors:
        tensor = request.inputs[0]
        if isinstance(tensor, FloatTensor) or (tensor.data is None and tensor.datatype[:2] == "FP"):
            packed, size = struct.pack(f"{rows * width}d", *columns[0]), 8 * width
            return Calls(ids, times, [packed[at : at + size] for at in range(0, len(packed), size)], are_vectors=True)

    # One tensor may hold all the inputs side by side. Others beside it are further fields.
    names, single = [], []
    for tensor, values in zip(request.inputs, columns, strict=True):
        if (whole := _tensor_field(endpoint, tensor, len(columns))) is not None:
            for size in reversed(tensor.shape[1:]):
                values = [values[at : at + size] for at in range(0, len(values), size)]
            names.append(whole)
            single.append(values)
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
    rows_sent = (dict(zip(names, values, strict=True)) for values in zip(*single, strict=True))
    return Calls(ids, times, list(map(_as_json, rows_sent)))


def _tensor_field(endpoint: Endpoint, tensor: Tensor, sent: int) -> str | None:
    """The field whose value, in each row, is a whole vector or tensor; None if its columns are fields."""
    if sent == len(endpoint.inputs) == 1 and endpoint.inputs[0].shape is not None:
        return endpoint.inputs[0].name
    is_own = any(spec.shape is not None and spec.name.casefold() == tensor.name.casefold() for spec in endpoint.inputs)
    return tensor.name if is_own else None


def _finite(value: Any) -> Any:
    return list(map(_finite, value)) if type(value) is list else _INFINITE if value in (math.inf, -math.inf) else value


def _as_json(row: dict[str, Any]) -> bytes:
    """NaN becomes null. Infinity would too, and must not pass for a missing value."""
    text = encode(row)
    if b"null" in text:
        text = encode({name: _finite(value) for name, value in row.items()})
    return text


def _outputs(endpoint: Endpoint) -> dict[str, tuple[str, int]]:
    """Each output's datatype and columns; 0 columns is a plain vector."""
    model, record = endpoint.champion.model, endpoint.record
    outputs = {"prediction": ("BYTES" if record.classes else "FP64", 0)}
    if record.classes and (model.outputs.has_score or model.outputs.probabilities is not None):
        outputs["score"] = ("FP64", 0)
    if record.task == "multiclass" and model.outputs.probabilities is not None:
        outputs["probabilities"] = ("FP64", len(record.classes))
    return outputs | {ROW_ID: ("BYTES", 0), "model": ("BYTES", 0)}


def _data(name: str, answers: Sequence[Any], width: int) -> list[Any]:
    if name == "probabilities":
        return [
            share
            for one in answers
            for share in (one.probabilities.values() if one.probabilities else [math.nan] * width)
        ]
    return list(map(attrgetter("id" if name == ROW_ID else name), answers))


def _reply(endpoint: Endpoint, request_id: str | None, wanted: list[str], results: list[Answer | Failure]) -> Reply:
    rows = len(results)
    offered = _outputs(endpoint)
    outputs = []
    if failed := [(index, result) for index, result in enumerate(results) if type(result) is Failure]:
        message = listing((f"row {index}: {result.error}" for index, result in failed), 5)
        return RequestError(422, message, fields=failed[0][1].fields).reply
    for name in wanted:
        datatype, width = offered[name]
        shape = [rows, width] if width else [rows]
        outputs.append({"name": name, "datatype": datatype, "shape": shape, "data": _data(name, results, width)})
    request_id = request_id or (results[0].id if rows == 1 else new_id())
    document = {"model_name": endpoint.name, "model_version": endpoint.release_id, "id": request_id, "outputs": outputs}
    return 200, JSON, encode(document)


def infer(endpoint: Endpoint, headers: Headers, body: bytes) -> Job:
    started = perf_counter()
    if endpoint.record.has_candidates:
        raise RequestError(400, f"This protocol has no candidates. Use /v1/endpoints/{endpoint.name}/predict.")
    request, columns, rows = read_request(headers, body)
    offered = _outputs(endpoint)
    if request.outputs:
        wanted = [output.name for output in request.outputs]
        if not offered.keys() >= set(wanted):
            raise RequestError(400, f"The outputs are: {listing(offered)}.")
    else:
        wanted = [name for name in offered if name != "model" and (name != ROW_ID or rows != 1)]
    return Job(_calls(endpoint, request, columns, rows), partial(_reply, endpoint, request.id, wanted), started)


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
