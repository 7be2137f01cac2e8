"""A small pool of low-priority processes that score logged rows, each with a deadline and a memory limit."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import ProjectError
from shadowserve.project import Project
from shadowserve.services.children import IDLE, Child, ChildError, Limits
from shadowserve.services.shadow.messages import Reply, Request
from shadowserve.store.tables import SCORES, embeddings

MOST_PROCESSES = 4
ROW_COLUMNS = ("source", "sequence", "endpoint", "received", "release", "model", "features")
_MESSAGE_BYTES = 16 << 20
_PATIENCE_SECONDS = 1.0  # for a busy process, before another is started


class UnusableError(Exception):
    """A model cannot score at all for now."""


class RefusedError(UnusableError):
    """Its bundle is absent or wrong, or does not fit the endpoint."""


@dataclass(frozen=True)
class Scored:
    rows: pa.Table  # those that were given, or the first of them
    scores: pa.Table
    seconds: float | None = None
    device: str | None = None


def _setting(name: str, default: float) -> float:
    try:
        return float(os.environ.get(name) or default)
    except ValueError:
        raise ProjectError(f'{name} must be a number, not "{os.environ[name]}".') from None


def limits() -> Limits:
    return Limits(_setting("SHADOWSERVE_SCORER_SECONDS", 30), _setting("SHADOWSERVE_SCORER_MEGABYTES", 4096))


class ScorerPool:
    """Safe to share among threads."""

    def __init__(self, project: Project) -> None:
        self._folders = (str(project.root.resolve()), str(project.data))
        self._limits = limits()
        self._idle: list[Child] = []
        self._busy: dict[Child, float] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    @contextmanager
    def _borrowed(self) -> Iterator[Child]:
        with self._changed:
            while not self._idle and not self._is_closed:
                stuck = all(time.monotonic() - since > 2 * _PATIENCE_SECONDS for since in self._busy.values())
                spare_cores = len(self._busy) < (os.cpu_count() or 1) // 2
                if len(self._busy) < MOST_PROCESSES and (stuck or spare_cores):
                    self._idle.append(
                        Child("shadowserve.services.shadow.challenger:serve", *self._folders, niceness=IDLE)
                    )
                else:
                    self._changed.wait(_PATIENCE_SECONDS / 4)
            if self._is_closed:
                raise UnusableError("the scorer is stopping")
            child = self._idle.pop()
            self._busy[child] = time.monotonic()
        try:
            yield child
        finally:
            with self._changed:
                del self._busy[child]
                if child.is_alive() and not child.is_bloated(self._limits) and not self._is_closed:
                    self._idle.append(child)
                else:
                    child.close()
                self._changed.notify()

    def _ask(self, model: str, release: str, features: pa.ChunkedArray) -> Reply:
        """Raises UnusableError if the model does not load, and ChildError if the rows may be to blame."""

        def call(rows: bytes) -> Reply:
            message = msgspec.msgpack.encode(Request(model, release, b"[" + rows + b"]"))
            reply = msgspec.msgpack.decode(child.call(message, self._limits), type=Reply)
            if reply.refusal is not None:
                raise RefusedError(reply.refusal)
            if reply.crash is not None:
                raise ChildError(reply.crash)
            return reply

        with self._borrowed() as child:
            try:
                call(b"")
            except ChildError as error:
                raise UnusableError(f"{model} could not be loaded: {error}") from None
            together = pa.ListArray.from_arrays([0, len(features)], features.combine_chunks().cast(pa.binary()))
            return call(pc.binary_join(together, b",")[0].as_py())

    def score(self, model: str, rows: pa.Table, careful: bool = False) -> Scored:
        """Score the first rows, as many as about a second allows. `rows` has ROW_COLUMNS and `probability`.

        Raises ChildError if the process fails. Then call again with `careful`: the rows are scored one by
        one, and one that fails again gets that as its error.
        """
        if careful:
            return self._score_each(model, rows)
        rows = rows[: 1 + int(np.searchsorted(np.cumsum(pc.binary_length(rows["features"])), _MESSAGE_BYTES))]
        releases, device = rows["release"].combine_chunks().dictionary_encode(), None
        # Rows of one release go together, and only a beginning of `rows` may count as done.
        parts, done, seconds = [], len(rows), None
        for index, release in enumerate(releases.dictionary.to_pylist()):
            positions = np.flatnonzero(releases.indices.to_numpy()[:done] == index)
            if len(positions):
                own = rows if len(positions) == len(rows) else rows.take(positions)
                reply = self._ask(model, release, own["features"])
                parts.append((positions[: len(reply.errors)], _table(own, model, reply)))
                done = int(positions[len(reply.errors)]) if len(reply.errors) < len(positions) else done
                seconds, device = reply.seconds or seconds, reply.device
        order = np.argsort(np.concatenate([positions for positions, _ in parts]))[:done]
        return Scored(rows[:done], pa.concat_tables([table for _, table in parts]).take(order), seconds, device)

    def _score_each(self, model: str, rows: pa.Table) -> Scored:
        tables, started = list[pa.Table](), time.monotonic()
        while len(tables) < len(rows) and time.monotonic() - started < _PATIENCE_SECONDS:
            row, reply = rows.slice(len(tables), 1), None
            for _ in range(2):  # the first failure may be the machine's
                try:
                    reply = self._ask(model, row["release"][0].as_py(), row["features"])
                    break
                except ChildError as error:
                    reply = Reply(
                        predictions=[None], scores=[None], probabilities=[None], errors=[f"on this row, {error}"]
                    )
            assert reply is not None
            tables.append(_table(row, model, reply))
        if self._is_closed:
            raise UnusableError("the scorer is stopping")
        return Scored(rows[: len(tables)], pa.concat_tables(tables).combine_chunks())

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for child in self._idle:
                child.close()
            for child in self._busy:
                child.kill()
            self._changed.notify_all()


def _table(rows: pa.Table, model: str, reply: Reply) -> pa.Table:
    count = len(reply.errors)
    columns = {name: rows[name][:count] for name in ("source", "sequence", "endpoint", "received", "probability")}
    columns |= {
        "model": pa.repeat(model, count),
        "model_hash": pa.repeat(pa.scalar(reply.record and reply.record.hash, pa.string()), count),
    }
    results = {
        "prediction": reply.predictions,
        "score": reply.scores,
        "probabilities": reply.probabilities,
        "embedding": embeddings(reply.embeddings) or [None] * count,
        "error": reply.errors,
    }
    columns |= {name: pa.array(values, SCORES.field(name).type, from_pandas=True) for name, values in results.items()}
    return pa.table(columns).select(SCORES.names)
