"""Logs written through the real journal, without a gateway, for tests and benchmarks that need many rows."""

import json
import time
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from shadowserve import times
from shadowserve.project import Project
from shadowserve.services.releases import Planner
from shadowserve.store.catalog import Catalog
from shadowserve.store.journal import Journal
from shadowserve.store.labels import import_labels
from shadowserve.store.records import Entry
from shadowserve.store.tables import TIME, Store


def files_holding(folder, text):
    """Looks inside Parquet files too, which are compressed."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            content = path.read_bytes()
            is_parquet = content[:4] == content[-4:] == b"PAR1"
            inside = str(pq.read_table(pa.BufferReader(content)).to_pydict()) if is_parquet else ""
            found += [path] * (text.encode() in content or text in inside)
    return found


def orphaned_scores(folder):
    """The keys of the scores that have no row."""
    store = Store(Project(folder).data)
    tables = (table.read(["source", "sequence"]).to_pydict() for table in (store.scores, store.predictions))
    scored, logged = (set(zip(*table.values(), strict=True)) for table in tables)
    return scored - logged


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
