"""`erase` succeeds only if the entity's data is gone, and removes nothing else."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from shadowserve.project import Project
from shadowserve.services.gateway.redaction import Redactor
from shadowserve.services.shadow.backfill import backfill
from shadowserve.services.shadow.scorer import Scorer
from shadowserve.store.catalog import Catalog
from shadowserve.store.privacy import Pseudonyms
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store

from ..lending import ROW
from ..support import Gateway, eventually, exported, run, run_json, write_service
from .logs import Log, files_holding, orphaned_scores

SERVICE = 'champion: {model: "plain:1"}\nentity: customer\n'
READER = """
import pathlib, sys
from shadowserve.project import Project
from shadowserve.store.queries import endpoint_views
from shadowserve.store.sql import spill_folder
from shadowserve.store.tables import Store
with endpoint_views(Store(Project(pathlib.Path()).data), "loans") as connection:
    connection.execute(f"COPY (SELECT features FROM predictions) TO '{spill_folder(connection)}/rows.csv'")
    print(flush=True)
    sys.stdin.readline()
    print(connection.execute("SELECT count(features) FROM predictions").fetchone()[0])
"""


def answer(project, rows, service=SERVICE):
    write_service(project, "loans", service)
    with Log(project, "loans") as log:
        log.write(list(rows), [ROW | fields for fields in rows.values()])
    return log


def remaining(project):
    return [row["id"] for row in exported(project, "loans")]


def test_only_the_rows_that_have_the_value_in_that_field_are_erased(project):
    answer(project, {"by-account": {"customer": "5", "account": "1042"}}, SERVICE.replace("customer", "account"))
    rows = {
        "alice": {"customer": "1042", "account": 7},
        "bob": {"customer": "2000", "account": 1042},
        "carol": {"customer": "3000", "referrer": {"account": 1042}},
    }
    answer(project, rows)
    assert run_json("erase", "loans", "1042", "--field=account", cwd=project)["rows"] == 2
    assert remaining(project) == ["alice", "carol"]
    assert "No logged row" in run("erase", "loans", "1042", "--field=acount", cwd=project, status=2).stderr
    assert "empty" in run("erase", "loans", "", cwd=project, status=2).stderr
    assert run_json("erase", "loans", "1042", "--field=referrer.account", cwd=project)["rows"] == 1
    assert run_json("erase", "loans", "nobody", cwd=project)["rows"] == 0
    assert remaining(project) == ["alice"]


def test_an_entity_is_found_however_the_request_spelled_or_nested_it(project):
    rows = {
        "usual": {"customer_id": "gone"},
        "camel": {"customerId": "gone"},
        "listed": {"customer_id": "x", "applicants": [{"ssn": "1"}, {"ssn": "2"}]},
        "kept": {"customer_id": "y", "applicants": {"ssn": "3"}},
    }
    answer(project, rows, SERVICE.replace("customer", "customer_id"))
    assert run_json("erase", "loans", "gone", cwd=project)["rows"] == 2
    assert run_json("erase", "loans", "2", "--field=applicants.ssn", cwd=project)["rows"] == 1
    assert remaining(project) == ["kept"]
    write_service(project, "loans", SERVICE.replace("customer", "custmer"))
    assert "No logged row" in run("erase", "loans", "y", cwd=project, status=2).stderr


def test_rows_whose_release_the_catalog_has_lost_are_erased_and_reported(project):
    answer(project, {"first": {"customer": "kept"}})
    later = answer(project, {"second": {"customer": "gone"}}, SERVICE + "keep_days: 9")
    seal(Store(later.project.data))
    (later.project.data / f"catalog/releases/{later.loaded.release.id}.json").unlink()
    assert "which the catalog lacks" in run("verify", cwd=project, status=1).stdout
    assert run_json("erase", "loans", "gone", cwd=project)["rows"] == 1


def test_a_label_stays_with_the_other_entity_that_first_had_its_id(project):
    answer(project, {"shared": {"customer": "kept"}}).label(["shared"], ["1"])
    answer(project, {"shared": {"customer": "gone"}})
    assert run_json("erase", "loans", "gone", cwd=project)["labels"] == 0
    assert [(row["customer"], row["label"]) for row in exported(project, "loans")] == [("kept", "1")]


def test_erasing_fails_without_every_key_that_hashed_the_entity(project):
    write_service(project, "loans", SERVICE + "redact: [customer, ssn]")
    for key in ("first-key", "second-key"):
        with Gateway(project, env={"SHADOWSERVE_ENTITY_KEY": key}) as gateway:
            gateway.batch("loans", [{"id": f"{name}-{key}", "features": ROW | {"customer": name}} for name in "ab"])
    for settings in ({}, {"SHADOWSERVE_ENTITY_KEY": "wrong"}):
        done = run("erase", "loans", "a", cwd=project, status=2, env=settings)
        assert "SHADOWSERVE_ENTITY_KEY" in done.stderr and "Erased" not in done.stdout
    assert not (project / ".shadowserve/entity.key").exists()
    latest = {"SHADOWSERVE_ENTITY_KEY": "second-key"}
    assert "Erased 1 rows" in run("erase", "loans", "a", cwd=project, status=2, env=latest).stdout
    assert (
        run_json("erase", "loans", "a", cwd=project, env=latest | {"SHADOWSERVE_OLD_ENTITY_KEYS": "first-key"})["rows"]
        == 1
    )
    assert remaining(project) == ["b-first-key", "b-second-key"]
    assert "redacted" in run("erase", "loans", "078", "--field=ssn", cwd=project, status=2).stderr

    for record in project.glob(".shadowserve/catalog/keys/*.json"):  # as in a log from before keys were recorded
        record.unlink()
    Catalog(Project(project).data).add_key_use("loans", Pseudonyms(b"x").fingerprint)  # a start with another key
    assert "which key" in run("erase", "loans", "b", cwd=project, status=2, env={"SHADOWSERVE_ENTITY_KEY": "x"}).stderr


def test_erasing_in_the_wrong_data_folder_fails(project, tmp_path):
    answer(project, {"a": {"customer": "a"}})
    elsewhere = {"SHADOWSERVE_DATA": str(tmp_path / "elsewhere")}
    assert "SHADOWSERVE_DATA" in run("erase", "loans", "a", cwd=project, status=2, env=elsewhere).stderr
    assert "has no log" in run("erase", "laons", "a", cwd=project, status=2).stderr


def test_the_log_of_a_removed_endpoint_can_be_exported_and_erased(project):
    answer(project, {name: {"customer": f"person-{name}"} for name in "ab"}).label(["a", "b"], ["1", "0"])
    (project / "services/loans.yaml").unlink()
    assert run_json("status", cwd=project)["removed"] == ["loans"]
    assert remaining(project) == ["a", "b"]
    assert run_json("erase", "loans", "person-a", cwd=project)["rows"] == 1
    assert [row["id"] for row in exported(project, "loans", "--training")] == ["b"]
    assert not files_holding(project, "person-a")


@pytest.mark.parametrize("is_killed", [True, False])
def test_no_copy_stays_in_the_scratch_folder_of_a_killed_or_running_command(project, is_killed):
    seal(store := Store(answer(project, {name: {"customer": f"person-{name}"} for name in "ab"}).project.data))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", READER], cwd=project, **pipes) as reader, ThreadPoolExecutor() as pool:
        reader.stdout.readline()
        assert any("spill-" in str(path) for path in files_holding(project, "person-a"))
        if is_killed:
            reader.kill()
        erasing = pool.submit(run, "erase", "loans", "person-a", cwd=project)
        if not is_killed:
            eventually(lambda: store.predictions.refresh() or len(store.predictions.read(["id"])) == 1)
            with pytest.raises(TimeoutError):
                erasing.result(1)
            assert reader.communicate(b"\n")[0] == b"2\n"  # its files were not deleted under it
        erasing.result()
    assert not files_holding(project, "person-a")


def test_no_score_is_written_for_a_row_that_was_erased_while_it_was_being_scored(project):
    rows = {name: {"customer": name} for name in ("first", "second", "kept")}
    seal(store := Store(answer(project, rows, SERVICE + 'challengers: [{model: "logistic:1"}]').project.data))
    with closing(Scorer(Project(project))) as scorer:
        scorer.step(0)
        run("erase", "loans", "first", cwd=project)
        while scorer.step(2):
            pass
    assert not orphaned_scores(project)

    with ThreadPoolExecutor() as pool:
        erasures = []

        def erase_before_the_commit(_):
            erasures.append(pool.submit(run, "erase", "loans", "second", cwd=project))
            eventually(lambda: store.predictions.refresh() or len(store.predictions.read(["id"])) == 1)

        backfill(Project(project), "loans", "piped:1", None, erase_before_the_commit)
        erasures[0].result()
    assert not orphaned_scores(project)
    assert len(Store(store.data).scores.read(["model"])) == 2


def test_a_damaged_record_loses_only_the_entitys_rows(project):
    data = answer(project, {"a": {"customer": "10", "note": "secret"}, "b": {"customer": "1042"}}).project.data
    segment = min(data.glob("journal/0/*.journal"))
    content = bytearray(segment.read_bytes())
    content[0] ^= 1
    segment.write_bytes(content)
    assert run_json("erase", "loans", "10", cwd=project)["rows"] == 1
    assert not files_holding(project, "secret")
    assert run_json("erase", "loans", "1042", "--field=note", cwd=project)["rows"] == 0
    run("verify", "--repair", cwd=project)
    assert remaining(project) == ["b"]
    (data / "set-aside/shred.journal").write_bytes(b'omer": "1042", "ag')
    assert "shred.journal" in run("erase", "loans", "1042", cwd=project, status=2).stderr


def test_a_subjects_or_a_candidates_field_is_redacted_by_its_own_name():
    redactor = Redactor(["subject.dob", "candidate.ssn", "id"], has_candidates=True)
    fields = {"dob": 1, "ssn": 2, "id": 3}
    logged = redactor.redact(json.dumps(fields | {"candidates": [{"id": "c", "features": fields}]}).encode(), set())
    assert json.loads(logged) == {"ssn": 2, "candidates": [{"id": "c", "features": {"dob": 1}}]}


def test_a_backfill_gives_no_score_from_a_row_that_lacks_a_redacted_input(project):
    answer(project, {"whole": {}})
    answer(project, {"redacted": {}}, SERVICE + "redact: [income]")
    assert run_json("backfill", "loans", "piped:1", cwd=project)["failed"] == 1
    whole, redacted = exported(project, "loans")
    assert whole["score:piped:1"] and redacted["score:piped:1"] is None and "redacted" in redacted["error:piped:1"]


def test_fields_are_redacted_at_any_depth_and_an_entry_that_never_matches_is_named(project):
    write_service(project, "loans", SERVICE + "redact: [ssn, spouse.name, birth_dat]")
    write_service(project, "loans", "segments: [applicant]", "eval")
    kept = {"applicant": {"name": "Ann", "jobs": [[{"pay": 1.5}], "{"]}, "spouse": {}, "birth_date": "1990"}
    sent = {
        "applicant": {"SSN": "secret", "name": "Ann", "jobs": [[{"pay": 1.5, "s_s_n": {"a": "secret"}}], "{"]},
        "spouse": {"name": "secret"},
        "birth_date": "1990",
    }
    with Gateway(project) as gateway:
        assert run_json("status", cwd=project)["problems"] == []
        gateway.predict("loans", ROW | sent).raise_for_status()
        assert not files_holding(project, "secret")
    (problem,) = run_json("status", cwd=project)["problems"]
    assert '"birth_dat", which has never matched' in problem
    (features,) = Store(Project(project).data).predictions.read(["features"])["features"].to_pylist()
    assert json.loads(features) == ROW | kept
    assert not files_holding(project, "secret")
