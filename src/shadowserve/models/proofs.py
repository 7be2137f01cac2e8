"""The golden rows that a bundle is proved on, from whichever source they were given in."""

import os
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from shadowserve.errors import BundleError
from shadowserve.models import golden as golden_rows
from shadowserve.models import samples
from shadowserve.models.front_end import ModelFile
from shadowserve.models.manifest import GoldenSummary, sha256
from shadowserve.models.model import Model
from shadowserve.models.preprocessing.steps import Preprocessing


def is_table(golden: Any) -> bool:
    if isinstance(golden, list | tuple):
        return bool(golden) and isinstance(golden[0], dict)
    return isinstance(golden, str | os.PathLike) or hasattr(golden, "columns")


def with_results(sample: pa.Table | None, results: Any, model: Model) -> pa.Table:
    """The sample beside its scores: one per row, a probability per row and class, or named columns."""
    if sample is None:
        raise BundleError("golden= has only results, so give the rows that they belong to as sample=.")
    if not isinstance(results, dict):
        array = np.asarray(results)
        if array.ndim == 2 and array.shape[1] == len(model.classes):
            results = {f"p:{name}": column for name, column in zip(model.classes, array.T, strict=True)}
        elif array.size == len(array):
            is_score = model.outputs.has_score and array.dtype.kind == "f"
            results = {"score" if is_score else "prediction": array.ravel()}
        else:
            raise BundleError(f"golden= has the shape {array.shape}: give a score per row, or a probability per class.")
    table = sample.select([spec.name for spec in model.inputs])
    for name, column in results.items():
        if len(column) != len(table):
            raise BundleError(f"golden= has {len(column):,} results, but the sample has {len(table):,} rows.")
        table = table.append_column(name, pa.array(column))
    return table


def _own_rows(file: ModelFile, model: Model) -> golden_rows.Golden | None:
    """A file's verification rows prove a bundle only if nothing stands between its inputs and the file."""
    own, recipe = file.verification(), model.recipe
    if own is None or recipe.preprocessing != Preprocessing() or recipe.classes or recipe.logits:
        return None
    required = [spec.name for spec in model.inputs if not spec.optional]
    usable = [
        index
        for index, row in enumerate(own.rows)
        if any(row.values()) and all(row[name] is not None for name in required)
    ]
    expected = {name: [column[index] for index in usable] for name, column in own.expected.items()}
    return golden_rows.Golden([own.rows[index] for index in usable], expected) if usable else None


def prove(
    file: ModelFile, model: Model, table: pa.Table | None, origin: str, tolerance: float
) -> tuple[GoldenSummary, bytes] | None:
    """Check a model on a table of golden rows, or else on its file's own. Gives what a bundle keeps of them."""
    rows = None if table is None else samples.golden_rows(table, model.inputs)
    if rows is None and (rows := _own_rows(file, model)) is not None:
        origin, tolerance = "its ModelVerification", max(tolerance, getattr(file.verification(), "tolerance", 0))
    if rows is None:
        return None
    golden_rows.check(model, rows, tolerance, origin)
    kept = rows.thinned(model)
    content = msgspec.json.encode(kept)
    return GoldenSummary(origin, len(rows.rows), len(kept.rows), tolerance, sha256(content)), content
