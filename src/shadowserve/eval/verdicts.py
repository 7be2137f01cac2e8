"""The gate: promote, reject or wait, with each inequality that led there."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from shadowserve.config.evaluation import Gate, Guardrail
from shadowserve.eval import intervals
from shadowserve.eval.decisions import Coverage
from shadowserve.eval.results import Bounds, Check, Comparison, Figure, Findings, Verdict
from shadowserve.eval.rows import Judged, Rows
from shadowserve.eval.tasks.base import Task

_FEWEST_IN_SEGMENT = 30
_LEVEL = 0.05


def has_too_few(comparison: Comparison, task: str, gate: Gate) -> bool:
    """Whether a segment is too small to be judged."""
    return comparison.rows < _FEWEST_IN_SEGMENT or (
        task == "binary" and comparison.rarer_class_rows < gate.min_per_class
    )


def mark_worse_segments(
    segments: Sequence[Findings], model: str, metric: str, rows: Rows, task: Task, gate: Gate
) -> None:
    """Holm's method keeps the chance of any false alarm, over all segments, at 5%."""
    tested, p_values = [], []
    for comparison in (segment.comparisons[model] for segment in segments):
        figure, comparison.status = comparison.metrics[metric], "too few"
        if not has_too_few(comparison, rows.task, gate) and figure.value is not None and isinstance(figure.p, float):
            tested.append(comparison)
            p_values.append(figure.p / 2 if figure.value * task.metrics[metric].better < 0 else 1.0)
    for comparison, is_worse in zip(tested, intervals.holm(p_values), strict=True):
        comparison.status = "worse" if is_worse else "not worse"


@dataclass(frozen=True)
class Evidence:
    """One challenger against the champion, on the rows that are later than both models' training."""

    model: Judged
    overall: Findings
    segments: Sequence[Findings]
    coverage: Coverage
    bounds: Bounds | None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    checks: list[Check]
    labels_needed: int | None


