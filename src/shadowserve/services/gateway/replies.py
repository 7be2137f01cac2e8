"""Requests and replies as the gateway's routes see them."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeAlias

import msgspec

Headers: TypeAlias = dict[bytes, bytes]  # names in lower case
Reply: TypeAlias = tuple[int, bytes, bytes]  # status, further header lines, body
Outcome: TypeAlias = Reply | Awaitable[Reply]
Handler: TypeAlias = Callable[[Headers, bytes], Outcome]

JSON = b"content-type: application/json\r\n"
_FURTHER = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}
STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}

encode = msgspec.json.Encoder().encode


class RequestError(Exception):
    """Ends a request with a status and a message."""

    def __init__(self, status: int, message: str, headers: bytes = b"", **more: object) -> None:
        self.reply: Reply = (status, JSON + _FURTHER.get(status, b"") + headers, encode({"error": message, **more}))


def json_reply(document: object, status: int = 200) -> Reply:
    return status, JSON, encode(document)
