"""The gateway's own JSON protocol, under /v1."""

from functools import partial
from time import perf_counter
from typing import Any

import msgspec
from msgspec import Raw

from shadowserve.errors import DataError
from shadowserve.models.core.graph import Problem
from shadowserve.models.json_rows import Json
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.bodies import parse, read_text
from shadowserve.services.gateway.calls import Answer, Calls, Failure, Job, failure, new_id
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.gateway.replies import JSON, Headers, Reply, RequestError, encode
from shadowserve.times import parse_time

_ABSENT = Raw()


class _Row(msgspec.Struct, gc=False):
    # Raw keeps the very characters that were sent: an id never passes through a number.
    id: Raw = _ABSENT
    features: Raw = _ABSENT
    time: Raw = _ABSENT
    candidates: Raw = _ABSENT


class _Request(_Row, gc=False):
    rows: list[_Row | float | bool | str | list[Raw] | None] | None = None


_REQUEST = msgspec.json.Decoder(_Request, float_hook=float).decode
_NOT_A_ROW = failure(None, [Problem("rows", 'each row is an object such as {"id": "a-17", "features": {...}}')])


def _add(calls: Calls, row: _Row) -> Failure | None:
    row_id, field = None, "id"
    try:
        row_id = (row.id is not _ABSENT and read_text(row.id)) or new_id()
        if len(row_id) > limits.ID_CHARACTERS:
            row_id = None
            raise ValueError(f"longer than {limits.ID_CHARACTERS} characters")
        field, moment = "time", None
        if row.time is not _ABSENT and (text := read_text(row.time)) is not None:
            moment = parse_time(text)
        if row.features is _ABSENT:
            field = "features"
            raise ValueError('absent; send {"features": {...}}, or {"rows": [...]} for a batch')
    except (ValueError, DataError, msgspec.DecodeError) as error:
        return failure(row_id, [Problem(field, str(error))])
    calls.ids.append(row_id)
    calls.times.append(moment)
    calls.features.append(row.features if row.candidates is _ABSENT else _with_candidates(row))
    return None


def _with_candidates(row: _Row) -> Json:
    """They are logged as one of the features, where challengers find them."""
    sent = bytes(row.features)
    if sent[:1] != b"{":
        return sent
    return b'%b%b"candidates":%b}' % (sent[:-1], b"," if sent[1:-1].strip() else b"", row.candidates)


def _reply(results: list[Answer | Failure]) -> Reply:
    return 422 if type(results[0]) is Failure else 200, JSON, encode(results[0])


def _batch_reply(unread: list[Failure | None], results: list[Answer | Failure]) -> Reply:
    if len(results) < len(unread):
        remaining = iter(results)
        results = [next(remaining) if one is None else one for one in unread]
    return 200, JSON, encode({"results": results})


def predict(_endpoint: Endpoint, _headers: Headers, body: bytes) -> Job:
    started = perf_counter()
    request = parse(body, _REQUEST)
    calls = Calls([], [], [])
    if request.rows is None:
        if (failed := _add(calls, request)) is not None:
            raise RequestError(422, failed.error, id=failed.id, fields=failed.fields)
        return Job(calls, _reply, started)
    if request.features is not _ABSENT:
        raise RequestError(400, 'Send "features" for one row or "rows" for a batch, not both.')
    if len(request.rows) > limits.ROWS:
        raise RequestError(413, f"The batch has {len(request.rows):,} rows, and the limit is {limits.ROWS:,}.")
    unread = [_add(calls, row) if type(row) is _Row else _NOT_A_ROW for row in request.rows]
    return Job(calls, partial(_batch_reply, unread), started)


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
        "inputs": [one.document() for one in endpoint.inputs],
        "devices": {name: model.site.device for name, model in endpoint.models.items()},
    }
