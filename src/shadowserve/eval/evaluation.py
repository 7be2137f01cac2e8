"""From rows to a report."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from shadowserve.config.evaluation import Gate, MetricRule
from shadowserve.errors import DataError, ProjectError, listing
from shadowserve.eval import decisions
from shadowserve.eval.curves import sweep
from shadowserve.eval.engine import Engine
from shadowserve.eval.folds import summed, tallied
from shadowserve.eval.results import Findings, Report, undefined
from shadowserve.eval.rows import Batch, Filtered, Judged, Rows, present, weights_of
from shadowserve.eval.tallies import ScoreTally, Tallier
from shadowserve.eval.tasks import task_of
from shadowserve.eval.tasks.base import Task
from shadowserve.eval.verdicts import Evidence, Judge, mark_worse_segments

_SWEEP_ROWS = 200_000
_MOST_THREADS = 4  # each holds tallies of all the rows


def with_thresholds(rows: Rows) -> Rows:
    """A challenger that has no threshold gets the one that flags as many rows as the champion does."""
    if rows.task != "binary":
        return rows
    lacking = [model for model in rows.models[1:] if model.threshold is None and model.kind != "none"]
    return replace(
        rows, models=[decisions.at_equal_volume(rows, model) if model in lacking else model for model in rows.models]
    )


def gate_metric(rows: Rows, task: Task, gate: Gate) -> str:
    # A model that gives only a label is compared on its decisions.
    has_labels_only = rows.task == "binary" and any(model.kind == "none" for model in rows.models)
    metric = gate.metric or ("accuracy" if has_labels_only else task.usual_metric)
    for rule in (MetricRule(metric=metric), *gate.guardrails):
        check_rule("The gate", rows, task, rule.metric or metric, rule)
    return metric


def check_rule(user: str, rows: Rows, task: Task, name: str, rule: MetricRule) -> None:
    limit = rule.min if rule.max is None else rule.max
    usable = [known for known, one in task.metrics.items() if one.better or limit is not None]
    if name not in usable:
        raise ProjectError(
            f'{user} cannot use "{name}" there. For a {rows.task} model it can use: {listing(usable, 20)}.'
        )
    if limit is not None and not (metric := task.metrics[name]).low <= limit <= metric.high:
        raise ProjectError(
            f"{user} has the limit {limit:g} for {name}, which lies from {metric.low:g} to {metric.high:g}."
        )


def _measure(rows: Rows, task: Task) -> tuple[Findings, list[Findings]]:
    engine = Engine(task, rows.models, rows.batches, rows.exact_scores)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        (overall,), *segments = pool.map(engine.measure, [None, *rows.groupings])
    return overall, list(chain.from_iterable(segments))


def _later_than_training(rows: Rows, model: Judged, gate: Gate) -> tuple[Rows, int]:
    """A pair's rows that neither model can have been trained on, and how many labelled rows that leaves out."""
    pair = [rows.models[0], model]
    cutoff = max((one.trained_until for one in pair if one.trained_until is not None), default=None)

    def count(batch: Batch) -> int:
        is_early = batch["time"] <= cutoff
        for column in ("label", *(one.column for one in pair)):
            is_early &= present(batch[column])
        return int(np.count_nonzero(is_early))

    earlier = summed(rows.batches if cutoff is not None else (), count, 0)
    if not earlier:
        return rows, 0
    guarded = [grouping for grouping in rows.groupings if any(rail.by == grouping.name for rail in gate.guardrails)]
    return replace(
        rows, models=pair, batches=Filtered(rows.batches, lambda batch: batch["time"] > cutoff), groupings=guarded
    ), earlier


def _withhold(findings: Findings, reason: str) -> None:
    for model in findings.models.values():
        model.metrics = dict.fromkeys(model.metrics, undefined(reason))
        model.details = {name: found for name, found in model.details.items() if name == "confusion"}
    for comparison in findings.comparisons.values():
        comparison.metrics = dict.fromkeys(comparison.metrics, undefined(reason, is_difference=True))


