import pytest

from ..lending import ROW
from ..support import exported, reference, run, run_json, write_service
from .logs import Log

NOTHING = dict.fromkeys(["joined", "unchanged", "not_in_log", "without_id", "blank", "conflicting"], 0)


@pytest.fixture
def logged(project):
    write_service(project, "loans", 'champion: {model: "plain:1"}\nclasses: {positive: yes, negative: no}')
    with Log(project, "loans") as log:
        log.write(["00123", "9007199254740993", "NA"], [ROW] * 3)
    return project


def take(project, text, *options):
    (project / "labels.csv").write_text(text)
    return run_json("labels", "loans", "labels.csv", *options, cwd=project)


def labels(project):
    return [row["label"] for row in exported(project, "loans")]


@pytest.mark.parametrize(
    ("name", "counts", "expected"),
    [
        ("clean", {"joined": 3}, ["yes", "no", "yes"]),
        ("spreadsheet", {"joined": 3}, ["yes", "no", "yes"]),
        ("blank-id", {"joined": 1, "without_id": 1, "not_in_log": 1}, [None, "no", None]),
        ("conflict", {"joined": 1, "conflicting": 1, "not_in_log": 1, "blank": 1}, ["yes", None, None]),
    ],
)
def test_real_files_give_their_right_result(logged, name, counts, expected):
    result = run_json("labels", "loans", reference("inputs", f"labels-{name}.csv"), cwd=logged)
    assert result.items() >= (NOTHING | counts).items()
    assert labels(logged) == expected


def test_real_files_that_would_need_a_guess_are_refused(logged):
    assert (
        "saved as text"
        in run("labels", "loans", reference("inputs", "labels-rounded-id.csv"), cwd=logged, status=2).stderr
    )
    dated = reference("inputs", "labels-ambiguous-dates.csv")
    assert "day or the month" in run("labels", "loans", dated, cwd=logged, status=2).stderr
    assert run_json("labels", "loans", dated, "--dates=day-first", cwd=logged)["joined"] == 2


def test_the_latest_import_wins_and_can_be_undone(logged):
    take(logged, "id,label\n00123,yes\nNA, NO \n")
    assert take(logged, "id,label\n00123,yes\nNA,no\n").items() > (NOTHING | {"unchanged": 2}).items()
    assert take(logged, "id,label\nNA,yes\n", "--dry-run")["joined"] == 1
    second = take(logged, "key,outcome\n00123,0\n", "--id=key", "--label=outcome", "--map=0.0=no", "--source=rules")
    assert labels(logged) == ["no", None, "no"]
    assert [one["source"] for one in run_json("labels", "loans", cwd=logged)] == ["labels.csv", "labels.csv", "rules"]
    run("labels", "loans", "--undo", second["import"], cwd=logged)
    assert labels(logged) == ["yes", None, "no"]


def test_a_repeated_label_has_its_own_source_and_weight_and_outlives_the_earlier_import(logged):
    header = "id,label,selection_probability\n"
    guess = take(logged, f"{header}00123,yes,1\nNA,no,1\n9007199254740993,no,1\n", "--source=guess")
    take(logged, f"{header}00123,yes,0.1\nNA,no,0.25\n9007199254740993,yes,0.5\n", "--source=truth")
    for undone in (False, True):
        assert [(row["label"], row["weight"]) for row in exported(logged, "loans", "--training")] == [
            ("yes", 10),
            ("yes", 2),
            ("no", 4),
        ]
        assert run_json("evaluate", "loans", cwd=logged)["label_sources"] == {"truth": 3}
        if not undone:
            run("labels", "loans", "--undo", guess["import"], cwd=logged)


def test_one_unknown_label_refuses_the_whole_import(logged):
    (logged / "labels.csv").write_text("id,label\n00123,yes\nNA,maybe\n")
    assert '"maybe"' in run("labels", "loans", "labels.csv", cwd=logged, status=2).stderr
    assert labels(logged) == [None] * 3


def test_an_early_label_joins_later_and_a_mangled_id_is_pointed_out(logged):
    (logged / "labels.csv").write_text("id,label\nsoon,yes\n123,no\n")
    assert '"00123" is' in run("labels", "loans", "labels.csv", cwd=logged).stdout
    with Log(logged, "loans") as log:
        log.write(["soon"], [ROW])
    assert labels(logged) == [None, None, None, "yes"]
