"""Restores whose parts are of different ages, and files that are lost or garbled."""

import shutil

import pytest

from shadowserve import times
from shadowserve.errors import DamageError
from shadowserve.project import Project
from shadowserve.services.shadow.catching_up import catch_up
from shadowserve.store import upkeep
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store

from ..lending import ROW
from ..support import Gateway, eventually, exported, run, run_json, write_service
from .logs import Log, orphaned_scores

SERVICE = 'champion: {model: "plain:1"}\nchallengers: [{model: "logistic:1"}]\nentity: customer\n'


@pytest.fixture
def data(project):
    write_service(project, "loans", SERVICE)
    return Project(project).data


def answer(project, *ids, age=30, **more):
    with Log(project, "loans") as log:
        log.write(list(ids), [ROW | {"customer": name, "age": age} for name in ids], **more)
    return log


def store_new_file(project, *ids, **more):
    """Gives the Parquet file that the rows went into."""
    store = Store(answer(project, *ids, **more).project.data)
    before = set(store.predictions.data_files())
    seal(store)
    (file,) = set(store.predictions.data_files()) - before
    return store.data / "store" / file.name


def logged_ids(project):
    return sorted(row["id"] for row in exported(project, "loans"))


def put_back(copy, place):
    shutil.rmtree(place)
    shutil.copytree(copy, place)


@pytest.mark.parametrize("part", ["store", "store/predictions"])
@pytest.mark.parametrize("with_journal", [False, True])
def test_new_rows_never_get_the_scores_of_rows_that_a_restore_took_away(project, data, tmp_path, part, with_journal):
    answer(project, "old")
    catch_up(Project(project), "loans")
    parts = [part, "journal"] if with_journal else [part]
    for name in parts:
        shutil.copytree(data / name, tmp_path / name)
    answer(project, "lost-1", "lost-2", age=80)
    catch_up(Project(project), "loans")
    for name in parts:
        put_back(tmp_path / name, data / name)
    answer(project, "new")
    old, new = exported(project, "loans")
    assert (new["id"], new["score:logistic:1"]) == ("new", old["score:logistic:1"])
    if parts != ["store", "journal"]:  # which is a sound restore of an earlier time
        assert "lacks the last 2 rows" in run("drain", cwd=project, status=1).stdout
    assert run_json("verify", "--repair", cwd=project)["orphaned_scores"] == (2 if "/" in part else 0)
    assert not orphaned_scores(project)


def test_a_restored_journal_gives_back_the_rows_of_a_lost_file_but_not_erased_ones(project, data, tmp_path):
    answer(project, "kept", "erased")
    shutil.copytree(data / "journal", tmp_path / "journal")
    run("erase", "loans", "erased", cwd=project)
    (file,) = data.glob("store/predictions/day=*/*.parquet")
    file.unlink()
    put_back(tmp_path / "journal", data / "journal")
    answer(project, "new")
    run("status", cwd=project, status=1)  # which seals, and must keep what it cannot find in the store
    assert run_json("verify", "--repair", cwd=project)["recovered_rows"] == 1
    assert logged_ids(project) == ["kept", "new"]


def test_older_predictions_are_found_out_without_any_journal(project, data, tmp_path):
    store_new_file(project, "old")
    shutil.copytree(data / "store/predictions", tmp_path / "copy")
    answer(project, "lost-1", "lost-2")
    catch_up(Project(project), "loans")
    put_back(tmp_path / "copy", data / "store/predictions")
    shutil.rmtree(data / "journal")
    assert run_json("verify", cwd=project, status=1)["lost_rows"] == 2


@pytest.mark.parametrize("is_emptied", [True, False], ids=["an emptied commit", "an older log"])
@pytest.mark.parametrize("command", ["verify --repair", "erase loans first"])
def test_rows_are_recovered_from_files_that_the_log_has_lost(project, data, is_emptied, command):
    for name in ("first", "second", "third"):
        store_new_file(project, name)
    before = exported(project, "loans")
    *_, second, third = sorted(data.glob("store/predictions/_delta_log/*.json"))
    if is_emptied:
        second.write_bytes(b"")
    else:
        second.unlink()
        third.unlink()
    run("status", cwd=project, status=1)
    run(*command.split(), cwd=project)
    assert exported(project, "loans") == before[command.startswith("erase") :]


@pytest.mark.parametrize("kind", ["releases", "models", "endpoints"])
def test_an_emptied_file_of_the_catalog_is_named_and_repaired(project, data, kind):
    store_new_file(project, "old")
    (file := min(data.glob(f"catalog/{kind}/*.json"))).write_bytes(b"")
    assert file.name in run("verify", cwd=project, status=1).stdout
    run("verify", "--repair", cwd=project)
    answer(project, "new")
    assert logged_ids(project) == ["new", "old"]
    run("verify", cwd=project)


def test_rows_whose_release_the_catalog_lacks_are_kept_until_it_is_back(project, data):
    answer(project, "a", "b")
    (data / "catalog/releases").rename(project / "releases")
    assert "2 answered rows" in run("drain", cwd=project, status=1).stdout
    (project / "releases").rename(data / "catalog/releases")
    assert run_json("verify", "--repair", cwd=project)["lost"] == []
    assert logged_ids(project) == ["a", "b"]


def test_rows_are_scored_after_the_journal_that_they_came_from_is_gone(project, data):
    store_new_file(project, "old")
    shutil.rmtree(data / "journal")
    answer(project, "new")
    assert [row["score:logistic:1"] is not None for row in exported(project, "loans")] == [True, True]


