"""Work that would hold up the event loop runs in a thread per lane, behind a short queue with a deadline."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from shadowserve.services.gateway import limits
from shadowserve.services.gateway.replies import Reply, RequestError, Respond, reply_for

_FULL = "Too many requests are waiting for this endpoint. Try again shortly."


@dataclass(eq=False)
class Ticket:
    """A request in a lane. Either its thread or its deadline answers it: whichever claims it first."""

    work: Any
    respond: Respond
    timer: asyncio.TimerHandle = field(init=False)
    _claims: list[int] = field(default_factory=list)

    def claim(self) -> bool:
        """True again for the thread that has it."""
        self._claims.append(threading.get_ident())
        return self._claims[0] == threading.get_ident()


Turn = Callable[[Iterator[Ticket]], Iterable[tuple[Ticket, Reply]]]
"""Takes as many of the waiting tickets as it wants to handle together, and gives their replies."""


def one_by_one(tickets: Iterator[Ticket]) -> Iterator[tuple[Ticket, Reply]]:
    """For work that is a function which gives a reply."""
    for ticket in islice(tickets, 1):
        try:
            yield ticket, ticket.work()
        except Exception as error:
            yield ticket, reply_for(error)


class Lane:
    """Make and call it on the event loop. `patience` is the time from queueing to the reply."""

    def __init__(self, turn: Turn = one_by_one, patience: float = 3 * limits.WAIT_SECONDS) -> None:
        self._turn, self._patience, self._loop = turn, patience, asyncio.get_running_loop()
        self._queue: deque[Ticket] = deque()
        self._arrived, self._taking, self._unanswered = threading.Event(), threading.Lock(), 0
        threading.Thread(target=self._work, daemon=True).start()

    def add(self, work: object, respond: Respond) -> None:
        """Raises RequestError, or else responds later."""
        if self._unanswered >= limits.WAITING:
            raise RequestError(503, _FULL)
        ticket, self._unanswered = Ticket(work, respond), self._unanswered + 1
        ticket.timer = self._loop.call_later(limits.WAIT_SECONDS, self._waited, ticket)
        self._queue.append(ticket)
        # At the end of this turn of the loop, so that requests which arrive together start together.
        self._loop.call_soon(self._arrived.set)

    def _next(self) -> Ticket | None:
        with self._taking:
            return self._queue.popleft() if self._queue else None

    def _work(self) -> None:
        while self._arrived.wait():
            self._arrived.clear()
            while self._queue:
                self._take_turn()

    def _take_turn(self) -> None:
        """A function of its own, so that an idle thread keeps no request's body alive."""
        replies = [(ticket, reply) for ticket, reply in self._turn(iter(self._next, None)) if ticket.claim()]
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._deliver, replies)

    def _waited(self, ticket: Ticket) -> None:
        with self._taking:
            if is_waiting := ticket in self._queue:
                self._queue.remove(ticket)
        if is_waiting:
            self._expire(ticket, f"The request waited over {limits.WAIT_SECONDS:g} s for its turn. Try again shortly.")
        else:
            message = f"The request was not answered within {self._patience:g} s."
            ticket.timer = self._loop.call_later(self._patience - limits.WAIT_SECONDS, self._expire, ticket, message)

    def _expire(self, ticket: Ticket, message: str) -> None:
        if ticket.claim():
            self._deliver([(ticket, RequestError(503, message).reply)])

    def _deliver(self, replies: list[tuple[Ticket, Reply]]) -> None:
        for ticket, reply in replies:
            ticket.timer.cancel()
            self._unanswered -= 1
            ticket.respond(reply)
