"""What counts as a row: lines of separators do not, and the records of a JSON array do."""

import json

import openpyxl
import pytest

import shadowserve
from shadowserve import DataError
from shadowserve.files.boxes import read_boxes
from shadowserve.files.table import TableFile
from shadowserve.models.prediction_files import predict_file
from shadowserve.models.preprocessing.statistics import Statistics

from ..models.pmml_text import apply, computing, document, load_text
from ..networks import packed
from ..store.logs import Log
from ..support import run, run_json, write_service

FILLED = dict.fromkeys("ab", 'missingValueReplacement="100"')
SUM = computing({"a": "double", "b": "double"}, apply("+", "$a", "$b"), treatments=FILLED)


@pytest.fixture
def adding(tmp_path):
    return packed(tmp_path, "sum", load_text(tmp_path, SUM), optional=["a", "b"])


def scored(model, path):
    """Each line's prediction, with None for a row that has no result."""
    predict_file(model, path, output := path.with_name("scores.parquet"), lambda _: None)
    return [value for batch in TableFile(output).batches(keep_blank=True) for value in batch["prediction"].to_pylist()]


def save_sheet(path, lines):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    book.save(path)
    return path


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("empty", ["", ",", ",,,,", " , ", '"",""', '"","",""'])
def test_a_line_of_separators_is_no_row(tmp_path, adding, separator, empty):
    lines = [*[empty] * 60, "a,b", empty, "1,2", empty, "NA,NA", "3,", empty]
    (tmp_path / "t.csv").write_text("\n".join(lines).replace(",", separator) + "\n")
    assert scored(adding, tmp_path / "t.csv") == [3, None, 103]


def test_an_empty_row_of_a_workbook_is_no_row(tmp_path, adding):
    path = save_sheet(tmp_path / "t.xlsx", [["a", "b"], [1, 2], [], [" ", None], [3, None]])
    assert scored(adding, path) == scored(load_text(tmp_path, SUM), path) == [3, 103]


def test_an_empty_line_of_a_single_column_is_a_missing_value(tmp_path):
    model = load_text(tmp_path, computing({"a": "double"}, apply("+", "$a", 1.0), treatments=FILLED))
    (tmp_path / "t.csv").write_text("a\n1\n\n,,\n2\n")
    for path in (tmp_path / "t.csv", save_sheet(tmp_path / "t.xlsx", [["a"], [1], [], [2]])):
        assert scored(model, path) == [2, 101, 3]


def test_predict_says_what_became_of_lines_of_empty_cells(tmp_path, adding):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n,\n3,4\n,\n")
    bundle, bare = (run("predict", model, "t.csv", cwd=tmp_path) for model in (adding.name, "model.pmml"))
    assert bundle.stdout.split()[1:] == ["3,", "7,"]
    assert "2 lines have only empty cells. They were skipped." in bundle.stderr
    assert bare.stdout.split()[1:] == ["3,", "200,", "7,", "200,"]
    assert "A bare model file scores them as missing values." in bare.stderr


def test_labels_counts_only_rows_and_takes_an_encoding(tmp_path):
    model = """<RegressionModel functionName="classification" normalizationMethod="logit">{schema}
    <RegressionTable targetCategory="impayé" intercept="0"><NumericPredictor name="a" coefficient="1"/>
    </RegressionTable><RegressionTable targetCategory="réglé" intercept="0"/></RegressionModel>"""
    packed(tmp_path, "m", load_text(tmp_path, document({"a": "double"}, model, ["réglé", "impayé"])), positive="impayé")
    write_service(tmp_path, "loans", 'champion: {model: "m:1"}')
    with Log(tmp_path, "loans") as log:
        log.write(["1", "2"], [{"a": 1}, {"a": -1}])
    (tmp_path / "l.csv").write_bytes("id;label\n;\n1;impayé\n;;;\n2;réglé\n;\n".encode("cp850"))
    counts = run_json("labels", "loans", "l.csv", "--encoding", "cp850", cwd=tmp_path)
    assert (counts["joined"] + counts["not_in_log"], counts["without_id"], counts["blank"]) == (2, 0, 0)


