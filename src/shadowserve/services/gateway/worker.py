"""One gateway worker: its journal, its endpoints, and the threads that look after them."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import closing

from shadowserve import times
from shadowserve.project import Project, store_address
from shadowserve.services import logs, notices
from shadowserve.services.children import Child, ChildError, Limits
from shadowserve.services.gateway import listener, metrics
from shadowserve.services.gateway.connection import Traffic
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.gateway.labelling import Labeller
from shadowserve.services.gateway.roster import Roster
from shadowserve.services.gateway.routes import Routes
from shadowserve.services.shadow.daemons import Keeper
from shadowserve.store.journal import Journal

_SYNC_SECONDS = 0.4
_RELOAD_SECONDS = 0.25
_POST_SECONDS = 0.5
_LAST_SEAL = Limits(seconds=20, megabytes=4096)


class Worker:
    """Make it on the event loop, before any connection is accepted."""

    def __init__(self, project: Project) -> None:
        os.umask(0o077)
        most_connections = listener.raise_file_limit()
        # A thread with a large batch must let the event loop in soon.
        sys.setswitchinterval(0.0005)
        self._project, self._data, self._gateway = project, project.data, os.getppid()
        self._stopping, self._posting = threading.Event(), threading.Lock()
        self.journal, self.metrics = Journal(project.data), metrics.Metrics()
        self.labeller, self._keeper = Labeller(project), Keeper(project)
        self.roster = Roster(project, lambda loaded: Endpoint(loaded, self.journal, self.metrics, project.data))
        self.roster.refresh()
        routes = Routes(self)
        self.traffic = Traffic(routes, routes.refused)
        listener.install(self.traffic, most_connections)
        gc.freeze()
        chores = (
            (self.journal.tend, _SYNC_SECONDS),
            (self.roster.refresh, _RELOAD_SECONDS),
            (self._tend, _POST_SECONDS),
        )
        self._threads = [threading.Thread(target=self._repeat, args=chore, daemon=True) for chore in chores]
        for thread in self._threads:
            thread.start()
        self._watch_connections()

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        while not self._stopping.is_set():
            try:
                chore()
            except Exception as error:
                logs.log_crash("a worker's chore failed", error)
            self._stopping.wait(seconds)

    def _watch_connections(self) -> None:
        self.traffic.enforce_deadlines()
        asyncio.get_running_loop().call_later(0.25, self._watch_connections)

    def _tend(self) -> None:
        if os.getppid() != self._gateway:
            # The supervisor was killed. An orphan would keep the port from the next gateway.
            os.kill(os.getpid(), signal.SIGTERM)
        self._post(times.now())
        self._keeper.tend()

    def _post(self, time: int) -> None:
        with self._posting:
            notice = notices.WorkerNotice(
                os.getpid(), self._gateway, time, self.journal.failure, self.roster.notices(), self.metrics.snapshot()
            )
            notices.post(self._data, f"worker-{self._gateway}-{os.getpid()}", notice)

    def scrape(self) -> bytes:
        self._post(times.now())
        return metrics.scrape(self._data, self._gateway)

    def close(self) -> None:
        """Every answer is in the journal already, for the next sealer or any command. A replica may have neither."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self._keeper.close()
        self.labeller.close()
        self.journal.close()
        self._post(0)
        if store_address() is not None:
            with closing(Child("shadowserve.services.fleet:last_seal", str(self._project.root.resolve()))) as child:
                try:
                    child.call(b"", _LAST_SEAL)
                except ChildError:
                    logs.log.error("the journal was not sealed; keep its folder, and run: shadowserve drain")
