"""Faults done to a real gateway under load. The tests run each once, and a benchmark runs them many times."""

import contextlib
import resource
import time

import psutil

from ..lending import applicants, as_requests
from ..support import Gateway, Load, assert_logged_once, eventually, exported, run, write_service

SERVICE = 'champion: {model: "plain:1", threshold: %s}\nchallengers: [{model: "piped:1"}, {model: "logistic:1"}]\n'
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
        with max(slot.glob("*.journal")).open("ab") as file:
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
    assert "damaged" not in run("status", cwd=project).stdout
    return len(load.answers)
