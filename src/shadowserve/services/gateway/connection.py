"""One HTTP/1.1 connection, in the place of uvicorn's.

A prediction takes less time than the task, events and timer that ASGI spends on a request, so requests
are answered straight from the parser's callback. uvicorn still sets up TLS and shuts down.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import httptools

from shadowserve.services.gateway import limits
from shadowserve.services.gateway.bodies import inflate
from shadowserve.services.gateway.replies import (
    STATUS_LINES,
    Handler,
    Headers,
    Reply,
    RequestError,
    overloaded,
    reply_for,
)

Router = Callable[[bytes, bytes, Headers, str], Handler]
"""From a method, a target, headers and the peer's address. Raises RequestError before the body is read."""

_REMEMBERED_HEADS, _REMEMBERED_BYTES = 2048, 2048
_SMALL_BODY = 16 << 10  # a remembered head skips the check of HELD_BYTES, so its body must be small
_TOO_LARGE = RequestError(413, f"The body is larger than the limit of {limits.BODY_BYTES >> 20} MB.")
_HEADERS_TOO_LARGE = RequestError(431, f"The headers are larger than {limits.HEADER_BYTES >> 10} KB.")
_OVERLOADED = overloaded()
_BLANK_LINE = b"\r\n\r\n"
_CHUNK_FRAMING = 16  # at most this many bytes of an unfinished chunk are its size and line ends


@dataclass(slots=True)
class Head:
    """What a request's line and headers come to."""

    handler: Handler | RequestError
    headers: Headers
    size: int  # of the body
    keep_alive: bool
    wants_body: bool = True

    def is_plain(self) -> bool:
        """Whether it may be remembered."""
        is_accepted = not isinstance(self.handler, RequestError)
        return is_accepted and self.keep_alive and self.size <= _SMALL_BODY and b"expect" not in self.headers


@dataclass
class Traffic:
    """What one worker's connections share."""

    route: Router
    refused: Callable[[int], None]
    connections: set[Connection] = field(default_factory=set)
    admitted: set[Connection] = field(default_factory=set)  # those, and the ones that are still being opened
    heads: dict[tuple[str, bytes], Head] = field(default_factory=dict)  # by peer and bytes
    held_bytes: int = 0

    def enforce_deadlines(self) -> None:
        now = time.monotonic()
        for connection in list(self.connections):
            connection.check(now)


