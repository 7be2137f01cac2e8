"""The gateway's regular care of the store: a check for damage, compaction, expiry and the removal of unused files."""

import math
import time
from functools import partial

from shadowserve.errors import DamageError
from shadowserve.project import Project
from shadowserve.services.notices import MaintenanceNotice
from shadowserve.store import integrity, spill, upkeep
from shadowserve.store.tables import Store

_EXPIRY_SECONDS = 1800
_BUCKET_CHECK_SECONDS = 300  # listing a bucket's files costs money


class Maintenance:
    def __init__(self, project: Project) -> None:
        self._store = Store(project.data)
        self._health = integrity.Health()
        self._has_met_damage = False
        self._checked_at = self._expired_at = -math.inf
        self._keep_days: dict[str, float] = {}

    def run(self) -> None:
        """One round. Damage stops only the steps that need the damaged file, and is raised after the others."""
        store = self._store
        spill.remove_abandoned(store.data)
        self._check()
        if upkeep.is_keeper(store):
            try:
                with upkeep.undisturbed(store):
                    upkeep.run_each([*(partial(upkeep.compact, table) for table in store.tables), self._expire])
            except DamageError:
                self._has_met_damage = True
                raise
        self._has_met_damage = False

    def _check(self) -> None:
        is_suspect = self._has_met_damage or self._health.files or self._health.broken_tables
        if self._store.bucket is None or is_suspect or time.monotonic() > self._checked_at + _BUCKET_CHECK_SECONDS:
            self._health, self._checked_at = integrity.health(self._store), time.monotonic()
        else:
            self._health.losses = self._store.losses.open()

    def _expire(self) -> None:
        keep_days = self._store.catalog.keep_days()
        if keep_days != self._keep_days or time.monotonic() > self._expired_at + _EXPIRY_SECONDS:
            upkeep.run_each([partial(upkeep.expire, self._store, keep_days), partial(upkeep.sweep, self._store)])
            self._keep_days, self._expired_at = keep_days, time.monotonic()

    def notice(self, problem: str | None) -> MaintenanceNotice:
        """`problem` is why the last round failed, if it did."""
        health = self._health
        unreadable = [*health.broken_tables, *map(str, health.files)]
        damage = max(len(health.problems()), self._has_met_damage)
        return MaintenanceNotice(problem or next(iter(unreadable), None), damage, health.lost_rows)
