"""Gives each challenger the sealed rows that it has not scored, and commits the results.

Each model has a mark: the sequence number below which it is owed nothing. Marks are committed together
with the scores, and models move independently, so one that is slow or broken holds up no other.
"""

import os
import time
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shadowserve import times
from shadowserve.errors import DamageError, StoreError
from shadowserve.project import Project
from shadowserve.services import notices
from shadowserve.services.children import ChildError
from shadowserve.services.notices import ScorerNotice
from shadowserve.services.shadow.pool import (
    MOST_PROCESSES,
    ROW_COLUMNS,
    RefusedError,
    Scored,
    ScorerPool,
    UnusableError,
)
from shadowserve.store import mirror
from shadowserve.store.catalog import Catalog, Release
from shadowserve.store.replicas import ModelNotice
from shadowserve.store.scores import append_scores, scorer_fence
from shadowserve.store.sql import among, quoted
from shadowserve.store.tables import PREDICTIONS, SCORES, Store, scored_mark

_WINDOW = 32_768  # sequence numbers that are read together, if their rows are small
_WINDOW_BYTES = 96 << 20
_COLUMNS = (*ROW_COLUMNS, "prediction")
_SCHEMA = pa.schema(map(PREDICTIONS.field, _COLUMNS))
_MOST_WINDOWS = 8  # in memory at once
_LONGEST_PAUSE = 10.0


class ScoredElsewhereError(StoreError):
    """Another process has committed scores for the same rows first."""


def lock_path(project: Project) -> Path:
    return project.data / "locks" / "scorer"


@dataclass
class _Job:
    model: str
    committed: int | None
    notice: ModelNotice
    shares: dict[str, float] = field(default_factory=dict)
    position: int = 0  # scored, though perhaps not committed
    rows: pa.Table | None = None  # read and not yet scored: all that it is owed up to `end`
    end: int = 0
    work: Future[Scored] | None = None
    careful_until: int = 0
    failures: int = 0
    resume_at: float = 0.0


