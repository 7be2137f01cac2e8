import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shadowserve import times
from shadowserve.store import journal, upkeep
from shadowserve.store.integrity import repair
from shadowserve.store.recovery import set_aside_files
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store
from shadowserve.times import DAY

from ..lending import ROW
from ..support import exported, run, write_service
from .logs import Log


def logged(folder, count=6):
    """A killed worker's journal: its one segment, and where each record ends."""
    write_service(folder, "loans", 'champion: {model: "plain:1"}')
    with Log(folder, "loans") as log:
        (segment,), ends = journal.segments(log.project.data), []
        for number in range(count):
            log.write([f"r{number}"], [ROW])
            ends.append(segment.path.stat().st_size)
    journal.segments(log.project.data)[-1].path.unlink()  # which a worker leaves only when it stops in good order
    return Store(log.project.data), segment.path, ends


def ids(store):
    store.refresh()
    return sorted(store.predictions.read(["id"])["id"].to_pylist())


@settings(max_examples=10)
@given(st.floats(0, 1))
def test_a_torn_tail_loses_only_the_record_that_was_never_answered(new_project, share):
    store, segment, ends = logged(folder := new_project())
    segment.write_bytes(segment.read_bytes()[: (cut := int(share * ends[-1]))])
    with Log(folder, "loans") as log:
        log.write(["later"], [ROW])
    seal(store)
    assert ids(store) == ["later", *(f"r{number}" for number, end in enumerate(ends) if end <= cut)]
    assert not set_aside_files(store) and not store.losses.open()
    assert journal.unsealed_bytes(store.data) == 0


@pytest.mark.parametrize("offset", [0, 6, 9, 40])
def test_a_damaged_record_is_set_aside_and_blocks_no_other(project, offset):
    store, segment, ends = logged(project)
    content = bytearray(segment.read_bytes())
    content[ends[1] + offset] ^= 0xFF
    segment.write_bytes(content)
    seal(store)
    assert ids(store) == ["r0", "r1", "r3", "r4", "r5"]
    assert list(map(store.files.read, set_aside_files(store))) == [content[ends[1] : ends[2]]]


@settings(max_examples=40)
@given(record=st.sampled_from([0, 3, 5]), offset=st.integers(0, 11) | st.integers(12, 110), bit=st.integers(0, 7))
@example(record=5, offset=6, bit=0)
def test_any_flipped_bit_is_reported_and_a_sound_body_is_recovered(new_project, record, offset, bit):
    store, segment, ends = logged(new_project())
    content = bytearray(segment.read_bytes())
    content[[0, *ends][record] + offset] ^= 1 << bit
    segment.write_bytes(content)
    seal(store)
    everything = [f"r{number}" for number in range(6)]
    assert ids(store) == [name for name in everything if name != f"r{record}"]
    (loss,) = store.losses.open()
    assert loss.rows == 1 or (loss.rows is None and offset >= 12)
    is_sound = offset < 8  # the marker or the length, which the checksum does not depend on
    repaired = repair(store, lambda _: None)
    assert (repaired.recovered_rows, len(repaired.lost), len(ids(store))) == (is_sound, not is_sound, 5 + is_sound)


@pytest.mark.parametrize("is_between_records", [True, False])
def test_a_segment_that_was_cut_short_after_it_was_finished_is_reported(project, is_between_records):
    store, segment, ends = logged(project)
    segment.with_name(f"{segment.name.partition('-')[0]}-{ends[-1]:016d}.journal").touch()
    segment.write_bytes(segment.read_bytes()[: ends[3] + (0 if is_between_records else 30)])
    assert seal(store) == 4
    assert any("removed before they were stored" in loss.message for loss in store.losses.open())
    assert journal.segments(store.data) == []


def test_a_crash_between_the_commit_and_the_trimming_repeats_nothing(project):
    store, segment, _ = logged(project)
    content = segment.read_bytes()
    assert seal(store) == 6
    segment.write_bytes(content)
    assert seal(store) == 0
    assert len(ids(store)) == 6
    assert not segment.exists()


def test_a_live_journal_is_sealed_as_it_grows(project):
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    with Log(project, "loans") as log:
        store = Store(log.project.data)
        for number in range(3):
            log.write([f"a{number}", f"b{number}"], [ROW, ROW])
            assert (seal(store), seal(store)) == (2, 0)
    assert sorted(store.predictions.read(["sequence"])["sequence"].to_pylist()) == list(range(6))


def test_a_journal_that_is_removed_under_a_worker_is_written_again(project):
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    with Log(project, "loans") as log:
        store = Store(log.project.data)
        log.write(["stored"], [ROW])
        seal(store)
        log.write(["waiting"], [ROW])
        shutil.rmtree(store.data / "journal")
        log.write(["unlinked"], [ROW])
        log.journal.tend()
        log.write(["later"], [ROW])
    seal(store := Store(store.data))
    assert ids(store) == ["later", "stored", "unlinked", "waiting"]
    assert not store.losses.open()


def test_upkeep_joins_files_and_expires_only_the_endpoint_that_asks(project):
    for name in ("short", "long"):
        write_service(project, name, 'champion: {model: "plain:1"}')
        with Log(project, name) as log:
            store = Store(log.project.data)
            for number, age in enumerate([40, 40, 40, 2]):
                log.write([f"{name}{number}"], [ROW], received=times.now() - age * DAY)
                seal(store)
    upkeep.compact(store.predictions)
    assert len(store.predictions.files()) == 2
    upkeep.expire(store, {"short": 30})
    upkeep.sweep(store)
    assert ids(store) == ["long0", "long1", "long2", "long3", "short3"]
    assert seal(store) == 0
    assert store.sealed() == 8


def test_a_project_can_be_moved_and_a_newer_format_is_refused(project, tmp_path):
    logged(project)
    exported(project, "loans")
    moved = shutil.move(project, tmp_path / "it's 100% moved? *ü")
    assert len(exported(moved, "loans")) == 6
    (moved / ".shadowserve/format").write_text("2")
    assert "Upgrade" in run("status", cwd=moved, status=2).stderr
