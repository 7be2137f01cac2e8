"""Child processes that answer calls, can be killed at any moment, and never outlive their parent."""

import contextlib
import importlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection

import psutil

IDLE = 20  # a niceness that, on Linux, also leaves the process's core looking free to any other that wakes

_POLL_SECONDS = 0.1


class ChildError(Exception):
    """The child died, or was killed for passing a limit."""


@dataclass(frozen=True)
class Limits:
    seconds: float
    megabytes: float


def start(target: str, *arguments: str, niceness: int = 0, keep: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
    """Run the function `module:name` in a new interpreter, which ends when this process does."""
    command = [sys.executable, "-P", "-m", __name__, target, str(niceness), *arguments]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.__stderr__, pass_fds=keep, env=environment)


def stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


class Child:
    """A child whose function takes the arguments and returns a handler from bytes to bytes."""

    def __init__(self, target: str, *arguments: str, niceness: int = 0) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = start(
                f"{__name__}:answer",
                str(theirs.fileno()),
                target,
                *arguments,
                niceness=niceness,
                keep=(theirs.fileno(),),
            )
        self._connection = Connection(ours.detach())
        self._watched = psutil.Process(self._process.pid)
        self._is_ready = False

    def call(self, message: bytes, limits: Limits) -> bytes:
        try:
            if not self._is_ready:
                # Starting may include compiling the kernel, which is no model's fault.
                self._receive(Limits(max(limits.seconds, 120), limits.megabytes))
                self._is_ready = True
            # Sent from a thread, because a child that has stopped would block the sending.
            sender = threading.Thread(target=self._send, args=(message,), daemon=True)
            if len(message) < select.PIPE_BUF:
                sender.run()
            else:
                sender.start()
            return self._receive(limits)
        except EOFError, OSError, psutil.Error:
            self.close()
            code = self._process.returncode
            raise ChildError(
                f"its process died ({signal.Signals(-code).name if code < 0 else f'exit status {code}'})"
            ) from None
        except ChildError:
            self.close()
            raise

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            self._connection.send_bytes(message)

    def _receive(self, limits: Limits) -> bytes:
        spent, used = 0.0, sum(self._watched.cpu_times()[:2])
        while not self._connection.poll(_POLL_SECONDS):
            # Time spent waiting for a busy processor is not held against the child.
            before, used = used, sum(self._watched.cpu_times()[:2])
            spent += used - before if self._watched.status() == psutil.STATUS_RUNNING else _POLL_SECONDS
            if spent > limits.seconds:
                raise ChildError(f"it gave no answer within {limits.seconds:g} s")
            if self.is_bloated(limits):
                raise ChildError(f"it used more than {limits.megabytes:g} MB of memory")
        return self._connection.recv_bytes()

    def is_bloated(self, limits: Limits) -> bool:
        return self._watched.memory_info().rss > limits.megabytes * 2**20

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """May be called from any thread; a call that is in progress then fails."""
        self._process.kill()

    def close(self) -> None:
        if not self._connection.closed:
            stop(self._process)
            self._connection.close()


def _find(target: str) -> Callable[..., Callable[[bytes], bytes]]:
    module, _, name = target.partition(":")
    function: Callable[..., Callable[[bytes], bytes]] = getattr(importlib.import_module(module), name)
    return function


def answer(descriptor: str, target: str, *arguments: str) -> None:
    connection = Connection(int(descriptor))
    handle = _find(target)(*arguments)
    with contextlib.suppress(EOFError, ConnectionError):
        connection.send_bytes(b"")
        while True:
            connection.send_bytes(handle(connection.recv_bytes()))


def ticks(seconds: float) -> Iterator[None]:
    """Yields about once in so many seconds, or at once if the work took longer."""
    while True:
        started = time.monotonic()
        yield
        time.sleep(max(seconds - (time.monotonic() - started), 0.01))


def _follow_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os._exit(0)


if __name__ == "__main__":
    # The parent decides when its children stop, although a terminal or a supervisor signals them all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.umask(0o077)
    os.nice(int(sys.argv[2]))
    if int(sys.argv[2]) >= IDLE and hasattr(os, "SCHED_IDLE"):
        with contextlib.suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    threading.Thread(target=_follow_parent, daemon=True).start()
    _find(sys.argv[1])(*sys.argv[3:])
