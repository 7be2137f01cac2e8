"""Rows for the tasks whose units are texts, groups or images, from files."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Batch, Extended, Rows
from shadowserve.eval.tables import file_rows
from shadowserve.eval.tasks import UNIT_TASKS
from shadowserve.eval.tasks.units import Units
from shadowserve.files.table import TableFile


@contextmanager
def unit_rows(path: Path, options: TableOptions, by: Sequence[str]) -> Iterator[Rows]:
    units: Units = importlib.import_module(UNIT_TASKS[options.task]).read(path, options)
    table = units.fields
    positions = np.arange(len(units.fields), dtype=np.float64)
    names = {name: f"\0{index}" for index, name in enumerate(units.is_scored)}  # no file has a column of such a name
    table = table.append_column("\0label", [np.where(units.is_labelled, 0, np.nan)])
    for name, is_scored in units.is_scored.items():
        table = table.append_column(names[name], [np.where(is_scored, positions, np.nan)])
    has_ids = options.task in ("text", "judged") and (options.id or options.labels)
    plain = replace(
        options, label="\0label", scores=list(names.values()), task="regression", thresholds=(), labels=None
    )
    with file_rows(
        TableFile(path, table=table), replace(plain, id=options.id or "id" if has_ids else None), by
    ) as rows:

        def renamed(batch: Batch) -> Batch:
            return {f"score:{name}": batch[f"score:{own}"] for name, own in names.items()}

        models = [
            replace(model, name=name, threshold=units.thresholds.get(name))
            for name, model in zip(names, rows.models, strict=True)
        ]
        yield replace(
            rows,
            task=options.task,
            units=units.task,
            models=models,
            batches=Extended(rows.batches, renamed),
            warnings=[*rows.warnings, *units.warnings],
            label_sources=units.label_sources or rows.label_sources,
        )
