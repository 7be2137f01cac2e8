"""Monitoring: its false alarms, a pass over many endpoints, and the report's page on many rows."""

import json
import time

import numpy as np
import pyarrow as pa
from playwright.sync_api import sync_playwright

import shadowserve
from shadowserve import times
from shadowserve.project import Project
from shadowserve.services.releases import Planner
from shadowserve.store.tables import Store, scored_mark, sealed_mark
from tests.monitoring.replays import replay
from tests.support import chromium, write_service

from . import evaluation, workloads
from .measuring import SHADOWSERVE, choose, cost, heading, line, scratch

_PART = 100_000


def false_alarms(runs=100):
    """Each run looks seven times, once for every 5,000 calls."""
    looks = (*range(15_000, 45_000, 5000), 45_211)

    def fired(seed):
        with scratch() as folder:
            return replay(folder, seed, looks=looks)

    ordered = fired(None)
    print(f"In date order, {len(ordered)} alerts fired: {sorted({(one.rule, one.subject) for one in ordered})}")
    alarmed = [[one.message for one in alerts] for seed in range(runs) if (alerts := fired(seed))]
    print(f"Shuffled, {len(alarmed)} of {runs} runs raised any alert: {alarmed}")


def _append(table, count, marks=None, **columns):
    def column(field):
        given = columns.get(field.name)
        return given if isinstance(given, pa.Array | np.ndarray) else pa.repeat(pa.scalar(given, field.type), count)

    table.append(pa.table({field.name: column(field) for field in table.schema}), marks or {})


def write_logs(folder, endpoints, each, labelled=1.0):
    """All endpoints' rows are mixed in every file, as a gateway leaves them. Each has a label and a shadow score."""
    workloads.pack_standard(folder)
    values, labels = workloads.sample(_PART, seed=7)
    rows, names = workloads.frame(values).astype(float).round(6), [f"customer-{at:03d}" for at in range(endpoints)]
    features = pa.array([json.dumps(row) for row in rows.to_dict("records")])
    first, second = (shadowserve.load(folder / f"models/{name}/1").predict(rows).scores for name in ("first", "second"))
    store, project, releases = Store(Project(folder).data), Project(folder), []
    planner = Planner(project, store.catalog)
    for name in names:
        write_service(folder, name, 'champion: {model: "first:1"}\nchallengers: [{model: "second:1"}]')
        (loaded := planner.plan(name)).register(store.catalog)
        releases.append(loaded.release.id)
    random, total = np.random.default_rng(0), endpoints * each
    for start in range(0, total, _PART):
        sequence, drawn = np.arange(start, start + _PART), random.integers(0, _PART, _PART)
        owners, received = sequence % endpoints, times.now() - 10 * (total - sequence)
        ids = evaluation.ids(sequence)
        same = {"sequence": sequence, "endpoint": pa.array(names).take(owners), "received": received}
        same |= {"source": store.source, "probability": 1.0}
        answers = {"id": ids, "time": received, "features": features.take(drawn), "score": first[drawn]}
        answers |= {"release": pa.array(releases).take(owners), "prediction": (first[drawn] >= 0.5).astype(int)}
        _append(
            store.predictions, _PART, {sealed_mark(store.source): start + _PART}, model="first:1", **same, **answers
        )
        marks = {scored_mark(store.source, "second:1"): start + _PART}
        _append(store.scores, _PART, marks, model="second:1", score=second[drawn], **same)
        if start < labelled * total:
            _append(store.labels, _PART, id=ids, label=labels[drawn], origin="benchmark", **same)


def many_endpoints(endpoints=200, each=50_000):
    with scratch() as folder:
        write_logs(folder, endpoints, each)
        spent = cost(*SHADOWSERVE, "monitor", "--json", cwd=folder, statuses=(0, 1))
        done = json.loads(spent.output)
        assert done["endpoints"] == endpoints and not done["unchecked"], done
        assert all(alert["rule"] != "monitor" for alert in done["alerts"]), done
        print(f"One pass took {spent.seconds:.0f} s and {spent.megabytes:,.0f} MB; {len(done['alerts'])} alerts fired.")
        print(f"`evaluate` of one takes {cost(*SHADOWSERVE, 'evaluate', 'customer-007', cwd=folder).seconds:.1f} s.")
        print(f"`status` takes {cost(*SHADOWSERVE, 'status', cwd=folder).seconds:.1f} s.")


def page():
    heading("Rows", "`evaluate --html`, seconds", "Page, KB", "Opens in, seconds")
    for rows in (10_000, 10_000_000):
        with scratch() as folder, sync_playwright() as playwright:
            evaluation.write_tables(folder, rows)
            spent = evaluation.evaluate(folder, *evaluation.TABLE, "--html=report.html")
            tab = chromium(playwright).new_page()
            started = time.perf_counter()
            tab.goto((folder / "report.html").as_uri())
            seconds, size = time.perf_counter() - started, (folder / "report.html").stat().st_size
            line(f"{rows:,}", f"{spent.seconds:.1f}", f"{size / 1000:.0f}", f"{seconds:.2f}")


if __name__ == "__main__":
    choose([false_alarms, many_endpoints, page])
