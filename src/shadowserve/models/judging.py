"""A bundle as the judge of other models' outputs."""

from pathlib import Path

import pyarrow as pa

from shadowserve.errors import DataError, listing
from shadowserve.files.labels import MODEL_LABELLED, SOURCE
from shadowserve.files.pictures import with_contents
from shadowserve.files.table import TableFile
from shadowserve.files.writing import check_apart, write_table
from shadowserve.models.model import Model
from shadowserve.models.samples import as_known_categories

_ROWS = 1024


def judged(judge: Model, file: TableFile, table: pa.Table, column: str | None) -> pa.Table:
    """Each row's `prediction` and `error`. `column` is the input that the table lacks, or the only one."""
    sources = {spec.name: file.find(spec.name) for spec in judge.inputs}
    if column is not None:
        lacking = [name for name, source in sources.items() if source is None or len(sources) == 1]
        if len(lacking) != 1:
            raise DataError(
                f"{judge.name} reads {listing(sources)}. {file.name} needs a column for all of those but one, "
                "which is then the output that is judged."
            )
        sources[lacking[0]] = file.require(column)
    numbers = (sources[spec.name] for spec in judge.inputs if spec.type == "number" and not spec.missing_texts)
    table = file.numbers(table, list(filter(None, numbers)))
    parts = []
    for start in range(0, max(len(table), 1), _ROWS):
        rows = {}
        for spec in judge.inputs:
            values = table[sources[spec.name] or file.require(spec.name, "Name the column to judge with --column.")][
                start : start + _ROWS
            ]
            rows[spec.name] = (
                with_contents(values, file.path.parent)
                if spec.type == "image"
                else values.cast(pa.string()).fill_null("")
                if spec.free
                else as_known_categories(values, spec)
            )
        parts.append(judge.predict(pa.table(rows)).to_arrow().select(["prediction", "error"]))
    return pa.concat_tables(parts)


def label_file(
    judge: Model, source: Path, column: str | None, output: Path, encoding: str | None = None
) -> tuple[int, int]:
    """Write the table with a label for each row, marked as a model's. Gives the rows, and those without a label."""
    table = (file := TableFile(source, [column or judge.inputs[0].name], encoding=encoding)).read()
    check_apart(output, source)
    if taken := file.find("label", SOURCE, "label_error"):
        raise DataError(f'{file.name} already has a column "{taken}". Rename it, so that the two are not mixed up.')
    results = judged(judge, file, table, column)
    added = {
        "label": results["prediction"],
        SOURCE: pa.repeat(f"{MODEL_LABELLED} by {judge.name}", len(table)),
        "label_error": results["error"],
    }
    for name, values in added.items():
        table = table.append_column(name, values)
    return write_table(output, table.schema, table.to_batches()), results["prediction"].null_count
