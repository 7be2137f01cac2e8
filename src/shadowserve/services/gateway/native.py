"""The gateway's own JSON protocol, under /v1."""

import re
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from shadowserve.errors import DataError
from shadowserve.jsontext import decode_features, standard_json
from shadowserve.models.core.graph import Problem
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.endpoint import Answer, Call, Endpoint, Failure, failure, new_id
from shadowserve.services.gateway.replies import JSON, Headers, Reply, RequestError, encode
from shadowserve.times import parse_time

Document = TypeVar("Document")

_ABSENT = Raw()
_TEXT = msgspec.json.Decoder(str).decode
_TEXTS = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")


class _Row(msgspec.Struct, gc=False):
    # Raw keeps the very characters that were sent: an id never passes through a number.
    id: Raw = _ABSENT
    features: Raw = _ABSENT
    time: Raw = _ABSENT


class _Request(_Row, gc=False):
    rows: list[Raw] | None = None


_REQUEST, _ROW = msgspec.json.Decoder(_Request).decode, msgspec.json.Decoder(_Row).decode


def parse(body: bytes, decode: Callable[[bytes], Document]) -> Document:
    """A JSON body of some shape. Bare NaN is null."""
    if body.count(b"[") + body.count(b"{") > limits.NESTING:
        _check_nesting(body)
    try:
        try:
            return decode(body)
        except msgspec.DecodeError:
            return decode(standard_json(body))
    except msgspec.ValidationError as error:
        raise RequestError(400, f"The body does not have the expected shape: {error}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RequestError(400, f"The body is not valid JSON in UTF-8: {error}.") from None


def _is_shallow(brackets: bytes) -> bool:
    """Peels the innermost pairs, a layer at a time."""
    for _ in range(limits.NESTING):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _check_nesting(body: bytes) -> None:
    # Brackets inside texts are rare, so they are only told apart if the quick look fails.
    if not _is_shallow(body.translate(_AS_SQUARE, _NOT_BRACKETS)):
        outside = np.frombuffer(_TEXTS.sub(b"", body).translate(_AS_SQUARE, _NOT_BRACKETS), np.uint8)
        if np.where(outside == ord("["), 1, -1).cumsum().max(initial=0) > limits.NESTING:
            raise RequestError(400, f"The body is nested more than {limits.NESTING} deep, which is the limit.")


def read_text(raw: Raw) -> str | None:
    """A JSON string, or a number's own characters; None for null or nothing. Raises ValueError for the rest."""
    sent = bytes(raw)
    if sent[:1] == b'"':
        return _TEXT(sent)
    if sent in (b"", b"null"):
        return None
    if sent[:1] in b"[{tf":
        raise ValueError("expected text or a number")
    return sent.decode()


def _call(row: _Row) -> Call | Failure:
    row_id, field = None, "id"
    try:
        row_id = read_text(row.id) or new_id()
        if len(row_id) > limits.ID_CHARACTERS:
            row_id = None
            raise ValueError(f"longer than {limits.ID_CHARACTERS} characters")
        field, moment = "time", None
        if row.time is not _ABSENT and (text := read_text(row.time)) is not None:
            moment = parse_time(text)
        field = "features"
        if row.features is _ABSENT:
            raise ValueError('absent; send {"features": {...}}, or {"rows": [...]} for a batch')
        return row_id, moment, decode_features(row.features), row.features
    except (ValueError, DataError, msgspec.DecodeError) as error:
        return failure(row_id, [Problem(field, str(error))])


def _batch_call(raw: Raw) -> Call | Failure:
    try:
        return _call(_ROW(raw))
    except (msgspec.DecodeError, UnicodeError):
        return failure(None, [Problem("rows", 'each row is an object such as {"id": "a-17", "features": {...}}')])


def predict(endpoint: Endpoint, _: Headers, body: bytes) -> Reply:
    started = perf_counter()
    request = parse(body, _REQUEST)
    if request.rows is None:
        call = _call(request)
        if isinstance(call, Failure):
            return 422, JSON, encode(call)
        results = endpoint.answer((call,))
        endpoint.log((call,), results, started)
        return 200 if isinstance(results[0], Answer) else 422, JSON, encode(results[0])

    if request.features is not _ABSENT:
        raise RequestError(400, 'Send "features" for one row or "rows" for a batch, not both.')
    if len(request.rows) > limits.ROWS:
        raise RequestError(413, f"The batch has {len(request.rows):,} rows, and the limit is {limits.ROWS:,}.")
    read = list(map(_batch_call, request.rows))
    calls = [call for call in read if not isinstance(call, Failure)]
    results = endpoint.answer(calls)
    endpoint.log(calls, results, started)
    if len(calls) < len(read):
        remaining = iter(results)
        results = [call if isinstance(call, Failure) else next(remaining) for call in read]
    return 200, JSON, encode({"results": results})


def describe(endpoint: Endpoint) -> dict[str, Any]:
    release, record = endpoint.release, endpoint.record
    classes: object = (
        dict(zip(("negative", "positive"), record.classes, strict=True)) if record.task == "binary" else record.classes
    )
    return {
        "name": endpoint.name,
        "task": record.task,
        "classes": classes,
        "release": endpoint.release_id,
        "champion": {"model": release.champion.model, "threshold": release.champion.threshold},
        "challengers": [
            {"model": one.model, "threshold": one.threshold, "sample": one.share} for one in release.challengers
        ],
        "split": [{"model": one.model, "threshold": one.threshold, "share": one.share} for one in release.split],
        "entity": release.entity,
        "inputs": [
            {"name": one.name, "type": one.type, "optional": one.optional, "categories": one.categories}
            for one in endpoint.inputs
        ],
    }
