"""Scores a file of rows into a file of results, a part at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from shadowserve.errors import DataError
from shadowserve.files.table import TableFile
from shadowserve.files.writing import write_table
from shadowserve.models.model import Model
from shadowserve.models.samples import number_columns


@dataclass(frozen=True)
class Scored:
    rows: int
    failed: int


def predict_file(model: Model, source: Path, output: Path | None, advance: Callable[[int], None]) -> Scored:
    file = TableFile(source, [spec.name for spec in model.inputs])
    if output is not None and output.exists() and output.samefile(source):
        raise DataError(f"--output would overwrite the rows in {source.name}. Give it another name.")
    try:
        numbers = number_columns(model.binder, file)
    except DataError:
        if model.binder.bare and model.inputs[0].name == "f0":
            raise DataError(
                f"{model.name} does not name its {len(model.inputs)} columns. Give them in order with --inputs."
            ) from None
        raise
    failed = 0

    def results() -> Iterator[pa.RecordBatch]:
        nonlocal failed
        for batch in file.batches(numbers, keep_blank=True):
            table = model.predict(batch).to_arrow()
            failed += len(table) - table["error"].null_count
            advance(len(table))
            yield from table.to_batches()

    rows = write_table(output, model.predict([]).to_arrow().schema, results())
    return Scored(rows, failed)