def test_evaluate_gives_one_report_for_csv_with_empty_rows_a_workbook_and_json(tmp_path):
    rows = [(1, 0.9), (0, 0.8), (1, 0.7), (0, 0.1)]
    (tmp_path / "t.csv").write_text("y,s\n" + "".join(f"{y},{s}\n,\n,,,\n" for y, s in rows))
    save_sheet(tmp_path / "t.xlsx", [["y", "s"], *(line for row in rows for line in (row, []))])
    (tmp_path / "t.json").write_text(json.dumps([{"y": y, "s": s} for y, s in rows]))
    models = run_json("evaluate", "t.json", "--label", "y", "--score", "s", "--positive", "1", cwd=tmp_path)["models"]
    assert (models["s"]["rows"], models["s"]["metrics"]["roc_auc"]["value"]) == (4, 0.75)
    for name in ("t.csv", "t.xlsx"):
        assert shadowserve.evaluate(tmp_path / name, label="y", scores=["s"], positive="1")["models"] == models


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff [\n {"id": 9007199254740993, "x": NaN},\n {"x": 1.50, "id": "007"}\n]\n',
        '{"id": 9007199254740993}\r\n{"x": 1.50, "id": "007"}\r\n',
        "id,x\n9007199254740993,\n007,1.50\n",
    ],
    ids=["array", "lines", "CSV"],
)
def test_a_json_file_is_a_table(tmp_path, text):
    (tmp_path / "t.json").write_text(text, encoding="utf-8")
    assert TableFile(tmp_path / "t.json").read(["x"]).to_pydict() == {
        "id": ["9007199254740993", "007"],
        "x": [None, 1.5],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": {"0": 1, "1": 2}}', 'orient="records"'),
        ("[[1, 2], [3, 4]]", "not an array of records"),
        ('[{"a": 1}, {"a"', "not valid JSON"),
        ("[]", "is empty"),
    ],
)
def test_other_json_is_refused(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(DataError, match=message):
        TableFile(tmp_path / "t.json")


@pytest.mark.parametrize(
    "record",
    [
        {"image": "a", "class": "cat", "x1": 1, "y1": 2, "x2": 4, "y2": 6},
        {"image_id": "a", "category_id": "cat", "bbox": [1, 2, 3, 4]},
    ],
    ids=["table", "COCO"],
)
def test_boxes_in_json_are_records_or_coco(tmp_path, record):
    (tmp_path / "t.json").write_text(json.dumps([record]))
    found = read_boxes(tmp_path / "t.json")
    assert (found.images, found.classes, found.boxes.tolist()) == (["a"], ["cat"], [[1, 2, 3, 4]])


def test_a_spreadsheet_error_is_not_a_missing_value(tmp_path, adding):
    path = save_sheet(tmp_path / "t.xlsx", [["a", "b"], ["#DIV/0!", 2], ["#N/A", 2]])
    assert scored(adding, path) == [None, 102]


def test_predict_and_judge_read_numbers_and_categories_as_they_are_spelled(tmp_path):
    fields = {"a": "double", "city": ("string", '<Value value="Köln"/>')}
    model = load_text(tmp_path, computing(fields, '<FieldRef field="a"/>'))
    (tmp_path / "t.csv").write_text("a;city\n1.234;Ko\u0308ln\n0,5;Köln \n", encoding="utf-8")
    assert scored(model, tmp_path / "t.csv") == [1234, 0.5]
    run("judge", "model.pmml", "t.csv", "-o", "judged.parquet", cwd=tmp_path)
    assert TableFile(tmp_path / "judged.parquet").read()["label"].to_pylist() == [1234, 0.5]


def test_the_names_of_statistics_may_be_in_any_column(tmp_path):
    (tmp_path / "s.csv").write_text("age,summary,income\n19,min,100\n75,max,900\n")
    assert Statistics(tmp_path / "s.csv").value("age", "max") == 75


def test_a_table_of_boxes_may_have_no_rows(tmp_path):
    truth, found = tmp_path / "truth.csv", tmp_path / "found.csv"
    truth.write_text("image,class,x1,y1,x2,y2\na,cat,1,2,3,4\n")
    found.write_text("image,class,x1,y1,x2,y2,score\n")
    report = shadowserve.evaluate(truth, task="detection", scores=[str(found)])
    assert report["models"][str(found)]["metrics"]["map"]["value"] == 0
    with pytest.raises(DataError, match="lists no images"):
        shadowserve.evaluate(found, task="detection", scores=[str(found)])


def test_a_json_number_is_never_taken_for_grouped_thousands(tmp_path):
    (tmp_path / "t.json").write_text('[{"x": 1.125, "y": "2143,5"}]')
    with pytest.raises(DataError, match="decimal or a thousand"):
        TableFile(tmp_path / "t.json").read(["x", "y"])


def test_json_lines_under_the_ending_json_may_be_long(tmp_path):
    (tmp_path / "t.json").write_text(f'{{"x": "{"a" * 200_000}", "y": 1}}\n{{"y": 2}}\n')
    assert TableFile(tmp_path / "t.json").read(["y"])["y"].to_pylist() == [1, 2]
