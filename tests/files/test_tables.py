"""Files as people save them give the clean file's result, or a message that names the cause."""

import datetime
import gzip

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from shadowserve import DataError
from shadowserve.files.dates import read_times
from shadowserve.files.labels import read_labels
from shadowserve.files.table import TableFile
from shadowserve.files.writing import write_table

CLEAN = "id,city,amount\n00123,Köln,1234.5\nNA,a b,\n9007199254740993,=x,-0.25\n"
ROWS = [("00123", "Köln", 1234.5), ("NA", "a b", None), ("9007199254740993", "=x", -0.25)]
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN.encode(),
    "byte order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "no last line end": CLEAN.strip().encode(),
    "Windows-1252": CLEAN.encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": SEMICOLONS.replace(".", ",").encode(),
    "grouped thousands": SEMICOLONS.replace(".", ",").replace("1234", "1.234").encode(),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "spaced thousands and a typeset minus": CLEAN.replace("1234", "1\u00a0234").replace("-", "\u2212").encode(),
    "a title and blank rows": ("Report, March;;\n;;\n" + SEMICOLONS.replace("\nNA", "\n;;\n\nNA") + ";;\n").encode(),
    "a separator line": ("sep=|\n" + CLEAN.replace(",", "|")).encode(),
    "header case and spaces": CLEAN.replace("id,city,amount", "ID, City ,AMOUNT").encode(),
    "R's missing value": CLEAN.replace("b,\n", "b,NA\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",,\n").encode(),
}


def read(path):
    file = TableFile(path, ["id", "city", "amount"])
    names = [file.require(name) for name in ("id", "city", "amount")]
    return list(zip(*file.read(names[2:]).select(names).to_pydict().values(), strict=True))


@pytest.mark.parametrize("how", SAVED)
def test_text_gives_the_clean_result(tmp_path, how):
    (tmp_path / "t.csv").write_bytes(SAVED[how])
    assert read(tmp_path / "t.csv") == ROWS


def test_other_formats_give_the_clean_result(tmp_path):
    book = openpyxl.Workbook()
    for line in (["A title"], [], ["id", "city", "amount"], *ROWS):
        book.active.append(line)
    book.active["B6"].data_type = "s"
    book.create_sheet("Notes").append(["nothing here"])
    book.save(tmp_path / "t.xlsx")
    pyarrow.parquet.write_table(
        pa.table(list(zip(*ROWS, strict=True)), ["id", "city", "amount"]), tmp_path / "t.parquet"
    )
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "t.jsonl").write_text(
        '{"id":"00123","city":"Köln","amount":1234.5}\n\n{"id":"NA","city":"a '
        'b","amount":NaN}\n{"city":"=x","id":9007199254740993,"amount":-0.25}'
    )
    for path in tmp_path.iterdir():
        assert read(path) == ROWS, path.name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;city;amount\n1;a;1.234\n", "a decimal or a thousand"),
        ('id,city,amount\n1,a,"1,234"\n', "a decimal or a thousand"),
        ("id;city;amount\n1;a;1,5\n2;a;2.5\n", "mixes decimal points"),
        ("id,city,amount\n1,a,12 EUR\n", "12 EUR"),
        ("id,city,amount\n1,a,1\n2,a,1,5\n", "Expected 3 columns, got 4"),
        ("id,city,amount,amount\n1,a,1,2\n", '2 columns named "amount"'),
        ("id,town,amount\n1,a,1\n", 'no column "city". It has: id, town'),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "texts",
    [
        ["2026-03-01", "2026-03-22T00:00:00Z"],
        ["01.03.2026", "22.03.2026"],
        ["3/1/2026", "3/22/2026 12:00 AM"],
        ["01/03/26", "22/03/26"],
        ["1 March 2026", "Mar 22, 2026"],
        ["2026/03/01", "2026-03-22 02:00+02:00"],
    ],
)
def test_dates_are_read_however_they_are_spelled(texts):
    assert read_times(pa.array(texts), "t", None).to_pylist() == [
        datetime.datetime(2026, 3, day, tzinfo=datetime.UTC) for day in (1, 22)
    ]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/03/2026"], "--dates"),
        (["13/01/2026", "01/13/2026"], "mixes"),
        (["46082"], "not a date"),
        (["March"], "not a date"),
        (["1 Mar 2026 10:00 CST"], "not a date"),
    ],
)
def test_a_date_is_never_guessed(texts, message):
    with pytest.raises(DataError, match=message):
        read_times(pa.array(texts), "t", None)


def test_ids_that_lost_digits_are_refused(tmp_path):
    (tmp_path / "l.csv").write_text("id,label\n9.00720E+15,no\n")
    pyarrow.parquet.write_table(pa.table({"id": [2.0**53], "label": ["no"]}), tmp_path / "l.parquet")
    book = openpyxl.Workbook()
    book.active.append(["id", "label"])
    book.active.append([9007199254740993, "no"])
    book.save(tmp_path / "l.xlsx")
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="rounded the ids"):
            read_labels([path], "id", ["label"], None, False, None)


def test_written_csv_keeps_formulas_inert_and_numbers_as_numbers(tmp_path):
    table = pa.table({"=name": ["=1+1", "@a", " +b", "-5", "-a", "plain"], "n": [-1] * 6})
    write_table(tmp_path / "t.csv", table.schema, table.to_batches())
    written = TableFile(tmp_path / "t.csv").read(["n"]).to_pydict()
    assert written == {"'=name": ["'=1+1", "'@a", "' +b", "-5", "'-a", "plain"], "n": [-1] * 6}
