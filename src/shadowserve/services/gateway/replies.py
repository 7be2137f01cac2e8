"""Requests and replies as the gateway's routes see them."""

from collections.abc import Callable
from http import HTTPStatus

import msgspec

from shadowserve.errors import DeviceError
from shadowserve.services.logs import log_crash

type Headers = dict[bytes, bytes]  # names in lower case
type Reply = tuple[int, bytes, bytes]  # status, further header lines, body
type Respond = Callable[[Reply], None]
type Handler = Callable[[Headers, bytes, Respond], Reply | None]
"""Takes a request's headers and body. Gives a reply, or else responds later, from the event loop."""

JSON = b"content-type: application/json\r\n"
_FURTHER = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}
STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}

encode = msgspec.json.Encoder().encode


class RequestError(Exception):
    """Ends a request with a status and a message."""

    def __init__(self, status: int, message: str, headers: bytes = b"", **more: object) -> None:
        self.reply: Reply = (status, JSON + _FURTHER.get(status, b"") + headers, encode({"error": message, **more}))


def overloaded() -> RequestError:
    return RequestError(503, "The gateway is overloaded. Try again shortly.")


def reply_for(error: Exception) -> Reply:
    if isinstance(error, RequestError):
        return error.reply
    if isinstance(error, DeviceError):
        log_crash("a device failed", error)
        return RequestError(503, str(error)).reply
    log_crash("request failed", error)
    return RequestError(500, "The gateway failed on this request, and logged no prediction for it.").reply


def json_reply(document: object, status: int = 200) -> Reply:
    return status, JSON, encode(document)
