"""A reader per kind of file. Only Parquet has types: the others give text, so that ids stay as written."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.errors import DataError
from shadowserve.files.encodings import encoding_of, json_encoding_of, not_in_encoding, open_in_utf8, open_text
from shadowserve.files.header import find_header
from shadowserve.jsontext import raw_fields, raw_text, standard_json
from shadowserve.names import as_text

_BATCH_ROWS = 65_536
_PARQUET_ROWS, _PARQUET_BYTES = 262_144, 24 << 20  # in a batch
_HEAD_ROWS = 50
_HEAD_CHARACTERS = 65_536
_SEPARATORS = ",;\t|"
_BLANK = f'{_SEPARATORS} "\r\n\x1a'  # all that an empty row is written with
_JSON_START = re.compile(r'\s*(\[\s*[\[{\]]|\{\s*["}])')
_EXACT_DIGITS = 1e15  # a spreadsheet keeps fifteen


Part = list[tuple[Path, int]]  # row groups of Parquet files


@dataclass(frozen=True)
class Contents:
    names: list[str]
    batches: Callable[[list[str]], Iterator[pa.RecordBatch]]  # with at least the columns that are named
    separator: str | None = None


def _text_batch(rows: Sequence[Sequence[str | None]], names: list[str]) -> pa.RecordBatch:
    columns = [pa.array([row[index] or None for row in rows], pa.string()) for index in range(len(names))]
    return pa.record_batch(columns, names=names)


# Arrow reads ahead in threads of its own. One that lets go of a Python object while the interpreter exits aborts the
# process. So the one callback is kept for good, and Python does its transcoding beforehand.
@cache
def _parsing(separator: str, skips_empty_lines: bool) -> pa.csv.ParseOptions:
    return pa.csv.ParseOptions(
        delimiter=separator,
        newlines_in_values=True,
        ignore_empty_lines=skips_empty_lines,
        invalid_row_handler=lambda row: "error" if row.text.strip(_BLANK) else "skip",
    )


def _without_leading_spaces(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [pc.utf8_ltrim(column, " ") for column in batch.columns]
    return pa.record_batch([pc.if_else(pc.equal(one, ""), None, one) for one in columns], batch.schema.names)


def read_separated(path: Path, wanted: Collection[str], encoding: str | None) -> Contents:
    import pyarrow.csv

    encoding = encoding_of(path, encoding)
    with open_text(path, encoding) as file:
        text = file.read(csv.field_size_limit())
    if "\0" in text:
        raise DataError(f"{not_in_encoding(path, encoding)} It has a NUL character, which text does not.")

    headers, lines = {}, {}
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        filled = ((row, reader.line_num) for row in reader if "".join(row).strip(_BLANK))
        numbered = list(islice(filled, _HEAD_ROWS))
        if found := find_header([row for row, _ in numbered], wanted):
            headers[separator], lines[separator] = found, numbered[found.position][1]
    if not headers:
        raise DataError(f"{path.name} is empty.")
    separator = max(headers, key=lambda candidate: headers[candidate].fit)
    names = headers[separator].names(path.name)
    is_spaced = len(names) > 1 and all(cell.startswith(" ") for cell in headers[separator].cells[1:])

    def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
        if len(text) < csv.field_size_limit() and len(text.splitlines()) <= lines[separator]:
            return
        reading = pyarrow.csv.ReadOptions(column_names=names, skip_rows=lines[separator], block_size=4 << 20)
        converting = pyarrow.csv.ConvertOptions(
            include_columns=columns,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        with open_in_utf8(path, encoding) as source:
            for batch in pyarrow.csv.open_csv(source, reading, _parsing(separator, len(names) > 1), converting):
                yield _without_leading_spaces(batch) if is_spaced else batch

    return Contents(names, batches, separator)


def _parquet_files(path: Path) -> list[Path]:
    """A folder, as Spark writes one, is one table."""
    files = sorted(path.glob("[!._]*.parquet")) if path.is_dir() else [path]
    if not files or (path.is_dir() and any(one.is_dir() and one.name[0] != "." for one in path.iterdir())):
        raise DataError(f"The folder {path.name} must hold Parquet files, and no further folders.")
    return files


def parquet_parts(path: Path, rows: int) -> list[Part]:
    """Runs of row groups, each with about so many rows."""
    import pyarrow.parquet

    parts: dict[int, list[tuple[Path, int]]] = {}
    start = 0
    for file in _parquet_files(path):
        metadata = pyarrow.parquet.read_metadata(file)
        for group in range(metadata.num_row_groups):
            parts.setdefault(start // rows, []).append((file, group))
            start += metadata.row_group(group).num_rows
    return list(parts.values())


def read_parquet(path: Path, _wanted: Collection[str], _encoding: str | None, part: Part | None = None) -> Contents:
    import pyarrow.parquet

    files = _parquet_files(path) if part is None else list(dict.fromkeys(file for file, _ in part))

    def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
        for name in files:
            groups = None if part is None else [group for file, group in part if file == name]
            with pyarrow.parquet.ParquetFile(name, pre_buffer=False, buffer_size=1 << 20) as file:
                size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
                rows = min(1 + _PARQUET_BYTES * file.metadata.num_rows // max(size, 1), _PARQUET_ROWS)
                yield from file.iter_batches(rows, groups, columns)

    return Contents(pyarrow.parquet.read_schema(files[0]).names, batches)


def read_json_lines(path: Path, _: Collection[str], encoding: str | None) -> Contents:
    encoding = json_encoding_of(path, encoding)

    def records() -> Iterator[dict[str, msgspec.Raw]]:
        with open_text(path, encoding) as file:
            for number, line in enumerate(file, start=1):
                try:
                    if line.strip():
                        yield raw_fields(standard_json(line.encode()))
                except msgspec.DecodeError as error:
                    raise DataError(f"Line {number} of {path.name} is not a JSON object: {error}") from None

    return _from_records(records)


def _from_records(records: Callable[[], Iterator[dict[str, msgspec.Raw]]]) -> Contents:
    names = list({name: None for record in records() for name in record})

    def batches(_: list[str]) -> Iterator[pa.RecordBatch]:
        remaining = records()
        while rows := [[raw_text(row.get(name)) for name in names] for row in islice(remaining, _BATCH_ROWS)]:
            yield _text_batch(rows, names)

    return Contents(names, batches)


def read_json(path: Path, wanted: Collection[str], encoding: str | None) -> Contents:
    """An array of records. Spark and pandas also give the ending .json to JSON Lines, and some exports to CSV."""
    with open_text(path, encoding_of(path, encoding or "latin-1")) as file:  # any bytes will do for this look
        if not _JSON_START.match(file.read(_HEAD_CHARACTERS)):
            return read_separated(path, wanted, encoding)
    with open_text(path, json_encoding_of(path, encoding)) as file:
        head = file.read(_HEAD_CHARACTERS) + file.readline() + file.read(_HEAD_CHARACTERS)
        if re.match(r"\s*\{.*\}\s*[\r\n]\s*\{", head):
            return read_json_lines(path, wanted, encoding)
        content = standard_json((head + file.read()).encode())
    try:
        records = msgspec.json.decode(content, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
        if isinstance(records, dict) and not any(bytes(value)[:1] in b"[{" for value in records.values()):
            records = [msgspec.Raw(content)]
    except msgspec.DecodeError as error:
        raise DataError(f"{path.name} is not valid JSON: {error}.") from None
    if isinstance(records, dict) or any(bytes(record).lstrip()[:1] != b"{" for record in records):
        raise DataError(
            f'{path.name} is not an array of records, such as [{{"id": 1}}, {{"id": 2}}]. '
            'pandas writes one with to_json(orient="records").'
        )
    if not records:
        raise DataError(f"{path.name} is empty.")
    return _from_records(lambda: map(raw_fields, records))


def read_workbook(path: Path, wanted: Collection[str], _encoding: str | None) -> Contents:
    import python_calamine

    def cell(value: object) -> str:
        if isinstance(value, python_calamine.CellError):  # only #N/A stands for a missing value
            return "" if value.type == python_calamine.CellErrorType.NA else value.value
        return f"{value:E}" if isinstance(value, float) and abs(value) >= _EXACT_DIGITS else as_text(value)

    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False).to_python(preserve_errors=True)
                for name in book.sheet_names
            ]
    except python_calamine.CalamineError as error:
        raise DataError(f"{path.name} is not a workbook that can be read: {error}") from None
    heads = [[list(map(cell, row)) for row in sheet[:_HEAD_ROWS]] for sheet in sheets]
    found = [
        (header, sheet) for head, sheet in zip(heads, sheets, strict=True) if (header := find_header(head, wanted))
    ]
    if not found:
        raise DataError(f"{path.name} is empty.")
    best = max(header.fit[0] for header, _ in found)
    found = [(header, sheet) for header, sheet in found if header.fit[0] == best]
    if len(found) > 1:
        raise DataError(f"{len(found)} sheets of {path.name} could be the table. Save the one you mean by itself.")
    header, sheet = found[0]
    names = header.names(path.name)
    rows = (list(map(cell, row)) for row in sheet[header.position + 1 :])
    # In a single column, an empty cell is a missing value.
    batch = _text_batch([row for row in rows if len(names) == 1 or "".join(row).strip()], names)
    return Contents(names, lambda _: iter([batch]))


READERS: dict[str, Callable[[Path, Collection[str], str | None], Contents]] = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".xlsx": read_workbook,
    ".xls": read_workbook,
    ".ods": read_workbook,
}
