"""Logs with very many field names: every value is exported, in a bounded number of columns."""

import csv
import json
import os
import subprocess
import sys

import pyarrow.parquet
import pytest

from shadowserve.project import Project
from shadowserve.store.field_counts import FieldCounts
from shadowserve.workflows import endpoint_logbook

from ..lending import ROW
from ..support import run, run_json, write_service
from .logs import Log

WIDE = {f"txn_{number}": number for number in range(20_000)}


def write_log(project, rows, labelled=True):
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    ids = [f"a-{number}" for number in range(len(rows))]
    with Log(project, "loans") as log:
        log.write(ids, rows)
        if labelled:
            log.label(ids, ["0", "1"] * (len(ids) // 2))


def export(project, *options):
    """The table, and the command's peak memory in MB, which a small parent measures so that none is inherited."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-m", "shadowserve", "export", "loans", "log.parquet"]
    peak = int(subprocess.check_output([*command, *options], cwd=project, timeout=120))
    return pyarrow.parquet.read_table(project / "log.parquet"), peak >> (20 if sys.platform == "darwin" else 10)


def sent(table):
    """Each row's fields, from their columns and from the JSON."""
    names = table.column_names
    fields = table.select(names[names.index("income") :]).to_pylist()
    others = [json.loads(row.pop("other_fields", None) or "{}") for row in fields]
    return [
        {name.removeprefix("feature:"): value for name, value in row.items() if value is not None} | more
        for row, more in zip(fields, others, strict=True)
    ]


@pytest.mark.parametrize("shape", ["one wide row", "distinct names"])
def test_stray_field_names_share_one_column_and_lose_nothing(project, shape):
    rows = [dict(ROW) for _ in range(6000)]
    if shape == "one wide row":
        rows[5000] |= WIDE | {"big": 2**70, "nested": {"a": [1, None]}}
    else:
        rows = [row | {f"txn_{at}_{number}": number for number in range(20)} for at, row in enumerate(rows)]
    for at in (3, 4000, 5999):
        rows[at] |= {"coupon": at, "other_fields": "mine", "code": "A"}
    write_log(project, [rows[0] | {"code": 7}, *rows[1:]])
    rows[0]["code"] = "7"  # as a column of mixed types shows it
    for options in ([], ["--training"]):
        table, megabytes = export(project, *options)
        names = table.column_names
        assert names[names.index("income") :] == [*ROW, "code", "coupon", "feature:other_fields", "other_fields"]
        assert sent(table) == rows
        assert megabytes < 600


def test_fields_on_every_row_and_a_few_rare_ones_have_a_column_each(project):
    usual = ROW | {f"x{number}": number / 2 for number in range(2000)}
    rows = [usual | {f"rare_{at}": True} for at in range(40)]
    write_log(project, rows)
    table, _ = export(project)
    assert table.column_names[-2044:] == [*usual, *(f"rare_{at}" for at in range(40))]
    assert sent(table) == rows


def test_a_rare_input_keeps_its_column_among_more_names_than_are_counted():
    counts = FieldCounts(["input", "never sent"])
    counts.add({"input": 1, "usual": 1000}, 1000)
    for batch in range(3):
        counts.add({"usual": 1000, "rare": 9} | {f"{batch}-{number}": 1 for number in range(60_000)}, 1000)
    assert counts.chosen() == ["input", "usual", "rare"]


def test_a_sheet_with_a_wide_row_stays_narrow_and_can_be_imported(project):
    write_log(project, [ROW | WIDE, *[ROW] * 29], labelled=False)
    run("sample", "loans", "--budget=30", cwd=project)
    lines = (project / "sheet.csv").read_text().splitlines()
    assert next(csv.reader(lines)) == ["id", "label", *ROW, "other_fields", "selection_probability"]
    (project / "sheet.csv").write_text(os.linesep.join(line.replace(",,", ",1,", 1) for line in lines))
    assert run_json("labels", "loans", "sheet.csv", cwd=project)["joined"] == 30


def test_a_sample_for_insights_shrinks_when_later_rows_are_far_wider_than_the_first(project, monkeypatch):
    monkeypatch.setattr("shadowserve.insight.cases._MOST_BYTES", 1_000_000)
    write_log(project, [ROW] * 200 + [ROW | {f"txn_{at}_{number}": 1 for number in range(200)} for at in range(800)])
    with endpoint_logbook(Project(project), "loans", None) as book:
        cases = book.cases(lowest := book.lowest(1000))
    assert 150_000 < len(json.dumps(cases.fields)) < 375_000  # decoded, a request takes four times its size
    assert cases.columns["key"].tolist() == lowest["key"][: len(cases)].tolist()