class Connection(asyncio.Protocol):
    def __init__(self, traffic: Traffic, server_state: Any, **_: object) -> None:
        self._traffic, self._server = traffic, server_state
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: Headers = {}
        self._body = bytearray()
        self._handler: Handler | RequestError | None = None  # None until the headers are complete
        self._header_bytes = 0  # of the request being read: all that is neither its body nor the framing of chunks
        self._body_bytes = self._chunk_start = self._content_length = self._held = 0
        self._tail = b""  # the last three bytes that were parsed
        self._backlog: deque[tuple[Head, bytes]] = deque()
        self._current: Head | None = None  # of the request whose reply is awaited
        self._latest: Head | None = None
        self._is_reading = self._is_ending = self._is_deaf = self._is_blocked = False
        self._activity, self._seen, self._since = 0, -1, 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._peer = str((transport.get_extra_info("peername") or [""])[0])
        self._server.connections.add(self)
        self._traffic.connections.add(self)

    def connection_lost(self, _: Exception | None) -> None:
        self._server.connections.discard(self)
        self._traffic.connections.discard(self)
        self._traffic.admitted.discard(self)
        self._backlog.clear()
        self._body.clear()
        # A queued request keeps its body until its turn comes, although nobody waits for the answer.
        self._hold((0 if self._current is None else self._current.size) - self._held)
        del self._parser  # it refers back to this object

    def eof_received(self) -> bool:
        """A caller that has finished sending may still be waiting for its answer."""
        self._is_ending = True
        return self._current is not None and self._transport.get_extra_info("sslcontext") is None

    def pause_writing(self) -> None:
        self._is_blocked = True
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._is_blocked = False
        self._drain()

    def data_received(self, data: bytes) -> None:
        """A caller sends the same few heads again and again, so what the parser made of each is remembered."""
        is_idle = not (self._is_reading or self._is_deaf or self._is_blocked or self._backlog) and self._current is None
        if not is_idle or (end := data.find(b"\r\n\r\n", 0, _REMEMBERED_BYTES) + 4) < 4:
            self._parse(data)
            return
        key, heads = (self._peer, data[:end]), self._traffic.heads
        if (head := heads.get(key)) is not None and head.size == len(data) - end:
            self._hold(head.size)
            self._begin(head, data[end:])
            self._activity += 1
            return
        self._latest = None
        self._parse(data)
        if (head := self._latest) is not None and head.size == len(data) - end and head.is_plain():
            if len(heads) >= _REMEMBERED_HEADS:
                heads.clear()
            heads[key] = head

    def _parse(self, data: bytes) -> None:
        """The parser does not say where a head or a request ends, so it is fed pieces that never span such a place."""
        start = 0
        while start < len(data) and not self._is_deaf:
            end = self._end_of_piece(data, start)
            piece = data[start:end]
            self._header_bytes += len(piece)
            self._feed(piece)
            if not self._is_reading:
                self._header_bytes = 0
            elif self._header_bytes > limits.HEADER_BYTES + _CHUNK_FRAMING:
                self._give_up(_HEADERS_TOO_LARGE)
            start = end
        self._tail = (self._tail + data[-3:])[-3:]

    def _end_of_piece(self, data: bytes, start: int) -> int:
        """A body of a stated length ends there. A head ends with a blank line, and so does a chunked body."""
        if self._content_length:
            return start + self._content_length - self._body_bytes
        if start == 0 and self._is_reading and (split := (self._tail + data[:3]).find(_BLANK_LINE)) >= 0:
            return split + len(_BLANK_LINE) - len(self._tail)
        found = data.find(_BLANK_LINE, start)
        return len(data) if found < 0 else found + len(_BLANK_LINE)

    def _feed(self, piece: bytes) -> None:
        try:
            self._parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            self._decline_upgrade()
        except httptools.HttpParserError:
            self._give_up(RequestError(400, "The request is not valid HTTP/1.1."))

    def _decline_upgrade(self) -> None:
        """Java offers HTTP/2 with every call, and the parser would then skip the body. Parse the head again without."""
        method, headers = self._parser.get_method(), self._headers
        if headers.pop(b"upgrade", None) is None:
            self._give_up(RequestError(405, "The gateway is no proxy."))
            return
        lines = [b"%s %s HTTP/1.1" % (method, self._target), *(b"%s: %s" % pair for pair in headers.items())]
        self._parser = httptools.HttpRequestParser(self)
        self._feed(b"\r\n".join(lines) + _BLANK_LINE)

    def on_message_begin(self) -> None:
        self._target, self._headers, self._handler = b"", {}, None
        self._body_bytes = self._chunk_start = 0
        self._is_reading = True
        self._activity += 1

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._handler is None:  # and not a trailer
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self._header_bytes > limits.HEADER_BYTES:
            self._give_up(_HEADERS_TOO_LARGE)
        if self._parser.should_upgrade() or self._is_deaf:
            return
        headers = self._headers
        try:
            self._handler = self._traffic.route(self._parser.get_method(), self._target, headers, self._peer)
        except RequestError as error:
            self._handler = error
        self._content_length = int(headers.get(b"content-length", 0))
        if self._content_length > limits.BODY_BYTES:
            self._give_up(self._handler if isinstance(self._handler, RequestError) else _TOO_LARGE)
        elif b"expect" in headers and self._current is None:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self._body_bytes += len(chunk)
        self._header_bytes -= len(chunk)
        if self._body_bytes > limits.BODY_BYTES:
            self._give_up(_TOO_LARGE)
        elif not isinstance(self._handler, RequestError) and not self._is_deaf:
            self._body += chunk
            self._hold(len(chunk))
            if self._traffic.held_bytes > limits.HELD_BYTES:
                self._handler = _OVERLOADED
                self._drop_body()

    def on_chunk_complete(self) -> None:
        self._header_bytes -= len(b"%x\r\n\r\n" % (self._body_bytes - self._chunk_start))
        self._chunk_start = self._body_bytes

    def on_message_complete(self) -> None:
        if self._header_bytes > limits.HEADER_BYTES:
            self._give_up(_HEADERS_TOO_LARGE)
        if self._handler is None or self._is_deaf:
            return
        self._is_reading, self._content_length = False, 0
        self._activity += 1
        body, parser = bytes(self._body), self._parser
        self._body.clear()
        keep_alive, wants_body = parser.should_keep_alive(), parser.get_method() != b"HEAD"
        self._latest = Head(self._handler, self._headers, len(body), keep_alive, wants_body)
        self._backlog.append((self._latest, body))
        self._drain()

    def _drop_body(self) -> None:
        self._hold(-len(self._body))
        self._body.clear()

    def _hold(self, size: int) -> None:
        self._held += size
        self._traffic.held_bytes += size

    def _drain(self) -> None:
        """Answer requests in the order in which they came."""
        while self._backlog and self._current is None and not self._is_blocked:
            self._begin(*self._backlog.popleft())
        if self._backlog:
            self._transport.pause_reading()
        elif not self._is_blocked and not self._transport.is_reading() and not self._transport.is_closing():
            self._transport.resume_reading()

    def _begin(self, head: Head, body: bytes) -> None:
        handler, headers = head.handler, head.headers
        reply: Reply | None
        try:
            if isinstance(handler, RequestError):
                reply = handler.reply
                self._traffic.refused(reply[0])
            else:
                if b"content-encoding" in headers:
                    body = inflate(body, headers, limits.HELD_BYTES - self._traffic.held_bytes + head.size)
                    self._hold(len(body) - head.size)
                    head = replace(head, size=len(body))
                reply = handler(headers, body, self._finish)
        except Exception as error:
            reply = reply_for(error)
        if reply is None:
            self._current = head
        else:
            self._send(reply, head)

    def _finish(self, reply: Reply) -> None:
        head, self._current = self._current, None
        self._activity += 1
        if head is not None and not self._transport.is_closing():
            self._send(reply, head)
            if self._backlog:
                self._drain()
        elif head is not None:
            self._hold(-head.size)

    def _send(self, reply: Reply, head: Head) -> None:
        status, headers, body = reply
        self._hold(-head.size)
        is_last = not head.keep_alive or (self._is_ending and not self._backlog)
        headers += b"connection: close\r\n" if is_last else b"connection: keep-alive\r\n"
        self._transport.write(
            b"%s%scontent-length: %d\r\n\r\n%s"
            % (STATUS_LINES[status], headers, len(body), body if head.wants_body else b"")
        )
        if is_last:
            self._backlog.clear()
            if self._is_deaf:
                asyncio.get_running_loop().call_later(limits.LINGER_SECONDS, self._transport.close)
            else:
                self._is_deaf = True
                self._transport.close()

    def _give_up(self, error: RequestError) -> None:
        """Refuse the request that is being read, and take no more."""
        if not self._is_deaf:
            self._is_deaf, self._is_reading = True, False
            self._drop_body()
            self._backlog.append((Head(error, {}, 0, keep_alive=False), b""))
            self._drain()

    def check(self, now: float) -> None:
        """Called a few times a second, which spares each request a timer."""
        if self._activity != self._seen or self._current is not None:
            self._seen, self._since = self._activity, now
        elif now - self._since > limits.READ_SECONDS and (self._is_blocked or self._transport.is_closing()):
            self._transport.abort()
        elif now - self._since > limits.READ_SECONDS and self._is_reading:
            self._give_up(RequestError(408, f"The request did not arrive within {limits.READ_SECONDS:g} s."))
        elif now - self._since > (limits.IDLE_SECONDS if self._activity else 6 * limits.READ_SECONDS):
            self._transport.close()

    def retire(self, within: float) -> None:
        """uvicorn calls this and `shutdown`."""
        self._is_ending = True

    def shutdown(self) -> None:
        self._is_ending = True
        # A request may be on its way already, so an idle connection gets a moment to deliver it.
        asyncio.get_running_loop().call_later(0.25, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if not self._is_reading and self._current is None and not self._backlog:
            self._transport.close()
