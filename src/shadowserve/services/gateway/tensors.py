"""Reads a request of the Open Inference Protocol, with its tensors in JSON or in binary."""

import base64
import math
import struct
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from shadowserve.errors import listing
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.bodies import parse
from shadowserve.services.gateway.replies import Headers, RequestError

_KINDS = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "BYTES": "O"}
_KINDS |= {f"{sign}INT{8 * size}": f"<{code}{size}" for sign, code in (("", "i"), ("U", "u")) for size in (1, 2, 4, 8)}
_FLOATING, _DATATYPE = frozenset(("FP16", "FP32", "FP64")), attrgetter("datatype")
_PICTURES = (b"\x89PNG", b"\xff\xd8\xff")
_LENGTH = struct.Struct("<I")


class _Parameters(msgspec.Struct, gc=False):
    binary_data_size: int | None = None


class Tensor(msgspec.Struct, gc=False):
    name: str
    shape: list[int]
    datatype: str
    data: list[Any] | None = None
    parameters: _Parameters | None = None


class _Wanted(msgspec.Struct, gc=False):
    name: str


class Request(msgspec.Struct, gc=False):
    inputs: list[Tensor]
    id: str | None = None
    outputs: list[_Wanted] | None = None


class FloatTensor(Tensor, gc=False):
    data: list[float]


class _FloatRequest(Request, gc=False):
    inputs: list[FloatTensor]  # type: ignore[assignment]


_FLOATS = msgspec.json.Decoder(_FloatRequest).decode
_ANY = msgspec.json.Decoder(Request).decode
_WITH_INFINITY = msgspec.json.Decoder(Request, float_hook=float).decode


def _decode(text: bytes) -> Request:
    """Whole numbers, which may be too large for a float, are kept as they are unless the datatype says otherwise."""
    if b'"BYTES"' not in text:  # or the first reading would fail, perhaps only at its end
        try:
            request = _FLOATS(text)
        except msgspec.ValidationError:
            pass
        else:
            if _FLOATING.issuperset(map(_DATATYPE, request.inputs)):
                return request
    try:
        return _ANY(text)
    except msgspec.ValidationError:
        return _WITH_INFINITY(text)


def bad_input(tensor: Tensor, problem: str) -> RequestError:
    return RequestError(400, f'The input "{tensor.name[:100]}" {problem}.')


def _binary_values(tensor: Tensor, content: bytes) -> list[Any]:
    try:
        if tensor.datatype != "BYTES":
            return list(np.frombuffer(content, _KINDS[tensor.datatype]).tolist())
        texts, at = [], 0
        while at < len(content):
            start, at = at + 4, at + 4 + _LENGTH.unpack_from(content, at)[0]
            item = content[start:at]
            texts.append((base64.b64encode(item) if item.startswith(_PICTURES) else item).decode())
        if at == len(content):
            return texts
    except ValueError, struct.error:
        pass
    raise bad_input(
        tensor, f"has binary data that is not {tensor.datatype}{' in UTF-8' * (tensor.datatype == 'BYTES')}"
    )


def read_request(headers: Headers, body: bytes) -> tuple[Request, list[list[Any]], int]:
    """The request, each input's values as a flat list, and the number of rows."""
    length = headers.get(b"inference-header-content-length")
    if length is not None and not (length.strip().isdigit() and len(length) < 10 and int(length) <= len(body)):
        raise RequestError(400, "Inference-Header-Content-Length must be a length within the body.")
    at = len(body) if length is None else int(length)
    request = parse(body if length is None else body[:at], _decode)
    columns = []
    if not request.inputs:
        raise RequestError(400, "The request has no inputs.")
    counts = set[int]()
    for tensor in request.inputs:
        values, shape = tensor.data, tensor.shape
        if tensor.datatype not in _KINDS:
            raise bad_input(tensor, f"has a datatype that is not one of: {listing(_KINDS, 20)}")
        if values is None:
            size = None if tensor.parameters is None else tensor.parameters.binary_data_size
            if size is None or not 0 <= size <= len(body) - at:
                raise bad_input(tensor, "has neither data nor binary data within the body")
            values, at = _binary_values(tensor, body[at : at + size]), at + size
        elif values and type(values[0]) is list:
            for size in shape[1:]:
                if any(type(row) is not list or len(row) != size for row in values):
                    raise bad_input(tensor, f"has nested data that does not have the shape {shape[:8]}")
                values = [value for row in values for value in row]
        if shape != [len(values)] and not (
            1 < len(shape) <= limits.NESTING and shape[0] >= 0 < min(shape[1:]) and math.prod(shape) == len(values)
        ):
            raise bad_input(
                tensor, f"has {len(values)} values and the shape {shape[:8]}, whose first axis must be the rows"
            )
        columns.append(values)
        counts.add(shape[0])
    if at != len(body):
        raise RequestError(400, "The body has binary data that belongs to no input.")
    if len(counts) > 1:
        raise RequestError(400, f"The inputs have different numbers of rows: {listing(sorted(counts))}.")
    if (rows := counts.pop()) > limits.ROWS:
        raise RequestError(413, f"The request has {rows:,} rows, and the limit is {limits.ROWS:,}.")
    return request, columns, rows
