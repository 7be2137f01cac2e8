"""What a newcomer gets wrong, or could misread."""

import shutil
import time

import numpy as np
import openpyxl
import pandas as pd
import pytest

import shadowserve

from .. import lending
from ..store.logs import Log
from ..support import run, run_json, write_service


@pytest.fixture(scope="module")
def logged(new_project):
    project, (rows, defaults) = new_project(), lending.applicants(600, seed=3)
    write_service(project, "loans", 'champion: {model: "piped:1"}\nchallengers: [{model: "plain:1", threshold: 0.5}]')
    labels = {f"{at:04d}": str(label) for at, label in enumerate(defaults)}
    with Log(project, "loans") as log:
        log.write(list(labels), lending.as_requests(rows.assign(note="=1+1")))
    shadowserve.evaluate("loans", project=project)
    return project, labels


@pytest.fixture
def project(logged, tmp_path):
    return shutil.copytree(logged[0], tmp_path / "project")


def give(project, name, labels):
    pd.Series(labels, name="label").to_csv(project / name, index_label="id")
    run("labels", "loans", name, cwd=project)


@pytest.mark.parametrize("ages", [(5, 5, 25, 50, 75), (0, 0, 0, 1, 1), (7.5, 5, 2.5, 5, 5)])
def test_a_described_table_gives_its_statistics_whatever_its_numbers(ages, tmp_path):
    rows = pd.DataFrame({"age": ages, "income": ages})
    rows.describe().to_csv(tmp_path / "stats.csv")
    (tmp_path / "model.pmml").write_text(lending.LOGISTIC)
    options = {"stats": tmp_path / "stats.csv", "scale": "minmax", "project": tmp_path, "announce": str}
    shadowserve.pack(tmp_path / "model.pmml", name="scaled", positive=0, **options)
    scaled = shadowserve.load(tmp_path / "models/scaled/1").transform(rows)
    assert scaled[:, 0] == pytest.approx((np.array(ages) - min(ages)) / np.ptp(ages))


def test_a_sheet_for_excel_keeps_ids_and_texts_and_its_report_says_that_it_is_weighted(project, logged):
    run("sample", "loans", "--budget=100", "--seed=1", "--output=sheet.xlsx", cwd=project)
    header, *lines = (book := openpyxl.load_workbook(project / "sheet.xlsx")).active
    note = [cell.value for cell in header].index("note")
    assert {(line[note].value, line[note].data_type) for line in lines} == {("=1+1", "s")}
    for line in lines:
        line[1].value = int(logged[1][line[0].value])
    book.save(project / "sheet.xlsx")
    assert run_json("labels", "loans", "sheet.xlsx", cwd=project)["joined"] == len(lines) == 100
    assert "piped:1, weighted" in run("evaluate", "loans", cwd=project).stdout


def test_sources_count_only_the_labels_that_are_used(project, logged):
    first = dict(list(logged[1].items())[:50])
    give(project, "first.csv", first)
    give(project, "second.csv", {name: str(1 - int(first[name])) for name in list(first)[:10]} | {"unknown": "1"})
    assert run_json("evaluate", "loans", cwd=project)["label_sources"] == {"first.csv": 40, "second.csv": 10}


def test_promoting_without_evidence_says_so_and_points_to_backfill(project, logged):
    give(project, "labels.csv", logged[1])
    assert "on 0 labelled rows" in run("promote", "loans", "logistic:1", "--threshold=0.5", cwd=project).stdout
    assert any("backfill loans logistic:1" in one for one in run_json("evaluate", "loans", cwd=project)["warnings"])


def test_a_wrong_folder_and_a_misspelled_file_or_model_are_named(project):
    for command in (["status"], ["evaluate", "loans"]):
        assert "--project" in run(*command, cwd=project.parent, status=2).stderr
    assert not (project.parent / ".shadowserve").exists()
    assert "name:version" in run("threshold", "loans", "--model=plain", "--rate=10%", cwd=project, status=2).stderr
    write_service(project, "loan", "gate: {min_rows: 100000}", "eval")
    assert "eval/loan.yaml belongs to no endpoint" in run("evaluate", "loans", cwd=project, status=2).stderr


def test_a_swap_uses_the_spelling_of_the_log(project):
    swaps = "checks: [{name: a, swap: {region: [north, south]}}, {name: b, swap: {Region: [NORTH, South]}}]"
    write_service(project, "loans", swaps, "eval")
    found = run("check", "loans", "--json", cwd=project, status=1).stdout
    assert "south" in found
    assert "South" not in found
    assert "NORTH" not in found


def test_a_perfect_detector_on_few_images_is_not_certain(tmp_path):
    boxes = pd.DataFrame({"image": range(20), "class": "cat", "x1": 0, "y1": 0, "x2": 9, "y2": 9})
    boxes.to_csv(tmp_path / "truth.csv", index=False)
    boxes.assign(confidence=0.9).to_csv(found := tmp_path / "found.csv", index=False)
    (model,) = shadowserve.evaluate(tmp_path / "truth.csv", task="detection", scores=[str(found)])["models"].values()
    for name in ("precision", "recall", "map"):
        assert model["metrics"][name]["low"] == pytest.approx(20 / (20 + 1.96**2), abs=1e-3)