class Judge:
    def __init__(self, rows: Rows, task: Task, gate: Gate, metric: str) -> None:
        self._rows, self._task, self._gate, self._metric = rows, task, gate, metric

    def _multiplier(self, count: float, tests: int = 1) -> float:
        """Standard errors to a bound. The chance of error is shared among challengers, and among `tests`."""
        level = _LEVEL / (len(self._rows.models) - 1) / tests
        if self._rows.is_growing:
            return intervals.sequence_multiplier(max(count, 1), self._gate.planned_rows, level)
        return intervals.normal_quantile(1 - level / 2)

    def judge(self, evidence: Evidence) -> Judgement:
        model, comparison = evidence.model, evidence.overall.comparisons[evidence.model.name]
        size = list(self._size(comparison))
        statistical = [
            self._gain(evidence),
            *(self._guardrail(rail, evidence) for rail in self._gate.guardrails if rail.limits()),
        ]
        # Intervals from too few rows can be trusted neither way.
        is_sound = all(check.outcome == "passes" for check in size) and not model.pending
        statistical = [
            check if is_sound or check.outcome != "fails" else Check(check.text, "open") for check in statistical
        ]
        checks = [statistical[0], *size, *statistical[1:], *model.behaviour, *self._operations(model)]
        outcomes = {check.outcome for check in checks}
        verdict: Verdict = "reject" if "fails" in outcomes else "wait" if "open" in outcomes else "promote"
        return Judgement(verdict, checks, self._labels_needed(evidence) if verdict == "wait" else None)

    def _size(self, comparison: Comparison) -> Iterator[Check]:
        yield _compared("labelled rows", comparison.rows, ">=", self._gate.min_rows, "min_rows")
        if self._rows.task == "binary":
            yield _compared(
                "rows of the rarer class",
                comparison.rarer_class_rows,
                ">=",
                self._gate.min_per_class,
                "min_per_class",
            )

    def _gain(self, evidence: Evidence) -> Check:
        name, margin, comparison = (self._metric, self._gate.margin, evidence.overall.comparisons[evidence.model.name])
        figure = comparison.metrics[name]
        bounds = evidence.bounds
        multiplier = self._multiplier(comparison.rows)
        if bounds is not None and name == "accuracy":
            low = bounds.low - multiplier * bounds.standard_error
            high = bounds.high + multiplier * bounds.standard_error
        elif evidence.coverage.kind != "even":
            advice = "; a gate on accuracy can use bounds" if evidence.coverage.kind == "one-sided" else ""
            return Check(
                f"{name} cannot be judged, because {evidence.coverage.describe(self._rows.classes)}{advice}", "open"
            )
        elif figure.value is None or figure.standard_error is None:
            return Check(f"{name} cannot be judged: {figure.reason}", "open")
        else:
            gain = figure.value * self._task.metrics[name].better
            low, high = gain - multiplier * figure.standard_error, gain + multiplier * figure.standard_error
        if low > margin:
            return Check(f"gain in {name}: lower bound {low:+.4g} > margin {margin:g}", "passes")
        if high < margin:
            return Check(f"gain in {name}: upper bound {high:+.4g} < margin {margin:g}", "fails")
        return Check(f"gain in {name}: lower bound {low:+.4g} <= margin {margin:g} <= upper bound {high:+.4g}", "open")

    def _guardrail(self, rail: Guardrail, evidence: Evidence) -> Check:
        name, model = rail.metric or self._metric, evidence.model.name
        if evidence.coverage.kind != "even":
            return Check(f"the guardrail on {name} cannot be judged on unevenly labelled rows", "open")
        if rail.by is None:
            return self._limit(rail, name, evidence.overall, model, 1)
        own = [segment for segment in evidence.segments if segment.field == rail.by]
        large = [segment for segment in own if not has_too_few(segment.comparisons[model], self._rows.task, self._gate)]
        # Among many segments, some always fall short by chance, so only a clear failure counts.
        for segment in large:
            if (check := self._limit(rail, name, segment, model, len(large))).outcome == "fails":
                return Check(f"where {segment.field} is {segment.value}, {check.text}", "fails")
        text = (
            f"{name} by {rail.by}: none of {len(large)} segments clearly breaks the guardrail; "
            f"{len(own) - len(large)} have too few rows"
        )
        return Check(text, "passes" if large else "open")

    def _limit(self, rail: Guardrail, name: str, findings: Findings, model: str, tests: int) -> Check:
        figure: Figure = findings.models[model].metrics[name]
        title = name
        sign = -1 if rail.min is not None else 1
        limit = rail.min if rail.min is not None else rail.max
        value = figure.value
        if rail.max_loss is not None:
            figure, title, limit = findings.comparisons[model].metrics[name], f"loss in {name}", rail.max_loss
            value = None if figure.value is None else -figure.value * self._task.metrics[name].better
        if value is None or figure.standard_error is None or limit is None:
            return Check(f"{title} cannot be judged: {figure.reason}", "open")
        if sign * value <= sign * limit:
            return Check(f"{title} {value:.4g} {'<=' if sign > 0 else '>='} {limit:g}", "passes")
        bound = value - sign * self._multiplier(findings.comparisons[model].rows, tests) * figure.standard_error
        text = f"{title} {value:.4g} {'>' if sign > 0 else '<'} {limit:g}, with the bound {bound:.4g}"
        return Check(text, "fails" if sign * bound > sign * limit else "open")

    def _operations(self, model: Judged) -> Iterator[Check]:
        gate = self._gate
        if (
            model.hash is not None
            and model.hash == self._rows.models[0].hash
            and model.threshold == self._rows.models[0].threshold
        ):
            yield Check("it has the champion's content hash: the same model was packed twice", "open")
        if model.pending:
            yield Check(f"{model.pending:,} rows that were mirrored to it have no score yet", "open")
        rate = model.failed / model.attempted if model.attempted else 0.0
        text = f"failure rate {rate:.3%} ({model.failed:,} of {model.attempted:,})"
        if rate <= gate.max_failure_rate:
            yield Check(f"{text} <= {gate.max_failure_rate:.1%}", "passes")
        else:
            is_clear = intervals.clopper_pearson(model.failed, model.attempted)[0] > gate.max_failure_rate
            yield Check(f"{text} > {gate.max_failure_rate:.1%}", "fails" if is_clear else "open")
        if gate.max_latency_ms is not None:
            if model.seconds is None:
                yield Check("its latency has not been measured", "open")
            else:
                yield _compared(
                    "milliseconds for one row",
                    round(model.seconds * 1000, 4),
                    "<=",
                    gate.max_latency_ms,
                    "max_latency_ms",
                    "fails",
                )

    def _labels_needed(self, evidence: Evidence) -> int | None:
        """Further labelled rows until the bound would clear the margin, if the gain stays what it is."""
        gate, comparison = self._gate, evidence.overall.comparisons[evidence.model.name]
        count, figure = comparison.rows, comparison.metrics[self._metric]
        needed = float(gate.min_rows)
        if evidence.coverage.kind != "even":
            return None
        if self._rows.task == "binary" and count:
            needed = max(needed, count * gate.min_per_class / max(comparison.rarer_class_rows, 0.5))
        if figure.value is not None and figure.standard_error is not None and count >= _FEWEST_IN_SEGMENT:
            distance = abs(figure.value * self._task.metrics[self._metric].better - gate.margin)
            spread = figure.standard_error * math.sqrt(count)
            enough = _first(lambda size: self._multiplier(size) * spread / math.sqrt(size) < distance, count)
            if enough is None:
                return None
            needed = max(needed, enough)
        return math.ceil(needed - count) if needed > count else None


def _first(is_enough: Callable[[float], bool], size: float) -> float | None:
    while not is_enough(size):
        if (size := size * 1.02) > 1e10:
            return None
    return size


def _compared(
    title: str, value: float, relation: str, limit: float, setting: str, otherwise: Literal["open", "fails"] = "open"
) -> Check:
    holds = value >= limit if relation == ">=" else value <= limit
    shown = relation if holds else {">=": "<", "<=": ">"}[relation]
    return Check(f"{title} {value:,} {shown} {setting} {limit:,}", "passes" if holds else otherwise)
