"""Decides where a prediction request is scored.

Quick ones stay on the event loop. Those that arrive in one turn of it are scored together at its end, which
shares the cost of a kernel call and a journal write, and keeps no lone request waiting.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial

from shadowserve.services.gateway.calls import Job
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.gateway.lanes import Lanes
from shadowserve.services.gateway.replies import Headers, Reply, Respond, reply_for

Protocol = Callable[[Endpoint, Headers, bytes], Job]

_INLINE_SECONDS = 0.002
_SECONDS_PER_BYTE = 1e-8
_BYTES_PER_VALUE = 8


class Scoring:
    def __init__(self, lanes: Lanes, requests: Counter[str]) -> None:
        self._lanes, self._requests, self._loop = lanes, requests, asyncio.get_running_loop()
        self._gathered: dict[tuple[Endpoint, bool], list[tuple[Job, Respond]]] = {}

    def take(self, protocol: Protocol, endpoint: Endpoint, headers: Headers, body: bytes, respond: Respond) -> None:
        """Raises RequestError, or else responds later."""
        rows = 1 + len(body) // (_BYTES_PER_VALUE * (len(endpoint.inputs) + 1))
        if rows * endpoint.row_seconds + len(body) * _SECONDS_PER_BYTE > _INLINE_SECONDS:
            self._lanes.run(
                endpoint.name,
                lambda: endpoint.serve([protocol(endpoint, headers, body)])[0],
                partial(self._deliver, endpoint, respond),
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


def _serve(endpoint: Endpoint, jobs: list[Job]) -> list[Reply]:
    try:
        return endpoint.serve(jobs)
    except Exception as error:
        # Nothing was logged, so the others can be tried without the request that is to blame.
        return [reply_for(error)] if len(jobs) == 1 else [_serve(endpoint, [job])[0] for job in jobs]
