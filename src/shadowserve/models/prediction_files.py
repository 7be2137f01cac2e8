"""Scores a file of rows into a file of results, a part at a time."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from shadowserve.errors import DataError
from shadowserve.files.table import TableFile
from shadowserve.files.writing import check_apart, write_table
from shadowserve.models.columns import positions
from shadowserve.models.model import Model
from shadowserve.models.samples import as_known_categories, number_columns, with_pictures

_HEAVY_ROWS = 256


@dataclass(frozen=True)
class Scored:
    rows: int
    failed: int
    unseen: dict[str, int]  # by input, the rows that have a category which training did not see
    empty_lines: int  # lines with an empty cell for each column: skipped for a bundle, and scored by a bare file


def predict_file(
    model: Model, source: Path, output: Path | None, advance: Callable[[int], None], encoding: str | None = None
) -> Scored:
    file = TableFile(source, [spec.name for spec in model.inputs], encoding=encoding)
    check_apart(output, source)
    try:
        numbers = number_columns(model.binder, file)
    except DataError:
        if model.binder.bare and model.inputs[0].name == "f0":
            raise DataError(
                f"{model.name} does not name its {len(model.inputs)} columns. Give them in order with --inputs."
            ) from None
        raise
    failed, unseen = 0, Counter[str]()
    found = zip(model.inputs, positions(model.binder, file.columns), strict=True)
    categorical = {at: spec for spec, at in found if at >= 0 and spec.categories}

    def parts() -> Iterator[pa.RecordBatch]:
        # A bare file leaves a row with no value to its format's rules, and CSV has only this way to write one.
        for batch in file.batches(numbers, keep_blank=True, keep_empty_lines=model.binder.bare):
            if not model.is_heavy:
                yield batch
            for start in range(0, len(batch) if model.is_heavy else 0, _HEAVY_ROWS):
                yield with_pictures(batch.slice(start, _HEAVY_ROWS), model.binder, file)

    def results() -> Iterator[pa.RecordBatch]:
        nonlocal failed
        for batch in parts():
            for at, spec in categorical.items():
                batch = batch.set_column(at, file.columns[at], as_known_categories(batch[at], spec))
            result = model.predict(batch)
            unseen.update(result.unseen())
            table = result.to_arrow()
            failed += len(table) - table["error"].null_count
            advance(len(table))
            yield from table.to_batches()

    rows = write_table(output, model.predict([]).to_arrow().schema, results())
    return Scored(rows, failed, dict(unseen), file.empty_lines)
