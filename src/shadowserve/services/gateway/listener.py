"""Accepts connections, and never so many that the worker runs out of file descriptors.

The event loop's own server accepts without bound, and tells no protocol of a connection until its TLS handshake
is over. A burst of callers could then take the descriptors that the journal, reloads and child processes need.
"""

import asyncio
import math
import resource
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ssl import SSLContext

from shadowserve.services.gateway import limits
from shadowserve.services.gateway.connection import Connection, Traffic
from shadowserve.services.gateway.replies import STATUS_LINES, overloaded
from shadowserve.services.logs import log

_RESERVED_FILES = 256  # for the worker's own use, and for connections that are being refused
_REFUSING_AT_ONCE = 64
_ACCEPTS_PER_TURN = 16
_WANTED_FILES = 2 * limits.CONNECTIONS
_RETRY_SECONDS = 0.1
_LOG_SECONDS = 10.0

_STATUS, _HEADERS, _BODY = overloaded().reply
_REFUSAL = b"%s%sconnection: close\r\ncontent-length: %d\r\n\r\n%s" % (
    STATUS_LINES[_STATUS],
    _HEADERS,
    len(_BODY),
    _BODY,
)


def raise_file_limit() -> int:
    """Raise this process's soft limit on open files. Returns the number of connections that it has room for."""
    soft, hard = (
        _WANTED_FILES if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < (wanted := min(hard, _WANTED_FILES)):
        with suppress(OSError, ValueError):  # a sandbox may forbid it
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            soft = wanted
    connections = min(limits.CONNECTIONS, max(soft - _RESERVED_FILES, soft // 8))
    if connections < limits.CONNECTIONS:
        log.warning(
            "connection limit lowered; raise the hard limit on open files",
            connections=connections,
            open_files=soft,
            needed=limits.CONNECTIONS + _RESERVED_FILES,
        )
    return connections


def install(traffic: Traffic, most: int) -> None:
    """Have the running loop give uvicorn a Listener when it asks for a server. uvicorn has no setting for this."""

    async def create_server(
        connect: Callable[[], Connection], *, sock: socket.socket, ssl: SSLContext | None, backlog: int
    ) -> Listener:
        sock.listen(backlog)
        return Listener(sock, ssl, connect, traffic, most)

    vars(asyncio.get_running_loop())["create_server"] = create_server


class Listener:
    """Holds up to `most` connections, counted from the moment of accepting. Further ones are answered 503."""

    def __init__(
        self,
        listening: socket.socket,
        tls: SSLContext | None,
        connect: Callable[[], Connection],
        traffic: Traffic,
        most: int,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._listening = listening
        self._connect = connect
        self._traffic = traffic
        self._most = most
        self._attach = partial(self._loop.connect_accepted_socket, ssl=tls)
        self._opening: set[asyncio.Task[None]] = set()
        self._refusing: deque[asyncio.Task[None]] = deque()  # the oldest first
        self._logged_at = -math.inf
        listening.setblocking(False)
        self._listen()

    def _listen(self) -> None:
        if self._listening.fileno() >= 0:
            self._loop.add_reader(self._listening.fileno(), self._accept)

    def _accept(self) -> None:
        """A few connections in each turn of the loop, which spreads a burst over the workers."""
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                accepted = self._listening.accept()[0]
            except BlockingIOError, ConnectionError:  # another worker took it, or the caller has left
                return
            except OSError as error:
                self._warn("cannot accept connections", reason=error.strerror)
                self._loop.remove_reader(self._listening.fileno())
                self._loop.call_later(_RETRY_SECONDS, self._listen)
                return
            self._admit(accepted)

    def _admit(self, accepted: socket.socket) -> None:
        if len(self._traffic.admitted) < self._most:
            self._traffic.admitted.add(connection := self._connect())
            self._opening.add(task := self._loop.create_task(self._open(accepted, connection)))
            task.add_done_callback(self._opening.discard)
            return
        self._traffic.refused(_STATUS)
        self._warn("refusing connections", limit=self._most)
        if len(self._refusing) >= _REFUSING_AT_ONCE:
            self._refusing.popleft().cancel()
        self._refusing.append(self._loop.create_task(self._refuse(accepted)))

    async def _open(self, accepted: socket.socket, connection: Connection) -> None:
        with suppress(OSError):  # the handshake failed
            await self._attach(lambda: connection, accepted)
        if connection not in self._traffic.connections:
            self._traffic.admitted.discard(connection)
        elif self._listening.fileno() < 0:  # uvicorn began to shut down before it knew of this one
            connection.shutdown()

    async def _refuse(self, accepted: socket.socket) -> None:
        with suppress(OSError):
            transport, _ = await self._attach(asyncio.Protocol, accepted)
            try:
                if not transport.is_closing():
                    transport.write(_REFUSAL)
                    await asyncio.sleep(limits.LINGER_SECONDS)
            finally:
                transport.abort()

    def _warn(self, event: str, **context: object) -> None:
        if time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            log.warning(event, **context)

    def close(self) -> None:
        """uvicorn calls this and `wait_closed`, and closes the socket itself."""
        self._loop.remove_reader(self._listening.fileno())

    async def wait_closed(self) -> None:
        for task in (*self._opening, *self._refusing):
            task.cancel()
