"""The champion's metrics on its latest labelled rows, against a limit or against its own past."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from shadowserve.config.evaluation import Evaluation, MetricRule
from shadowserve.eval import evaluation, intervals
from shadowserve.eval.engine import Engine
from shadowserve.eval.results import Figure, Findings
from shadowserve.eval.rows import Batch, Extended, Filtered, Grouping, Rows, after_training, present
from shadowserve.eval.tasks import task_of
from shadowserve.monitoring.findings import CALM, LEVEL, Finding, state_of

ORDER = "order"  # the column that puts rows in the order of their receipt
_USUAL_LOSS = 0.03  # of the past value
_FEWEST_ROWS = 100


def start_of_latest(batches: Iterable[Batch], count: int) -> tuple[int, int]:
    """The order from which so many rows remain, and the number of all rows."""
    highest, total = np.zeros(0, np.int64), 0
    for batch in batches:
        highest = np.sort(np.concatenate([highest, batch[ORDER]]))[-count:]
        total = total + len(batch[ORDER])
    return int(highest[0]) if total else 0, total


@dataclass(frozen=True)
class _Periods:
    """One segment's figures, or those of all rows. A period that has too few rows is None."""

    where: str
    past: Findings | None
    recent: Findings | None


class Decay:
    def __init__(self, rows: Rows, settings: Evaluation, baselines: Mapping[str, float | None]) -> None:
        self._rows, self._settings, self._baselines = rows, settings, baselines
        self._model, self._task = rows.models[0], task_of(rows)
        column = self._model.column
        labelled = Filtered(rows.batches, lambda batch: present(batch["label"]) & present(batch[column]))
        # Rows that the model was trained on would flatter its past.
        later = after_training(labelled, self._model)
        self._batches = later if any(len(batch["label"]) for batch in later) else labelled
        self._start, total = start_of_latest(self._batches, settings.monitor.window)
        if total < 2 * settings.monitor.window:
            self._start, _ = start_of_latest(self._batches, max(total // 2, min(total, _FEWEST_ROWS), 1))
        self._measured: dict[str | None, list[_Periods]] = {}

    def _is_enough(self, findings: Findings) -> bool:
        cells = findings.models[self._model.name].details.get("confusion", {})
        rarer = min(cells["tp"] + cells["fn"], cells["tn"] + cells["fp"]) if "tp" in cells else findings.rows
        return findings.rows >= _FEWEST_ROWS and rarer >= self._settings.gate.min_per_class

    def _measure(self, by: str | None) -> list[_Periods]:
        grouping = next((one for one in self._rows.groupings if one.name == by), None)
        count = 1 if grouping is None else len(grouping.values)

        def crossed(batch: Batch) -> Batch:
            return {"cell": (0 if grouping is None else 2 * batch[grouping.column]) + (batch[ORDER] >= self._start)}

        engine = Engine(self._task, [self._model], Extended(self._batches, crossed))
        cells = engine.measure(Grouping("", "cell", [str(cell) for cell in range(2 * count)]))
        found = {one.value: one for one in cells if self._is_enough(one)}
        places = (
            [""] if grouping is None else [f" where {by} is {grouping.shown(at) or '(missing)'}" for at in range(count)]
        )
        return [_Periods(where, found.get(str(2 * at)), found.get(str(2 * at + 1))) for at, where in enumerate(places)]

    def check(self, rule: MetricRule) -> Iterator[Finding]:
        name = rule.metric or evaluation.gate_metric(self._rows, self._task, self._settings.gate)
        has_limit = rule.min is not None or rule.max is not None
        evaluation.check_rule("Monitoring", self._rows, self._task, name, rule)
        if rule.by not in self._measured:
            self._measured[rule.by] = self._measure(rule.by)
        segments = self._measured[rule.by]
        tests = max(sum(one.recent is not None for one in segments), 1)
        title = "floor" if rule.min is not None else "ceiling" if has_limit else "past"
        for periods in segments:
            subject = f"{name}{periods.where}, against its {title}"
            past, recent = (
                None if one is None else one.models[self._model.name].metrics[name]
                for one in (periods.past, periods.recent)
            )
            if recent is None or periods.recent is None or recent.value is None or recent.standard_error is None:
                yield Finding("metric", subject, "unsure", f"{name}{periods.where} now has too few labelled rows")
                continue
            text = f"{name}{periods.where} is {recent.value:.3f} on the last {periods.recent.rows:,} labelled rows"
            if has_limit:
                yield _against_limit(subject, text, recent.value, recent.standard_error, rule, tests)
            else:
                yield self._against_past(subject, text, recent, past, rule, self._task.metrics[name].better, tests)

    def _against_past(
        self, subject: str, text: str, recent: Figure, past: Figure | None, rule: MetricRule, better: int, tests: int
    ) -> Finding:
        baseline = self._baselines.get(subject)
        if baseline is None and past is not None:
            baseline = past.value
        if baseline is None or recent.value is None:
            return Finding("metric", subject, "unsure", f"{text}, and there are too few earlier ones")
        allowed = _USUAL_LOSS * abs(baseline) if rule.max_loss is None else rule.max_loss
        loss = (baseline - recent.value) * better
        error = float(np.hypot(recent.standard_error or 0, (past and past.standard_error) or 0))
        is_sure = loss > intervals.normal_quantile(1 - LEVEL / tests) * error
        state = state_of(loss > allowed and is_sure, loss <= CALM * allowed)
        return Finding("metric", subject, state, f"{text}, against {baseline:.3f} before", baseline)


def _against_limit(subject: str, text: str, value: float, error: float, rule: MetricRule, tests: int) -> Finding:
    sign, limit = (-1, rule.min) if rule.min is not None else (1, rule.max or 0.0)
    excess = sign * (value - limit)
    state = state_of(excess > intervals.normal_quantile(1 - 0.05 / tests) * error, excess <= 0)
    return Finding("metric", subject, state, f"{text}; its {'floor' if sign < 0 else 'ceiling'} is {limit:g}")
