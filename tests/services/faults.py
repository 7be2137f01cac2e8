"""Faults done to a real gateway under load. The tests run each once, and a benchmark runs them many times."""

import contextlib
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from shadowserve.project import Project
from shadowserve.store import records
from shadowserve.store.tables import Store
from shadowserve.store.upkeep import undisturbed

from ..lending import applicants, as_requests
from ..store.logs import files_holding, orphaned_scores
from ..support import Gateway, Load, assert_logged_once, eventually, exported, run, run_json, write_service

SERVICE = 'champion: {model: "plain:1", threshold: %s}\nchallengers: [{model: "piped:1"}, {model: "logistic:1"}]\n'
SERVICE += "entity: customer\n"
WORKER = "_bentoml_impl.worker"


def kill(part):
    def fault(gateway, load, random):
        eventually(lambda: gateway.processes(part), 60)
        with contextlib.suppress(psutil.Error, IndexError):
            random.choice(gateway.processes(part)).kill()

    return fault


def kill_everything(gateway, load, random):
    gateway.kill()
    # A write that the kill cut short.
    for slot in (gateway.project / ".shadowserve/journal").glob("[0-9]*"):
        for last in sorted(slot.glob("*.journal"))[-1:]:
            with last.open("ab") as file:
                file.write(b"\xc1SJ\x01\xff\x00\x00\x00torn and never answered"[: random.randrange(30)])
    return Gateway(gateway.project, "--workers=2", port=gateway.port)


def fill_the_disk(gateway, load, random):
    """A limit on file size fails writes part-way, as a full disk does, and needs no privileges."""
    workers = gateway.processes(WORKER)
    for worker in workers:
        worker.rlimit(resource.RLIMIT_FSIZE, (random.randrange(50, 150), resource.RLIM_INFINITY))
    eventually(lambda: 503 in load.statuses[-20:])
    eventually(lambda: gateway.client.get("/readyz", headers={"Connection": "close"}).status_code == 503)
    for worker in workers:
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    eventually(lambda: gateway.client.get("/readyz").status_code == 200)


def break_the_store(gateway, load, random):
    (sealer,) = eventually(lambda: gateway.processes("run_sealer"))
    failures = load.broken + sum(status != 200 for status in load.statuses)
    others = [sealer, *gateway.processes("run_scorer")]
    for process in others:
        process.rlimit(resource.RLIMIT_FSIZE, (1500, resource.RLIM_INFINITY))
    eventually(lambda: gateway.metric("store_failing") == 1)
    load.wait_for(300)
    assert load.broken + sum(status != 200 for status in load.statuses) == failures
    for process in others:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    eventually(lambda: gateway.metric("store_failing") == 0)


def reload(times):
    def fault(gateway, load, random):
        failures = load.broken + sum(status != 200 for status in load.statuses)
        for _ in range(times):
            threshold = round(random.random(), 6)
            write_service(gateway.project, "loans", SERVICE % threshold)
            eventually(
                lambda wanted=threshold: any(one["threshold"] == wanted for one in list(load.answers.values())[-20:])
            )
        assert load.broken + sum(status != 200 for status in load.statuses) == failures

    return fault


def stop_gracefully(gateway, load, random):
    gateway.stop()
    assert gateway.process.returncode == 0
    return Gateway(gateway.project, "--workers=2", port=gateway.port)


def _copy(source, target):
    """As tar does, it goes on past a file that has vanished."""
    with contextlib.suppress(shutil.Error):
        shutil.copytree(source, target)


def restore_an_old_journal(gateway, load, random):
    """A slow copy takes the journal long before the store."""
    journal, copy = gateway.project / ".shadowserve/journal", gateway.project / "old-journal"
    _copy(journal, copy)
    time.sleep(2.5 + 3 * random.random())
    gateway.stop()
    run("drain", cwd=gateway.project)
    shutil.rmtree(journal)
    copy.rename(journal)
    return Gateway(gateway.project, "--workers=2", port=gateway.port)


def remove_the_drained_journal(gateway, load, random):
    gateway.stop()
    run("drain", cwd=gateway.project)
    shutil.rmtree(gateway.project / ".shadowserve" / random.choice(["journal", "journal/0"]))
    return Gateway(gateway.project, "--workers=2", port=gateway.port)


def restore_a_backup(gateway, load, random):
    """What was answered before the backup began must be in it. What came later is given up with the old folder."""
    project, before = gateway.project, set(load.answers)
    run("backup", "backup", cwd=project)
    gateway.kill()
    time.sleep(0.2)  # for the callers to note their last answers
    for name in load.answers.keys() - before:
        del load.answers[name]
    shutil.rmtree(project / ".shadowserve")
    (project / "backup").rename(project / ".shadowserve")
    run("verify", cwd=project)
    return Gateway(project, "--workers=2", port=gateway.port)


