"""Outputs that a bundle judges. People's labels of a random sample correct its bias.

The corrected figure is the judge's mean over all rows, plus the mean of people minus judge over that sample
(prediction-powered inference). For a classifier it is the share of good outputs.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shadowserve.errors import DataError, listing
from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Judged, Numbers, present
from shadowserve.eval.tasks.base import Metric, Summary
from shadowserve.eval.tasks.units import OfSums, Positions, Units, UnitTask, mean_of, summary_of_sums
from shadowserve.files.labels import MODEL_LABELLED
from shadowserve.files.table import TableFile, floats
from shadowserve.models.bundle import load
from shadowserve.models.judging import judged
from shadowserve.models.model import Model
from shadowserve.names import as_text, find_class

_FEWEST = 30  # labels from people


def _quality(judge: Model, labels: pa.ChunkedArray, good: int | None, where: str) -> Numbers:
    """1 for the good class and 0 for another, or a regression's value; NaN where there is no label."""
    if good is None:
        return floats(labels)
    values: dict[object, float] = {}
    for label in labels.unique().to_pylist():
        position = find_class(label, judge.classes)
        if position is None and label is not None and label == label and as_text(label).strip():
            raise DataError(f'{where} has "{label}", and the judge\'s classes are: {listing(judge.classes)}.')
        values[label] = math.nan if position is None else float(position == good)
    return np.array([values.get(label, math.nan) for label in labels.to_pylist()])


def _corrected(rows: float, judge: float, sampled: float, gap: float) -> float:
    return judge / rows + gap / sampled if sampled else math.nan


def task(verdicts: Mapping[str, Numbers], people: Mapping[str, Numbers], is_share: bool) -> UnitTask:
    def summarise(model: Judged, positions: Positions, weights: Numbers) -> Summary:
        own, theirs = np.nan_to_num(verdicts[model.name]), people[model.name]
        is_sampled, figures = present(theirs), dict[str, OfSums | str]()
        sampled = int(is_sampled[positions].sum())
        parts = np.column_stack([np.ones(len(own)), own, is_sampled, np.nan_to_num(theirs - own)])
        figures["quality"] = (
            OfSums(parts, function=_corrected)
            if sampled >= _FEWEST
            else f"people have labelled {sampled} of these outputs, and {_FEWEST} are needed to correct the judge"
        )
        figures["judge_quality"] = mean_of(own > 0 if is_share else own)
        figures["judge_bias"] = mean_of(
            own - np.nan_to_num(theirs), is_sampled, "people have labelled none of these outputs"
        )
        summary = summary_of_sums(figures, positions, weights)
        # A sample in which the judge happens never to err would look certain, so one error each way is allowed for.
        doubt = dict.fromkeys(("quality", "judge_bias"), 2 / max(sampled, 1) ** 2) if is_share else {}
        return replace(summary, doubt=doubt)

    scale = Metric() if is_share else Metric(1, -math.inf, math.inf)
    return UnitTask(
        {"quality": scale, "judge_quality": scale, "judge_bias": Metric(0, -math.inf, math.inf)}, "quality", summarise
    )


def read(path: Path, options: TableOptions) -> Units:
    if (
        options.judge is None
        or options.labels is not None
        or len(options.label_columns) not in (0, len(options.scores))
    ):
        raise DataError(
            "--task judged needs --judge. People's labels are columns of the table: a --label for each --score."
        )
    judge, file = load(options.judge), TableFile(path, options.scores, encoding=options.encoding)
    good = None if options.good is None else find_class(options.good, judge.classes)
    if judge.classes and good is None:
        raise DataError(f"Say with --good which of the judge's classes is the wanted one: {listing(judge.classes)}.")
    columns = [file.require(name) for name in options.label_columns]
    table = file.read([] if judge.classes else columns)
    verdicts = {}
    people = {}
    for at, name in enumerate(options.scores):
        verdicts[name] = _quality(judge, judged(judge, file, table, name)["prediction"], good, judge.name)
        people[name] = (
            _quality(judge, table[columns[at]], good, f'Column "{columns[at]}"')
            if columns
            else np.full(len(table), np.nan)
        )

    scored = {name: present(own) for name, own in verdicts.items()}
    sources = {f"{MODEL_LABELLED} by {judge.name}": sum(int(one.sum()) for one in scored.values())}
    sources |= {"people": count} if (count := sum(int(present(one).sum()) for one in people.values())) else {}
    warning = (
        f"judge_quality is {MODEL_LABELLED}, and has the bias of {judge.name}. Only quality is corrected for that."
    )
    return Units(
        task(verdicts, people, good is not None),
        table,
        np.ones(len(table), bool),
        scored,
        warnings=[warning],
        label_sources=sources,
    )
