"""Request bodies, read within the limits."""

import zlib
from collections.abc import Callable

import msgspec
import numpy as np
from msgspec import Raw

from shadowserve.jsontext import standard_json
from shadowserve.services.gateway import limits
from shadowserve.services.gateway.replies import Headers, RequestError, overloaded

_TEXT = msgspec.json.Decoder(str).decode
_SHORT_BYTES = 8192


def inflate(body: bytes, headers: Headers, room: int) -> bytes:
    """Decompress a body. `room` is how many bytes the worker can still hold."""
    encoding = headers[b"content-encoding"].strip().lower()
    # Some Java clients name the character set here.
    if encoding in (b"identity", b"utf-8", b""):
        return body
    if encoding not in (b"gzip", b"deflate"):
        raise RequestError(415, "The Content-Encoding must be gzip or deflate.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        inflated = inflater.decompress(body, min(max(room, 0), limits.BODY_BYTES) + 1)
    except zlib.error:
        inflated = b""
    if len(inflated) > limits.BODY_BYTES:
        raise RequestError(413, f"The body is larger than the limit of {limits.BODY_BYTES >> 20} MB once decompressed.")
    if len(inflated) > room:
        raise overloaded()
    if not inflater.eof or inflater.unused_data:
        raise RequestError(400, f"The body is not one whole {encoding.decode()} stream.")
    return inflated


def parse[Document](body: bytes, decode: Callable[[bytes], Document]) -> Document:
    """A JSON body of some shape. Bare NaN is null."""
    if len(body) > _SHORT_BYTES or body.count(b"[") + body.count(b"{") > limits.NESTING:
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


def _check_nesting(body: bytes) -> None:
    characters = np.frombuffer(body, np.uint8)
    curled = characters | 0x20  # with this bit set, square brackets are curly ones
    if np.count_nonzero(opens := curled == ord("{")) <= limits.NESTING:
        return
    brackets = np.flatnonzero(opens | (curled == ord("}")))
    # Once the escaped quotes are gone, a bracket that follows an odd number of them is part of a text.
    if b"\\" in body:
        characters = np.frombuffer(body.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    odd = np.bitwise_xor.accumulate(np.bitwise_xor.reduceat((characters == ord('"')).view(np.uint8), brackets))
    steps = np.where(opens[brackets], 1, -1)
    steps[1:] *= 1 - odd[:-1]
    if steps.cumsum().max(initial=0) > limits.NESTING:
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