def test_a_flipped_length_is_reported_by_every_command_until_it_is_repaired(project, data):
    answer(project, *(f"r{number}" for number in range(100)))
    segment, closing = sorted(data.glob("journal/0/*.journal"))
    closing.unlink()  # as if the worker had been killed
    content = bytearray(segment.read_bytes())
    content[6] ^= 1
    segment.write_bytes(content)
    answer(project, "whole")
    for command in ("drain", "status", "verify"):
        assert '100 answered rows of "loans"' in run(command, cwd=project, status=1).stdout
    assert "100 answered rows" in run("export", "loans", "log.csv", cwd=project).stderr
    assert any("100 answered rows" in line for line in run_json("evaluate", "loans", cwd=project)["warnings"])
    assert "Recovered 100" in run("verify", "--repair", cwd=project).stdout
    assert "All 101 rows" in run("drain", cwd=project).stdout


def test_a_missing_file_is_reported_everywhere_and_stops_neither_labels_nor_expiry(project, data):
    store_new_file(project, "expired", received=times.now() - 9 * times.DAY)
    lost = store_new_file(project, "lost-1", "lost-2", received=times.now() - 9 * times.DAY + 5_000_000)
    catch_up(Project(project), "loans")
    lost.unlink()
    write_service(project, "loans", SERVICE + "keep_days: 5")
    with Gateway(project) as gateway:
        gateway.predict("loans", ROW, id="new").raise_for_status()
        assert gateway.label("loans", {"new": "1"}).json()["joined"] == 1
        eventually(lambda: gateway.metric("store_damage") == 1)
        assert (gateway.metric("lost_rows"), gateway.metric("store_failing")) == (2, 1)
        assert sorted(file.rows for file in Store(data).predictions.data_files()) == [1, 2]  # "new", and the lost
        status = run_json("status", cwd=project, status=1)
        assert any(lost.name in line for line in status["problems"]) and status["endpoints"][0]["logged"] == 1
        for command in ("export loans log.csv", "evaluate loans", "erase loans new", "backup copy"):
            assert "shadowserve verify" in run(*command.split(), cwd=project, status=2).stderr
        assert "shadowserve verify" in run("monitor", cwd=project, status=1).stdout
        assert '2 answered rows of "loans"' in run("verify", "--repair", cwd=project).stdout
    assert [(row["id"], row["label"]) for row in exported(project, "loans")] == [("new", "1")]
    assert [loss["rows"] for loss in run_json("verify", cwd=project)["accepted"]] == [2]
    run("status", cwd=project)


@pytest.mark.parametrize("garbled", [slice(4, 40), slice(300, 900), slice(-30, None)], ids=["head", "middle", "end"])
def test_a_garbled_file_is_named_and_set_aside_and_holds_up_no_other_rows_expiry(project, data, garbled):
    write_service(project, "loans", SERVICE + "keep_days: 5")
    long_ago = times.now() - 9 * times.DAY
    file = store_new_file(project, *(f"lost-{number}" for number in range(50)), received=long_ago)
    store_new_file(project, "expired", received=long_ago + 5_000_000)
    store_new_file(project, "kept")
    content = bytearray(file.read_bytes())
    content[garbled] = b"\xff" * len(content[garbled])
    file.write_bytes(content)
    assert "shadowserve verify" in run("export", "loans", "log.csv", cwd=project, status=2).stderr
    with pytest.raises(DamageError):
        upkeep.expire(Store(data), {"loans": 5})
    assert [one["rows"] for one in run_json("verify", cwd=project, status=1)["files"]] == [50]
    run("verify", "--repair", cwd=project)
    assert logged_ids(project) == ["kept"]
    assert [path.read_bytes() for path in data.glob("set-aside/*.parquet")] == [content]
    assert "set-aside/predictions-" in run("erase", "loans", "lost-3", cwd=project, status=2).stderr


def test_lost_scores_come_back_with_a_backfill(project, data):
    answer(project, "a", "b")
    before = exported(project, "loans")
    for file in data.glob("store/scores/day=*/*.parquet"):
        file.unlink()
    assert "backfill" in run("verify", "--repair", cwd=project).stdout
    assert run_json("backfill", "loans", "logistic:1", cwd=project)["rows"] == 2
    assert exported(project, "loans") == before


@pytest.mark.parametrize("is_gone", [True, False])
def test_a_table_whose_log_is_lost_or_cut_short_is_left_as_it_is(project, data, is_gone):
    file, log = store_new_file(project, "a"), data / "store/predictions/_delta_log"
    if is_gone:
        shutil.rmtree(log)
    else:
        max(log.glob("*.json")).write_bytes(max(log.glob("*.json")).read_bytes()[:300])
    answer(project, "b")
    for command in (["status"], ["verify"], ["verify", "--repair"]):
        assert "log of the table predictions" in run(*command, cwd=project, status=1).stdout
    assert file.exists() and log.exists() != is_gone
    assert any(path.stat().st_size for path in data.glob("journal/0/*.journal"))


def test_a_backup_has_everything_and_never_overwrites(project, data, tmp_path):
    answer(project, "a", "b").label(["a"], ["1"])
    run("promote", "loans", "logistic:1", "--force", "--threshold=0.5", cwd=project)
    before = exported(project, "loans"), run_json("history", "loans", cwd=project)
    assert run_json("backup", tmp_path / "copy", cwd=project)["rows"] == 2
    assert "exists" in run("backup", tmp_path / "copy", cwd=project, status=2).stderr
    shutil.rmtree(data)
    assert "Nothing has been logged" in run("backup", tmp_path / "empty", cwd=project, status=2).stderr
    (tmp_path / "copy").rename(data)
    assert (exported(project, "loans"), run_json("history", "loans", cwd=project)) == before
