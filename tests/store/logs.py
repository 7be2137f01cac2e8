"""Logs written through the real journal, without a gateway, for tests and benchmarks that need many rows."""

import json
import time

import pyarrow as pa

from shadowserve import times
from shadowserve.project import Project
from shadowserve.services.releases import Planner
from shadowserve.store.catalog import Catalog
from shadowserve.store.journal import Entry, Journal
from shadowserve.store.labels import import_labels
from shadowserve.store.tables import TIME, Store


class Log:
    def __init__(self, folder, endpoint):
        self.project = Project(folder)
        catalog = Catalog(self.project.data)
        self.loaded = Planner(self.project, catalog).plan(endpoint)
        self.loaded.register(catalog)
        catalog.set_last_good(self.loaded.release, time.time_ns())
        self.journal = Journal(self.project.data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.journal.close()

    def write(self, ids, rows, moments=None, received=None):
        """One request, answered by a binary champion."""
        release = self.loaded.release
        scores = self.loaded.models[release.champion.model].predict(rows).scores.tolist()
        texts, entities = [json.dumps(row).encode() for row in rows], [row.get(release.entity) for row in rows]
        segments = [{name: str(row[name]) for name in release.segments if name in row} for row in rows]
        self.append(ids, texts, scores, moments, received, entities=entities, segments=segments)

    def label(self, ids, labels):
        absent = {"time": pa.nulls(len(ids), TIME), "probability": pa.nulls(len(ids), pa.float64())}
        given = pa.table({"id": ids, "label": labels} | absent)
        import_labels(Store(self.project.data), self.loaded.endpoint, given, "test", {}, False)

    def append(self, ids, texts, scores, moments=None, received=None, **more):
        release, classes = self.loaded.release, self.loaded.endpoint.classes
        head = (release.id, received or times.now(), ids, moments or [None] * len(ids))
        features = (b"".join(texts), list(map(len, texts)), [])
        predictions = [classes[score >= release.champion.threshold] for score in scores]
        self.journal.append(Entry(*head, *features, [release.champion.model] * len(ids), predictions, scores, **more))
