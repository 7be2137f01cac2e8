"""Prometheus metrics. Each worker counts in plain lists and posts them; a scrape adds up all the posts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from shadowserve.services import notices
from shadowserve.services.notices import Tallies, WorkerNotice
from shadowserve.store import journal
from shadowserve.store.alerts import read_alerts

CONTENT_TYPE = b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n"

_COUNTERS = {
    "requests": ("Requests, by status. Those refused before routing have no endpoint.", ("endpoint", "status")),
    "rows": ("Rows answered.", ("endpoint", "model")),
    "row_errors": ("Rows refused or without a result.", ("endpoint",)),
    "unseen_categories": ("Values that training did not see.", ("endpoint", "model", "field")),
    "unlogged_rows": ("Rows answered under best-effort logging while the journal failed.", ("endpoint",)),
}
_HISTOGRAMS = {
    "request_seconds": ("From a whole request to its reply, by the model that answered.", notices.SECONDS),
    "score": ("Answered probabilities of the positive class.", tuple(step / 20 for step in range(1, 21))),
}


class Histogram:
    """Values are put in `waiting`, and counted together later."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.waiting: list[float] = []
        self._bounds = bounds
        self._counts = np.zeros(len(bounds) + 1, np.int64)
        self._total = 0.0

    def read(self) -> tuple[list[int], float]:
        if count := len(self.waiting):
            values = np.array(self.waiting[:count])
            del self.waiting[:count]
            values = values[values == values]
            self._counts += np.bincount(np.searchsorted(self._bounds, values), minlength=len(self._counts))
            self._total += float(values.sum())
        return self._counts.tolist(), self._total


class Metrics:
    """One worker's counts. A counter's key is its labels, joined with tabs."""

    def __init__(self) -> None:
        self.counters: dict[str, Counter[str]] = {name: Counter() for name in _COUNTERS}
        self._histograms: dict[str, dict[str, Histogram]] = {name: {} for name in _HISTOGRAMS}

    def histogram(self, name: str, endpoint: str, model: str) -> Histogram:
        return self._histograms[name].setdefault(f"{endpoint}\t{model}", Histogram(_HISTOGRAMS[name][1]))

    def snapshot(self) -> Tallies:
        return Tallies(
            {name: dict(counts) for name, counts in self.counters.items()},
            {name: {key: one.read() for key, one in dict(found).items()} for name, found in self._histograms.items()},
        )


class _Gateway(Collector):
    def __init__(self, data: Path, gateway: int) -> None:
        self._data, self._pattern = data, f"worker-{gateway}-*"
        self._workers = notices.read(data, self._pattern, WorkerNotice)

    def collect(self) -> Iterator[Metric]:
        yield from self._counts()
        yield from self._state()
        yield from self._shadows()
        yield from self._alerts()

    def _alerts(self) -> Iterator[Metric]:
        alerts = read_alerts(self._data)
        family = GaugeMetricFamily(
            "shadowserve_alert", "1 for each open alert.", labels=("endpoint", "rule", "subject")
        )
        for alert in alerts.open:
            family.add_metric([alert.endpoint, alert.rule, alert.subject], 1)
        yield family
        if alerts.checked is not None:
            text = "When monitoring last checked."
            yield GaugeMetricFamily("shadowserve_monitor_timestamp_seconds", text, alerts.checked.timestamp())

    def _counts(self) -> Iterator[Metric]:
        for name, (description, labels) in _COUNTERS.items():
            counter = CounterMetricFamily(f"shadowserve_{name}", description, labels=labels)
            totals = Counter[str]()
            for worker in self._workers:
                totals.update(worker.tallies.counters.get(name, {}))
            for key, total in totals.items():
                counter.add_metric(key.split("\t", len(labels) - 1), total)
            yield counter
        for name, (description, bounds) in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"shadowserve_{name}", description, labels=("endpoint", "model"))
            posts = [worker.tallies.histograms.get(name, {}) for worker in self._workers]
            for key in dict.fromkeys(key for post in posts for key in post):
                counts, sums = zip(*(post[key] for post in posts if key in post), strict=True)
                edges = [*(f"{bound:g}" for bound in bounds), "+Inf"]
                running = accumulate(map(sum, zip(*counts, strict=True)))
                histogram.add_metric(key.split("\t"), list(zip(edges, running, strict=True)), sum(sums))
            yield histogram

    def _state(self) -> Iterator[Metric]:
        workers = notices.live_workers(self._data, self._pattern)
        states = {name: state for worker in workers for name, state in worker.endpoints.items()}
        serving = GaugeMetricFamily("shadowserve_release", "The release that serves.", labels=("endpoint", "release"))
        refused = GaugeMetricFamily(
            "shadowserve_release_error", "1 while an endpoint's file cannot be served.", labels=("endpoint", "reason")
        )
        for name, state in states.items():
            refused.add_metric([name, (state.problem or "").split("\n")[0][:200]], state.problem is not None)
            if state.release is not None:
                serving.add_metric([name, state.release], 1)
        yield from (serving, refused)
        yield GaugeMetricFamily("shadowserve_workers", "Workers that are running.", len(workers))
        yield GaugeMetricFamily("shadowserve_journal_bytes", "The journal's size.", journal.unsealed_bytes(self._data))
        yield GaugeMetricFamily(
            "shadowserve_journal_failing", "Workers that cannot write it.", sum(bool(one.journal) for one in workers)
        )
        maintenance = notices.maintenance(self._data)
        problems = (notices.sealer(self._data).problem, notices.scorer(self._data).problem, maintenance.problem)
        yield GaugeMetricFamily(
            "shadowserve_store_failing", "1 while rows cannot be sealed, scored, compacted or expired.", any(problems)
        )
        yield GaugeMetricFamily(
            "shadowserve_store_damage", "Unreadable files, and losses that nobody has accepted.", maintenance.damage
        )
        yield GaugeMetricFamily("shadowserve_lost_rows", "The rows that they held.", maintenance.lost_rows)

    def _shadows(self) -> Iterator[Metric]:
        gauges = {
            "failing": "1 while a challenger cannot score.",
            "lag_seconds": "The age of the oldest sealed row that a challenger has yet to score.",
            "row_seconds": "The processor time that a challenger needs for one row.",
        }
        counters = {
            "rows": "Rows given to a challenger.",
            "errors": "Rows on which it failed.",
            "compared": "Rows on which its decision was compared with the answer.",
            "disagreements": "Rows on which they differed.",
        }
        states = [
            GaugeMetricFamily(f"shadowserve_shadow_{name}", text, labels=["model"]) for name, text in gauges.items()
        ]
        counts = [
            CounterMetricFamily(f"shadowserve_shadow_{name}", text, labels=["endpoint", "model"])
            for name, text in counters.items()
        ]
        for model, notice in notices.scorer(self._data).models.items():
            for family, value in zip(states, (bool(notice.failure), notice.lag_seconds(), notice.seconds), strict=True):
                if value is not None:
                    family.add_metric([model], value)
            for endpoint, totals in notice.counts.items():
                for counter, total in zip(counts, totals, strict=True):
                    counter.add_metric([endpoint, model], total)
        yield from (*states, *counts)


def scrape(data: Path, gateway: int) -> bytes:
    """Workers that have died still count, so that no counter falls."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Gateway(data, gateway))
    return generate_latest(registry)