def damage_a_file(gateway, load, random):
    """A file is removed or garbled, and then put back, as from a backup. Serving and labelling go on meanwhile."""
    store = Store(Project(gateway.project).data)
    table = random.choice([store.predictions, store.scores])
    with undisturbed(store):  # so that compaction does not replace it first
        file = store.data / "store" / random.choice(eventually(lambda: table.refresh() or table.data_files())).name
        content = file.read_bytes()
        if is_removed := random.random() < 0.5:
            file.unlink()
        else:
            file.write_bytes(content[:4] + bytes(len(content) - 4))
    failures = load.broken + sum(status != 200 for status in load.statuses)
    found = run_json("verify", cwd=gateway.project, status=1)["files"]
    assert [Path(one["name"]).name for one in found] == [file.name]
    if is_removed:
        assert gateway.label("loans", {next(iter(load.answers)): "1"}).status_code == 200
    load.wait_for(100)
    assert load.broken + sum(status != 200 for status in load.statuses) == failures
    file.write_bytes(content)
    eventually(lambda: gateway.metric("store_failing") == 0, 60)


def lose_scores_and_repair(gateway, load, random):
    store = Store(Project(gateway.project).data)
    with undisturbed(store):
        lost = random.choice(eventually(lambda: store.scores.refresh() or store.scores.data_files()))
        store.table_files.delete(lost.name)
    assert [loss["rows"] for loss in run_json("verify", "--repair", cwd=gateway.project)["lost"]] == [lost.rows]
    again = [run_json("backfill", "loans", model, cwd=gateway.project)["rows"] for model in ("piped:1", "logistic:1")]
    assert sum(again) == lost.rows


def flip_a_length_and_repair(gateway, load, random):
    """In the last record that a killed worker wrote, where it looks most like a write that was cut short."""
    with Store(Project(gateway.project).data).predictions.writing():  # so that what follows is not sealed
        load.wait_for(300)
        gateway.kill()
    written = (path for path in gateway.project.glob(".shadowserve/journal/*/*.journal") if path.stat().st_size)
    segment = max(written, key=lambda path: path.stat().st_mtime_ns)
    content = bytearray(segment.read_bytes())
    *_, last = (piece for piece in records.pieces(bytes(content)) if piece.entry)
    content[last.start + 6] ^= 1 << random.randrange(8)
    segment.write_bytes(content[: last.end])
    gateway = Gateway(gateway.project, "--workers=2", port=gateway.port)
    try:
        assert "is damaged" in run("status", cwd=gateway.project, status=1).stdout
        repaired = run_json("verify", "--repair", cwd=gateway.project)
        assert (repaired["lost"], repaired["recovered_rows"]) == ([], len(last.entry.ids)), repaired
    except BaseException:
        gateway.kill()
        raise
    return gateway


def erase_a_customer(gateway, load, random):
    """One of the customers whose rows are arriving, being scored and being exported."""
    customer, row = f"customer-{random.getrandbits(48)}", as_requests(applicants(1)[0])[0]
    with Load(gateway.url, "loans", [row | {"customer": customer}], callers=1) as own:
        own.wait_for(150)
    gateway.label("loans", dict.fromkeys(own.answers, "1")).raise_for_status()
    with ThreadPoolExecutor(1) as pool:
        exporting = pool.submit(run, "export", "loans", "log.csv", "--no-wait", cwd=gateway.project)
        erased = run_json("erase", "loans", customer, cwd=gateway.project)
        exporting.result()
    assert (erased["rows"], erased["labels"]) == (len(own.answers), len(own.answers))
    assert not files_holding(gateway.project / ".shadowserve", customer)


FAULTS = {
    "kill a worker": kill(WORKER),
    "kill the sealer": kill("run_sealer"),
    "kill the scorer": kill("run_scorer"),
    "kill a challenger's process": kill("challenger:serve"),
    "kill everything, with a torn tail": kill_everything,
    "a full disk": fill_the_disk,
    "an unwritable store": break_the_store,
    "reloads": reload(5),
    "a graceful stop": stop_gracefully,
    "a restored journal that is older than the store": restore_an_old_journal,
    "a removed journal": remove_the_drained_journal,
    "a restored backup": restore_a_backup,
    "a damaged file": damage_a_file,
    "an erasure": erase_a_customer,
}


def survive(project, faults, random):
    """Do some faults at random moments, kill everything, and check the log. Returns the answers given."""
    write_service(project, "loans", SERVICE % 0.5)
    gateway = Gateway(project, "--workers=2")
    try:
        with Load(gateway.url, "loans", as_requests(applicants(200)[0])) as load:
            for fault in faults:
                load.wait_for(100)
                time.sleep(random.random())
                eventually(lambda running=gateway: running.metric("workers") == 2, 60)
                gateway = fault(gateway, load, random) or gateway
            load.wait_for(200)
            gateway.kill()
    finally:
        gateway.kill()
    assert_logged_once(load.answers, exported(project, "loans"), ["piped:1", "logistic:1"])
    assert run_json("verify", cwd=project)["sound"] and run_json("status", cwd=project)["set_aside"] == 0
    assert not orphaned_scores(project)
    return len(load.answers)