def _warnings(rows: Rows, overall: Findings, covered: decisions.Coverage) -> Iterator[str]:
    if covered.kind == "one-sided":
        yield (
            f"Only one decision gets outcomes: {covered.describe(rows.classes)}. "
            "Metrics would be biased, so bounds are given instead."
        )
    elif covered.kind == "uneven":
        yield (
            f"Labels depend on the decision: {covered.describe(rows.classes)}. Metrics may be biased. "
            "If labels come late, set labels.maturity."
        )
    for model in rows.models:
        result = overall.models[model.name]
        if warning := decisions.volume_warning(model):
            yield warning
        if (auc := result.metrics.get("roc_auc")) is not None and auc.value is not None and auc.value < 0.5:
            yield (
                f"{model.name} has an AUC of {auc.value:.3f}, below chance. "
                f'Is its score really that of the positive class, "{rows.classes[1]}"?'
            )
        if binned := result.details.get("binned"):
            yield (
                f"The scores of {model.name} were rounded to {binned['stops']:,} values, "
                f"which moves its AUC by at most {binned['roc_auc_error_bound']:.1e}."
            )
        if model is not rows.models[0] and model.hash is not None and model.hash == rows.models[0].hash:
            yield (
                f"{model.name} and {rows.models[0].name} have the same content hash: they are one model, packed twice."
            )


def evaluate(rows: Rows, gate: Gate) -> Report:
    rows, task = with_thresholds(rows), task_of(rows)
    metric = gate_metric(rows, task, gate)
    covered = decisions.coverage(rows)
    overall, segments = _measure(rows, task)
    if covered.kind == "one-sided":
        for findings in (overall, *segments):
            _withhold(findings, "only one of the champion's decisions gets outcomes")
    judge = Judge(rows, task, gate, metric)
    for model in rows.models[1:]:
        comparison = overall.comparisons[model.name]
        mark_worse_segments(segments, model.name, metric, rows, task, gate)
        comparison.agreement = decisions.agreement(rows, task, model)
        later, comparison.rows_before_training = _later_than_training(rows, model, gate)
        if covered.kind == "one-sided":
            comparison.bounds = decisions.accuracy_bounds(later, model, covered)
        evidence: tuple[Findings, Sequence[Findings]] = (overall, segments) if later is rows else _measure(later, task)
        judgement = judge.judge(Evidence(model, *evidence, covered, comparison.bounds))
        comparison.verdict = judgement.verdict
        comparison.checks = judgement.checks
        comparison.labels_needed = judgement.labels_needed
        comparison.reasons = [check.text for check in judgement.checks]
        if comparison.rows_before_training:
            comparison.reasons.append(
                f"{comparison.rows_before_training:,} rows are not later than the training data, and do not count"
            )
        if judgement.labels_needed:
            comparison.reasons.append(f"about {judgement.labels_needed:,} more labelled rows are needed")
    warnings = [*rows.warnings, *_warnings(rows, overall, covered)]
    return Report(
        rows.name,
        rows.task,
        rows.classes,
        rows.models[0].name,
        metric,
        rows.counts,
        overall,
        segments,
        warnings,
        rows.label_sources,
        {name: one.better for name, one in task.metrics.items()},
    )


def labelled_tally(rows: Rows, model: Judged) -> ScoreTally:
    usable = Filtered(rows.batches, lambda batch: present(batch["label"]) & present(batch[model.column]))
    return score_tally(usable, rows, model)


def score_tally(batches: Iterable[Batch], rows: Rows, model: Judged, weighted: bool = True) -> ScoreTally:
    return tallied(
        batches,
        decisions.most_scores(rows),
        lambda batch: (batch[model.column], batch["label"] == 1, weights_of(batch, [model.name]) if weighted else None),
    )


def write_sweeps(rows: Rows, models: Sequence[Judged], path: Path) -> int:
    """Write each model's confusion matrix at every distinct score."""
    from shadowserve.files.writing import write_table

    if rows.task != "binary":
        raise DataError("--sweep is for binary models. For matching and detection, the sweep is in the report.")

    def part(tally: ScoreTally, model: Judged, at: slice) -> pa.RecordBatch:
        columns = {
            name: pa.array(column, from_pandas=True)
            for name, column in sweep(tally, model.sign, tally.scores[at]).items()
        }
        return pa.record_batch({"model": pa.repeat(model.name, len(columns["tp"]))} | columns)

    def parts() -> Iterator[pa.RecordBatch]:
        for model in (model for model in models if model.kind != "none"):
            tally = labelled_tally(rows, model)
            for end in range(len(tally.scores), 0, -_SWEEP_ROWS):
                yield part(tally, model, slice(max(end - _SWEEP_ROWS, 0), end))

    return write_table(path, part(Tallier().finish(), rows.models[0], slice(None)).schema, parts())
