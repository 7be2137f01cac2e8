"""Replicas that share a store on S3. Each is a copy of the project, with its own data folder."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import botocore.session
import obstore
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shadowserve import times
from shadowserve.errors import OvertakenError, ProjectError
from shadowserve.project import Project
from shadowserve.services.fleet import sealed_store
from shadowserve.services.shadow.backfill import Claim
from shadowserve.services.shadow.scorer import ScoredElsewhereError, Scorer
from shadowserve.store import upkeep
from shadowserve.store.bucket_versions import delete_old_versions
from shadowserve.store.tables import SCORES, Store

from ..lending import ROW, applicants, as_requests
from ..support import Gateway, Load, assert_logged_once, eventually, exported, free_port, run, run_json, write_service
from .logs import Log

SERVICE = 'champion: {model: "plain:1"}\nchallengers: [{model: "piped:1", threshold: 0.4}]\nentity: customer\n'


@pytest.fixture
def machines(storage, new_project, monkeypatch):
    for name, value in storage.new_store().items():
        monkeypatch.setenv(name, value)
    projects = [new_project() for _ in range(4)]
    for project in projects:
        write_service(project, "loans", SERVICE)
    return projects


def answer(project, ids, **more):
    with Log(project, "loans") as log:
        log.write(ids, [ROW | {"customer": f"person-{name}"} for name in ids], **more)
    return sealed_store(Project(project))


def test_three_gateways_lose_and_repeat_nothing_when_one_is_killed_and_the_storage_stops(storage, machines):
    *replicas, checkout = machines
    rows = as_requests(applicants(200)[0])
    with ExitStack() as running:
        gateways = [running.enter_context(Gateway(project)) for project in replicas]
        with ExitStack() as loading:
            loads = [loading.enter_context(Load(one.url, "loans", rows, callers=1, pause=0.02)) for one in gateways]
            eventually(lambda: all(one.metric("shadow_rows_total") for one in gateways), 120)
            gateways[0].kill()
            storage.stop()
            try:
                gateways[0] = running.enter_context(Gateway(replicas[0], port=gateways[0].port))
                eventually(lambda: all(one.metric("store_failing") for one in gateways), 120)
                for load in loads:
                    load.wait_for(50)
                assert "cannot be used" in run("evaluate", "loans", cwd=checkout, status=2).stderr
            finally:
                storage.start()
            eventually(lambda: not any(one.metric("store_failing") for one in gateways), 120)
        assert all(set(load.statuses) == {200} for load in loads) and not loads[1].broken + loads[2].broken
        answers = {name: one for load in loads for name, one in load.answers.items()}
        labels = {name: one["prediction"] for name, one in list(answers.items())[::2]}
        assert gateways[1].label("loans", labels).status_code == 200
        # This one's disk goes away with it, just after its last answer.
        answers["last"] = gateways[2].predict("loans", ROW, id="last").json()
        gateways[2].stop()
        shutil.rmtree(replicas[2])

        def states():
            return sorted(one["state"] for one in run_json("status", cwd=checkout)["replicas"])

        eventually(lambda: states() == ["running", "running", "stopped"])
        assert_logged_once(answers, exported(checkout, "loans"), ["piped:1"])
    report = run_json("evaluate", "loans", cwd=checkout)
    assert (report["rows"]["evaluated"], len(report["replicas"])) == (len(labels), 3)


def test_every_command_works_from_a_checkout_that_has_served_nothing(machines):
    first, second, checkout, other = machines
    answer(first, ["a", "b"])
    with Log(second, "loans") as log:
        log.write(["c"], [ROW | {"customer": "person-c"}])
    assert "All 1 rows" in run("drain", cwd=second).stdout
    (checkout / "labels.csv").write_text("id,label\na,1\nb,0\nc,1\n")
    assert run_json("labels", "loans", "labels.csv", cwd=checkout)["joined"] == 3
    assert run_json("backfill", "loans", "logistic:1", cwd=checkout)["rows"] == 3
    assert run_json("backfill", "loans", "logistic:1", cwd=other)["rows"] == 0
    assert run_json("threshold", "loans", "--model=piped:1", "--recall=0.5", cwd=other)["rows"] == 3
    assert run_json("monitor", cwd=checkout)["endpoints"] == 1
    run("promote", "loans", "piped:1", cwd=checkout)
    shutil.copy(checkout / "services/loans.yaml", other / "services")
    assert run_json("rollback", "loans", cwd=other)["model"] == "plain:1"
    assert [event["action"] for event in run_json("history", "loans", cwd=first)] == ["start", "promote", "rollback"]

    assert run_json("erase", "loans", "person-b", cwd=checkout) == {"rows": 1, "labels": 1, "unreached": []}
    assert [row["id"] for row in exported(other, "loans")] == ["a", "c"]
    bucket = Store(Project(other).data).bucket
    contents = [bytes(obstore.get(bucket.objects, name).bytes()) for name in bucket.names("predictions")]
    assert [any(name in content for content in contents) for name in (b"person-c", b"person-b")] == [True, False]


def hidden_contents(client, bucket):
    """Of every version of every Parquet file under a store, as text."""
    name, _, root = bucket.address.removeprefix("s3://").partition("/")
    for version in client.list_object_versions(Bucket=name, Prefix=f"{root}/")["Versions"]:
        if "/day=" in version["Key"]:
            content = client.get_object(Bucket=name, Key=version["Key"], VersionId=version["VersionId"])["Body"].read()
            yield str(pq.read_table(pa.BufferReader(content)).to_pydict())


def test_erasing_clears_old_versions_and_files_that_were_never_committed(machines, monkeypatch):
    client = botocore.session.get_session().create_client("s3")
    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    monkeypatch.setenv("SHADOWSERVE_STORE", "s3://versioned/log")
    answer(machines[0], ["gone", "kept"])
    store = answer(machines[0], ["other"])
    upkeep.compact(store.predictions, 1)
    (file,) = store.predictions.data_files()
    store.bucket.write(file.name.replace("part-0", "part-9"), store.bucket.read(file.name))  # as a lost race leaves
    assert sum("person-gone" in text for text in hidden_contents(client, store.bucket)) == 3

    assert run_json("erase", "loans", "person-gone", cwd=machines[1])["rows"] == 1
    assert [("person-gone" in text, "person-kept" in text) for text in hidden_contents(client, store.bucket)] == [
        (False, True)
    ]
    assert store.bucket.keeps_versions()
    monkeypatch.setitem(store.bucket.settings, "endpoint", f"http://127.0.0.1:{free_port()}")
    assert "cannot be deleted" in next(delete_old_versions(store.bucket, ["predictions/"]))


def test_work_that_began_before_an_erasure_elsewhere_brings_no_row_back(machines):
    answer(machines[0], ["gone", "kept"])
    store = answer(machines[0], ["other"])
    with closing(Scorer(Project(machines[0]))) as scorer:
        scorer.step(0)  # it has read the rows, and is scoring them
        (stale := Store(store.data).predictions).delta.version()
        old_files = {file.name: store.bucket.read(file.name) for file in stale.data_files()}
        run("erase", "loans", "person-gone", cwd=machines[1])
        while scorer.step(2):
            pass
    for name, content in old_files.items():  # as if a compactor had read them just in time
        store.bucket.write(name, content)
    with pytest.raises(OvertakenError), stale.changing() as delta:
        delta.optimize.compact()
    store.refresh()
    assert sorted(store.scores.read(["sequence"])["sequence"].to_pylist()) == [1, 2]
    assert sorted(store.predictions.read(["id"])["id"].to_pylist()) == ["kept", "other"]


def test_a_file_that_is_gone_from_the_bucket_is_reported_and_repaired_from_any_machine(machines):
    (lost,) = answer(machines[0], ["a", "b"]).predictions.data_files()
    answer(machines[0], ["c"]).bucket.delete(lost.name)
    assert "2 answered rows" in run("status", cwd=machines[1], status=1).stdout
    assert "shadowserve verify" in run("export", "loans", "log.csv", cwd=machines[1], status=2).stderr
    assert [loss["rows"] for loss in run_json("verify", "--repair", cwd=machines[1])["lost"]] == [2]
    assert [row["id"] for row in exported(machines[2], "loans")] == ["c"]
    assert "bucket" in run("backup", "copy", cwd=machines[1], status=2).stderr


def test_of_two_machines_that_do_the_same_work_only_one_commits(machines):
    source = answer(machines[0], ["a", "b"]).source
    with closing(Scorer(Project(machines[1]), source)) as late, closing(Scorer(Project(machines[2]), source)) as quick:
        late.step(0)
        while quick.step(2):
            pass
        with pytest.raises(ScoredElsewhereError):
            while late.step(2):
                pass
    first, second = (Store(Project(project).data).scores for project in machines[:2])
    assert len(first.read(["sequence"])) == len(second.read(["sequence"])) == 2
    first.append(SCORES.empty_table(), {"work": 1})
    with pytest.raises(OvertakenError):
        second.append(SCORES.empty_table(), {"work": 1})

    earlier, _ = Claim.take(first, "loans", "plain:1"), Claim.take(second, "loans", "plain:1")
    with pytest.raises(ProjectError, match="Another backfill"):
        earlier.append(first, Store(Project(machines[0]).data).predictions, SCORES.empty_table(), 0, 0)


def test_two_compactors_and_expiry_beside_writers_keep_each_recent_row_once(machines):
    def write(project):
        for turn in range(6):
            answer(project, [f"{project.name}-{turn}"])
            answer(project, [f"old-{project.name}-{turn}"], received=times.now() - 3 * times.DAY)

    def tidy(project):
        store = Store(Project(project).data)
        while True:
            is_last = all(one.done() for one in writers)
            upkeep.compact(store.predictions, 1)
            upkeep.expire(store, {"loans": 2})
            upkeep.sweep(store)
            if is_last:
                return
            time.sleep(0.1)

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, project) for project in machines[:2]]
        for work in (*writers, *[pool.submit(tidy, project) for project in machines[2:]]):
            work.result()
    table = Store(Project(machines[0]).data).predictions
    assert sorted(table.read(["id"])["id"].to_pylist()) == sorted(
        f"{one.name}-{at}" for one in machines[:2] for at in range(6)
    )
    assert len(table.files()) < 6


def test_replicas_that_disagree_on_a_model_are_found_out(machines):
    shutil.rmtree(machines[1] / "models/plain")
    shutil.copytree(machines[1] / "models/logistic", machines[1] / "models/plain")
    manifest = machines[1] / "models/plain/1/model.yaml"
    manifest.write_text(manifest.read_text().replace("name: logistic", "name: plain"))
    for project in machines[:2]:
        write_service(project, "loans", 'champion: {model: "plain:1"}\nclasses: {positive: bad, negative: good}')
        answer(project, [project.name])
    assert any(
        '"plain:1" with different content' in one for one in run_json("evaluate", "loans", cwd=machines[0])["warnings"]
    )
    assert "another content hash" in run_json("status", cwd=machines[1])["endpoints"][0]["problem"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"SHADOWSERVE_STORE": "gs://bucket"}, "s3://bucket/prefix"),
        ({"AWS_ACCESS_KEY_ID": ""}, "needs credentials"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "cannot be used"),
    ],
)
def test_wrong_settings_are_named(machines, settings, message):
    assert message in run("evaluate", "loans", cwd=machines[0], status=2, env=settings).stderr
