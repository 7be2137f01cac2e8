"""What running processes tell each other and `status`, through small files. None of it is needed for safety."""

import contextlib
import os
from collections import Counter
from pathlib import Path

import msgspec
import psutil

from shadowserve import disk, times
from shadowserve.store.alerts import RowCounts
from shadowserve.store.replicas import ModelNotice

SECONDS = tuple(base * 10.0**power for power in range(-5, 1) for base in (1, 2.5, 5))  # latency's buckets

_LIVE_MICROSECONDS = 10_000_000


class EndpointNotice(msgspec.Struct, frozen=True):
    release: str | None  # that is serving
    problem: str | None  # why the one in the file is not
    devices: dict[str, str] = {}  # by live model


class Tallies(msgspec.Struct):
    """Counts since a worker started, keyed by their labels joined with tabs."""

    counters: dict[str, dict[str, float]] = {}
    histograms: dict[str, dict[str, tuple[list[int], float]]] = {}


class WorkerNotice(msgspec.Struct, frozen=True):
    pid: int
    gateway: int  # the process that started the workers
    time: int
    journal: str | None  # why it cannot be written
    endpoints: dict[str, EndpointNotice]
    tallies: Tallies


class ScorerNotice(msgspec.Struct):
    pid: int = 0
    time: int = 0
    problem: str | None = None
    models: dict[str, ModelNotice] = {}


class SealerNotice(msgspec.Struct, frozen=True):
    pid: int = 0
    time: int = 0
    problem: str | None = None


class MaintenanceNotice(msgspec.Struct, frozen=True):
    problem: str | None = None  # why compaction or expiry fails
    damage: int = 0  # missing files and open losses
    lost_rows: int = 0  # in those, as far as they can be counted


def post(data: Path, name: str, notice: msgspec.Struct) -> None:
    # On a full disk the notice only goes stale.
    with contextlib.suppress(OSError):
        disk.make_folder(data / "run")
        draft = data / "run" / f".{name}.{os.getpid()}"
        draft.write_bytes(msgspec.json.encode(notice))
        disk.hand_over(draft)
        draft.replace(data / "run" / f"{name}.json")


def read[Notice: msgspec.Struct](data: Path, pattern: str, kind: type[Notice]) -> list[Notice]:
    notices = []
    for path in (data / "run").glob(f"{pattern}.json"):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            notices.append(msgspec.json.decode(path.read_bytes(), type=kind))
    return notices


def scorer(data: Path) -> ScorerNotice:
    return next(iter(read(data, "scorer", ScorerNotice)), ScorerNotice())


def sealer(data: Path) -> SealerNotice:
    return next(iter(read(data, "sealer", SealerNotice)), SealerNotice())


def maintenance(data: Path) -> MaintenanceNotice:
    return next(iter(read(data, "maintenance", MaintenanceNotice)), MaintenanceNotice())


def live_workers(data: Path, pattern: str = "worker-*") -> list[WorkerNotice]:
    """Those that are running."""
    workers = read(data, pattern, WorkerNotice)
    return [
        worker for worker in workers if times.now() - worker.time < _LIVE_MICROSECONDS and psutil.pid_exists(worker.pid)
    ]


def rows_by_endpoint(data: Path) -> dict[str, RowCounts]:
    """Of the gateway that was running last, with its workers that have died."""
    workers = read(data, "worker-*", WorkerNotice)
    gateway = max(workers, key=lambda worker: worker.time).gateway if workers else 0
    totals = {"rows": Counter[str](), "row_errors": Counter[str]()}
    for worker in (worker for worker in workers if worker.gateway == gateway):
        for name, total in totals.items():
            for key, count in worker.tallies.counters.get(name, {}).items():
                total[key.partition("\t")[0]] += int(count)
    answered, refused = totals.values()
    return {name: RowCounts(gateway, answered[name], refused[name]) for name in answered + refused}


def forget_workers(data: Path) -> None:
    """Drop what the workers of gateways that have ended left behind."""
    running = {str(worker.gateway) for worker in live_workers(data)} - {str(os.getpid())}
    for path in (data / "run").glob("worker-*.json"):
        if path.name.split("-")[1] not in running:
            path.unlink(missing_ok=True)
