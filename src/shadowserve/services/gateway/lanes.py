"""Work that would hold up the event loop runs in a thread per endpoint, behind a short queue."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from shadowserve.services.gateway import limits
from shadowserve.services.gateway.replies import Reply, RequestError, Respond, reply_for


class Lanes:
    def __init__(self) -> None:
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._waiting: Counter[str] = Counter()
        self._tasks: set[asyncio.Future[None]] = set()

    def run(
        self, lane: str, work: Callable[[], Reply], respond: Respond, patience: float = 3 * limits.WAIT_SECONDS
    ) -> None:
        """Call this from the event loop. Raises RequestError, or else responds later."""
        if self._waiting[lane] >= limits.WAITING:
            raise RequestError(503, "Too many requests are waiting for this endpoint. Try again shortly.")
        queued = time.monotonic()

        def start() -> Reply:
            if time.monotonic() - queued > limits.WAIT_SECONDS:
                raise RequestError(
                    503, f"The request waited over {limits.WAIT_SECONDS:g} s for its turn. Try again shortly."
                )
            return work()

        if lane not in self._threads:
            self._threads[lane] = ThreadPoolExecutor(1)
        future = asyncio.get_running_loop().run_in_executor(self._threads[lane], start)
        self._waiting[lane] += 1
        self._tasks.add(task := asyncio.ensure_future(self._wait(lane, future, respond, patience)))
        task.add_done_callback(self._tasks.discard)

    async def _wait(self, lane: str, future: "asyncio.Future[Reply]", respond: Respond, patience: float) -> None:
        try:
            reply = await asyncio.wait_for(future, patience)
        except TimeoutError:
            reply = RequestError(503, f"The request was not answered within {patience:g} s.").reply
        except Exception as error:
            reply = reply_for(error)
        self._waiting[lane] -= 1
        respond(reply)

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)
