"""Decides where a prediction request is scored.

Quick ones stay on the event loop. Those that arrive in one turn of it are scored together at its end, which
shares the cost of a kernel call and a journal write, and keeps no lone request waiting. Slow ones go to their
endpoint's lane, whose thread scores together whatever has queued when it is free.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from shadowserve.services.gateway.calls import Answer, Failure, Job
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.gateway.lanes import Lane, Ticket
from shadowserve.services.gateway.replies import Headers, Reply, RequestError, Respond, reply_for

Protocol = Callable[[Endpoint, Headers, bytes], Job]

_INLINE_SECONDS = 0.002
_SECONDS_PER_BYTE = 1e-8
_BYTES_PER_VALUE = 8
_TOO_LATE = RequestError(503, "The deadline has passed.").reply


class Scoring:
    def __init__(self, requests: Counter[str]) -> None:
        self._requests, self._loop = requests, asyncio.get_running_loop()
        self._gathered: dict[tuple[Endpoint, bool], list[tuple[Job, Respond]]] = {}
        self._lanes: dict[str, Lane] = defaultdict(lambda: Lane(_batch))

    def take(self, protocol: Protocol, endpoint: Endpoint, headers: Headers, body: bytes, respond: Respond) -> None:
        """Raises RequestError, or else responds later."""
        rows = 1 + len(body) // (_BYTES_PER_VALUE * (endpoint.row_values + 1))
        if rows * endpoint.row_seconds + len(body) * _SECONDS_PER_BYTE > _INLINE_SECONDS:
            self._lanes[endpoint.name].add(
                (protocol, endpoint, headers, body), partial(self._deliver, endpoint, respond)
            )
            return
        job = protocol(endpoint, headers, body)
        if not self._gathered:
            self._loop.call_soon(self._flush)
        self._gathered.setdefault((endpoint, job.calls.are_vectors), []).append((job, respond))

    def _flush(self) -> None:
        gathered, self._gathered = self._gathered, {}
        for (endpoint, _), waiting in gathered.items():
            for (_, respond), reply in zip(waiting, _serve(endpoint, [job for job, _ in waiting]), strict=True):
                self._deliver(endpoint, respond, reply)

    def _deliver(self, endpoint: Endpoint, respond: Respond, reply: Reply) -> None:
        self._requests[f"{endpoint.name}\t{reply[0]}"] += 1
        respond(reply)


def _batch(tickets: Iterator[Ticket]) -> Iterator[tuple[Ticket, Reply]]:
    groups: dict[tuple[Endpoint, bool], dict[Ticket, Job]] = {}
    rows = 0
    for ticket in tickets:
        protocol, endpoint, headers, body = ticket.work
        try:
            job = protocol(endpoint, headers, body)
        except Exception as error:
            yield ticket, reply_for(error)
            continue
        job.reply = partial(_in_time, ticket, job.reply)
        groups.setdefault((endpoint, job.calls.are_vectors), {})[ticket] = job
        if (rows := rows + len(job.calls.ids)) >= endpoint.batch_rows:
            break
    for (endpoint, _), jobs in groups.items():
        yield from zip(jobs, _serve(endpoint, list(jobs.values())), strict=True)


def _in_time(
    ticket: Ticket, reply: Callable[[list[Answer | Failure]], Reply], results: list[Answer | Failure]
) -> Reply:
    """A caller that has been told 503 was given no answer, so none may be logged."""
    return reply(results) if ticket.claim() else _TOO_LATE


def _serve(endpoint: Endpoint, jobs: list[Job]) -> list[Reply]:
    try:
        return endpoint.serve(jobs)
    except Exception as error:
        # Nothing was logged, so the others can be tried without the request that is to blame.
        return [reply_for(error)] if len(jobs) == 1 else [_serve(endpoint, [job])[0] for job in jobs]
