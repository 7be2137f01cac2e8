"""Logs written through the real journal, without a gateway, for tests and benchmarks that need many rows."""

import json

from shadowserve import times
from shadowserve.project import Project
from shadowserve.services.releases import Planner
from shadowserve.store.catalog import Catalog
from shadowserve.store.journal import Journal


class Log:
    def __init__(self, folder, endpoint):
        self.project = Project(folder)
        catalog = Catalog(self.project.data)
        self.loaded = Planner(self.project, catalog).plan(endpoint)
        self.loaded.register(catalog)
        catalog.set_last_good(self.loaded.release)
        self.journal = Journal(self.project.data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.journal.close()

    def write(self, ids, rows, moments=None, received=None):
        """One request, answered by a binary champion."""
        release, classes = self.loaded.release, self.loaded.endpoint.classes
        champion = release.champion
        scores = self.loaded.models[champion.model].predict(rows).scores.tolist()
        entries = [
            (
                name,
                moment,
                json.dumps(row).encode(),
                row.get(release.entity),
                None,
                champion.model,
                1.0,
                champion.model,
                classes[score >= champion.threshold],
                score,
                None,
            )
            for name, row, score, moment in zip(ids, rows, scores, moments or [None] * len(rows), strict=True)
        ]
        self.journal.append(release.id, received or times.now(), entries)