class Scorer:
    """For one machine's rows; by default, this one's. After an exception, make a new one.

    If two ever score the same rows, one of them raises ScoredElsewhereError and commits nothing.
    """

    def __init__(self, project: Project, source: str | None = None) -> None:
        self._store, self._pool = Store(project.data), ScorerPool(project)
        self._source = source or self._store.source
        self._threads = ThreadPoolExecutor(2 * MOST_PROCESSES)
        self._jobs: dict[str, _Job] = {}
        self._results: list[pa.Table] = []
        earlier = notices.scorer(project.data).models
        self.notice = ScorerNotice(
            os.getpid(), models={name: ModelNotice(seconds=one.seconds) for name, one in earlier.items()}
        )

    def close(self) -> None:
        self._pool.close()
        self._threads.shutdown(cancel_futures=True)

    def step(self, seconds: float) -> bool:
        """Work for up to so long, then commit. Returns whether any model that can work is still behind."""
        deadline = time.monotonic() + seconds
        self._store.predictions.refresh()
        sealed, releases = self._store.sealed(self._source), self._releases()
        self._update_jobs(mirror.shares_by_model(releases), sealed)
        while True:
            try:
                is_reading = self._read(sealed)
            except DamageError:  # perhaps only a file that `erase` has just replaced
                self._store.predictions.refresh()
                is_reading = self._read(sealed)
            self._dispatch()
            working = [job.work for job in self._jobs.values() if job.work is not None]
            if not working and not is_reading:
                break
            wait(working, max(deadline - time.monotonic(), 0), FIRST_COMPLETED)
            for job in self._jobs.values():
                if job.work is not None and job.work.done():
                    self._collect(job)
            if time.monotonic() >= deadline:
                break
        self._commit()
        return any(job.position < sealed and not job.failures for job in self._jobs.values())

    def _releases(self) -> dict[str, Release]:
        self._store.exchange(at_once=self._source != self._store.source)
        return self._store.catalog.releases()

    def _update_jobs(self, shares: dict[str, dict[str, float]], sealed: int) -> None:
        store = self._store
        fresh = [model for model in shares if model not in self._jobs]
        if fresh:
            store.scores.refresh()
        for model in fresh:
            mark = store.scores.mark(scored_mark(self._source, model))
            self._jobs[model] = _Job(
                model, mark, self.notice.models.setdefault(model, ModelNotice()), position=mark or 0
            )
        for model, job in self._jobs.items():
            job.shares = shares[model]
        # A model that is new to a long log starts where the first of its releases does.
        if (new := [self._jobs[model] for model in fresh if self._jobs[model].committed is None]) and sealed > _WINDOW:
            starts: dict[str, int] = {}
            for batch in store.predictions.scan(["release", "sequence"], self._predicate(new)):
                for row in pa.table(batch).group_by("release").aggregate([("sequence", "min")]).to_pylist():
                    starts[row["release"]] = min(starts.get(row["release"], sealed), row["sequence_min"])
            for job in new:
                job.position = min(starts.get(release, sealed) for release in job.shares)

    def _predicate(self, jobs: Iterable[_Job]) -> str:
        return f"source = {quoted(self._source)} AND {among('release', {key for job in jobs for key in job.shares})}"

    def _read(self, sealed: int) -> bool:
        """Read the next window for the models that have finished theirs. Returns whether there was one."""
        groups: dict[int, list[_Job]] = {}
        for job in self._jobs.values():
            if job.rows is None and job.position < sealed and time.monotonic() >= job.resume_at:
                groups.setdefault(job.position, []).append(job)
        for start in sorted(groups, reverse=True)[:_MOST_WINDOWS]:
            window, end = self._window(start, min(start + _WINDOW, sealed), groups[start])
            present = set(window["release"].unique().to_pylist())
            for job in groups[start]:
                job.end = end
                if present.isdisjoint(job.shares):
                    self._keep(job, window[:0])
                    continue
                probability = mirror.mirrored(window, job.model, job.shares)
                rows = window.append_column("probability", [probability])
                self._keep(job, rows if probability.all() else rows.filter(probability > 0))
        return bool(groups)

    def _window(self, start: int, end: int, jobs: list[_Job]) -> tuple[pa.Table, int]:
        """Rows in order, and where they end: sooner than asked, if they are too large to hold."""
        while True:
            batches, size = [], 0
            for batch in self._store.predictions.scan(
                _COLUMNS, f"sequence >= {start} AND sequence < {end} AND {self._predicate(jobs)}"
            ):
                batches.append(batch)
                if (size := size + batch.nbytes) > _WINDOW_BYTES and end - start > 1:
                    break
            else:
                return pa.Table.from_batches(batches, _SCHEMA).sort_by("sequence"), end
            end = start + max(min(sum(map(len, batches)), end - start) // 2, 1)

    def _keep(self, job: _Job, rows: pa.Table) -> None:
        job.rows = rows if len(rows) else None
        job.position = rows["sequence"][0].as_py() if len(rows) else job.end
        job.notice.waiting_since = rows["received"][0].value if len(rows) else None

    def _dispatch(self) -> None:
        # Suspects take turns, so that they can never fill the pool.
        is_suspect = {job.model: job.failures > 0 or job.position < job.careful_until for job in self._jobs.values()}
        trying = any(job.work is not None and is_suspect[job.model] for job in self._jobs.values())
        for job in sorted(self._jobs.values(), key=lambda job: job.resume_at):
            if job.rows is not None and job.work is None and not (trying and is_suspect[job.model]):
                job.work = self._threads.submit(self._pool.score, job.model, job.rows, job.position < job.careful_until)
                trying |= is_suspect[job.model]

    def _collect(self, job: _Job) -> None:
        assert job.work is not None
        assert job.rows is not None
        work, job.work = job.work, None
        try:
            scored = work.result()
        except (UnusableError, ChildError) as error:
            job.failures = job.failures + 1
            job.rows = None
            job.notice.failure = str(error)
            job.resume_at = time.monotonic() + min(0.25 * 2 ** min(job.failures, 10), _LONGEST_PAUSE)
            job.notice.is_stuck = job.failures > 2 or isinstance(error, RefusedError)
            # One failure may be chance. After a second, look for the row that causes it.
            if isinstance(error, ChildError) and job.failures > 1:
                job.careful_until = job.end
            return
        errors = scored.scores["error"].drop_null()
        broken = errors.filter(pc.starts_with(errors, "on this row, "))
        previous = job.notice.failure
        job.failures = 0
        job.notice.failure = broken[0].as_py() if len(broken) else None
        job.notice.is_stuck = len(broken) > 0 and len(scored.rows) == 1 and job.notice.failure == previous
        job.notice.seconds = scored.seconds or job.notice.seconds
        job.resume_at = time.monotonic()
        job.notice.device = scored.device or job.notice.device
        self._results.append(scored.scores)
        _count(job, scored, self._store.catalog)
        self._keep(job, job.rows[len(scored.rows) :])

    def _append(self, moved: list[_Job]) -> None:
        scores = self._store.scores
        jobs = {scored_mark(self._source, job.model): job for job in moved}
        if any((scores.mark(name) or 0) != (job.committed or 0) for name, job in jobs.items()):
            raise ScoredElsewhereError("Another process has scored these rows.")
        rows = pa.concat_tables([SCORES.empty_table(), *self._results])
        marks = {name: job.position for name, job in jobs.items()}
        append_scores(scores, self._store.predictions, rows, marks, scorer_fence(self._source))

    def _commit(self) -> None:
        moved = [job for job in self._jobs.values() if job.position != (job.committed or 0)]
        if moved:
            self._store.exchange()  # a challenger is recorded when it first loads
            with self._store.scores.writing():
                self._store.scores.retrying(partial(self._append, moved))
            self._results.clear()
        for job in self._jobs.values():
            job.committed = job.notice.scored = job.position
        self.notice.time = times.now()
        if self._source == self._store.source:
            notices.post(self._store.data, "scorer", self.notice)


def _count(job: _Job, scored: Scored, catalog: Catalog) -> None:
    """Count rows, failures, and decisions that differ from the answer that was given."""
    releases, record = catalog.releases(), catalog.model(job.model)
    for key in scored.rows["release"].unique().to_pylist():
        own = pc.equal(scored.rows["release"], key)
        answers = scored.rows["prediction"].filter(own)
        scores = scored.scores.filter(own)
        threshold, release = releases[key].shadows()[job.model].threshold, releases[key]
        differs = pc.not_equal(answers, scores["prediction"])
        endpoint = catalog.endpoint(release.endpoint)
        if threshold is not None and record and record.score != "none" and endpoint and endpoint.task == "binary":
            flags = (pc.less_equal if record.score == "lower" else pc.greater_equal)(scores["score"], threshold)
            differs = pc.not_equal(flags, pc.equal(answers, endpoint.classes[1]))
        counts = job.notice.counts.setdefault(release.endpoint, [0, 0, 0, 0])
        more = (
            len(scores),
            pc.count(scores["error"]).as_py(),
            pc.count(differs).as_py(),
            pc.sum(differs, min_count=0).as_py(),
        )
        counts[:] = [count + extra for count, extra in zip(counts, more, strict=True)]