def test_spaces_around_a_text_and_decomposed_accents_in_a_class_are_no_errors(tmp_path):
    pd.DataFrame({"label": [" a cat ", "a dog"], "new": ["a cat", "a dog\n"]}).to_csv(tmp_path / "texts.csv")
    texts = shadowserve.evaluate(tmp_path / "texts.csv", task="text", scores=["new"], metrics=["exact_match"])
    assert texts["models"]["new"]["metrics"]["character_error_rate"]["value"] == 0
    for name, kind in (("truth", "caf\u00e9"), ("found", "cafe\u0301")):
        (tmp_path / f"{name}.csv").write_text(f"image,class,confidence,x1,y1,x2,y2\na,{kind},1,0,0,9,9\n", "utf-8")
    boxes = shadowserve.evaluate(tmp_path / "truth.csv", task="detection", scores=[found := f"{tmp_path}/found.csv"])
    assert boxes["models"][found]["metrics"]["recall"]["value"] == 1


@pytest.mark.parametrize("options", [{"task": "regression"}, {"task": "ranking", "group": "query"}])
@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_line_of_totals_does_not_pass_for_a_row(tmp_path, options, ending):
    table = pd.DataFrame({"query": ["sum", "b", "b", "Total:"], "label": [1, 0, 1, 2], "score": [0.5, 0.2, 0.3, 1.0]})
    write = pd.DataFrame.to_csv if ending == "csv" else pd.DataFrame.to_excel
    write(table, path := tmp_path / f"scores.{ending}", index=False)
    with pytest.raises(shadowserve.DataError, match="a total is not a row"):
        shadowserve.evaluate(path, scores=["score"], **options)
    write(table[:-1], path, index=False)
    assert shadowserve.evaluate(path, scores=["score"], **options)["rows"]["evaluated"] == 3 - ("group" in options)


def test_none_is_not_taken_for_a_missing_label_where_it_may_be_the_other_class(tmp_path):
    (path := tmp_path / "scores.csv").write_text("label,score\nfraud,0.9\nnone,0.8\n")
    with pytest.raises(shadowserve.DataError, match="could be a class or a missing label"):
        shadowserve.evaluate(path, scores=["score"], positive="fraud")
    path.write_text("label,score\nfraud,0.9\nNone,0.8\nhonest,0.1\n")
    assert shadowserve.evaluate(path, scores=["score"], positive="fraud")["rows"]["unlabelled"] == 1


def test_a_class_is_the_same_however_its_accent_is_encoded(tmp_path):
    (path := tmp_path / "scores.csv").write_text("label,guess\ncaf\u00e9,cafe\u0301\ntea,tea\n")
    assert len(shadowserve.evaluate(path, scores=["guess"], task="multiclass")["classes"]) == 2


def test_a_weighted_matrix_of_classes_says_that_it_counts_rows(tmp_path):
    (tmp_path / "scores.csv").write_text("label,guess,weight\na,a,5\nb,a,1\nc,c,1\n")
    options = ["--task=multiclass", "--score=guess", "--weight=weight", "--html=page.html"]
    assert "The matrix counts them" in run("evaluate", "scores.csv", *options, cwd=tmp_path).stdout
    assert "The matrix counts them" in (tmp_path / "page.html").read_text()


def test_status_without_a_gateway_tells_what_a_start_would_find(project):
    def found():
        (endpoint,) = (status := run_json("status", cwd=project))["endpoints"]
        return status["problems"], endpoint["release"] is not None, [one["failure"] for one in endpoint["models"]]

    sound = (challenger := project / "models/plain/1/model.json").read_text()
    challenger.write_text(sound + " ")
    assert "was changed" in found()[2][1]
    with Log(project, "loans") as log:
        log.write(["late"], [lending.ROW])
    run("drain", cwd=project)
    challenger.write_text(sound)
    assert found() == ([], True, [None, None])
    write_service(project, "loans", "gate: {metrik: mae}", "eval")
    (project / "models/piped/1/golden.json").unlink()
    problems, would_serve, _ = found()
    assert "metrik" in problems[0] and not would_serve


def test_status_without_a_gateway_notices_every_change_to_the_files_that_served(project):
    def problem():
        return run_json("status", cwd=project)["endpoints"][0]["problem"]

    for path, damage in (("services/loans.yaml", "\nsplit: 7"), ("models/piped/1/model.json", " ")):
        time.sleep(1.1)  # status trusts only files that are a second older than the release
        with Log(project, "loans"):
            assert problem() is None
        before = (file := project / path).read_text()
        file.write_text(before + damage)
        assert problem() is not None
        file.write_text(before)


def test_a_terminal_without_a_character_gets_its_code(tmp_path):
    (tmp_path / "scores.csv").write_text("label,score,town\n1,0.9,Köln\n0,0.2,Köln\n")
    options = {"cwd": tmp_path, "env": {"PYTHONIOENCODING": "ascii"}}
    assert r"K\xf6ln" in run("evaluate", "scores.csv", "--score=score", "--by=town", **options).stdout


def test_a_grade_that_could_be_a_decimal_or_a_thousand_is_refused(tmp_path):
    options = {"scores": ["score"], "task": "ranking", "group": "query"}
    (path := tmp_path / "grades.csv").write_text('query,label,score\na,"1,000",0.9\na,2,0.1\n')
    with pytest.raises(shadowserve.DataError, match="1,000"):
        shadowserve.evaluate(path, **options)
    path.write_text('query,label,score\na,"1,5",0.9\na,2,0.1\n')
    assert shadowserve.evaluate(path, **options)["rows"]["evaluated"] == 1
