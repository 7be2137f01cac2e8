"""The sealer and the scorer as processes, and the keeper that restarts them. All can be killed at any time."""

import contextlib
import os
import subprocess
import threading
import time
from pathlib import Path
from typing import BinaryIO

from shadowserve import disk, times
from shadowserve.project import Project
from shadowserve.services import children, logs, notices
from shadowserve.services.logs import log

_SECONDS = 0.5
_MAINTENANCE_SECONDS = 15
_NICENESS = {"run_sealer": 10, "run_scorer": 19}


class Keeper:
    """Every worker has one. The one that holds the lock runs the two processes."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._lock: BinaryIO | None = None
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def tend(self) -> None:
        self._lock = self._lock or disk.try_lock(self._project.data / "locks" / "keeper")
        if self._lock:
            for name, niceness in _NICENESS.items():
                process = self._processes.get(name)
                if process is not None and process.poll() is not None:
                    log.warning("restarting", process=name.removeprefix("run_"), status=process.returncode)
                    children.stop(process)
                if process is None or process.returncode is not None:
                    self._processes[name] = children.start(
                        f"{__name__}:{name}", str(self._project.root.resolve()), niceness=niceness
                    )

    def close(self) -> None:
        for process in self._processes.values():
            children.stop(process)
        if self._lock is not None:
            self._lock.close()


def _problem(error: Exception, known: str | None, event: str) -> str:
    problem = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if problem != known:
        logs.log_crash(event, error)
    return problem


def run_sealer(root: str) -> None:
    from shadowserve.services.fleet import Reporter
    from shadowserve.store.alerts import fetch_alerts
    from shadowserve.store.tables import Store

    logs.configure()
    project, problem = Project(Path(root)), None
    reporter = Reporter(Store(project.data))
    threading.Thread(target=_run_upkeep, args=(project,), daemon=True).start()
    for _ in children.ticks(_SECONDS):
        try:
            if reporter.seal():
                fetch_alerts(project.data)
            problem = None
        except Exception as error:
            problem = _problem(error, problem, "sealing failed")
        notices.post(project.data, "sealer", notices.SealerNotice(os.getpid(), times.now(), problem))


def _run_upkeep(project: Project) -> None:
    from shadowserve.services.shadow.maintenance import Maintenance

    maintenance, problem = Maintenance(project), None
    for _ in children.ticks(_MAINTENANCE_SECONDS):
        try:
            maintenance.run()
            problem = None
        except Exception as error:
            problem = _problem(error, problem, "maintenance of the store failed")
        notices.post(project.data, "maintenance", maintenance.notice(problem))


def run_scorer(root: str) -> None:
    from shadowserve.services.shadow.scorer import Scorer, lock_path

    logs.configure()
    project, problem = Project(Path(root)), None
    with disk.locked(lock_path(project)):
        while True:
            with contextlib.closing(Scorer(project)) as scorer:
                try:
                    while True:
                        started = time.monotonic()
                        if not scorer.step(2 * _SECONDS):
                            time.sleep(max(_SECONDS - (time.monotonic() - started), 0))
                except Exception as error:
                    problem = scorer.notice.problem = _problem(error, problem, "scoring failed")
                    notices.post(project.data, "scorer", scorer.notice)
            time.sleep(4 * _SECONDS)
