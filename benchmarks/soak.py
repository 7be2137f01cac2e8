"""A gateway over time and at scale: memory, freshness, reloads, many endpoints, a month's log, and Schemathesis."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pyarrow.compute as pc

import shadowserve
from shadowserve import times
from shadowserve.services.shadow.scorer import Scorer
from shadowserve.store import upkeep
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store, scored_mark
from tests import lending
from tests.services.conftest import SERVICES
from tests.services.faults import SERVICE, WORKER
from tests.store.logs import Log
from tests.support import Gateway, Load, eventually, run, write_service

from . import serving, workloads
from .measuring import SHADOWSERVE, choose, cost, heading, line, scratch


def memory():
    heading("Requests", "Worker MB", "Sealer MB", "Scorer MB", "Journal MB")
    with scratch() as folder:
        workloads.pack_standard(folder)
        serving.write_bodies(folder)
        with serving.shadowserve(folder, "second:1", "third:1") as gateway:
            total = 0
            while total < 2_000_000:
                total += serving.wrk(gateway.url + serving.NATIVE, folder / "row", 32, 20)["requests"]
                sizes = [gateway.processes(part)[0].memory_info().rss for part in (WORKER, "run_sealer", "run_scorer")]
                sizes.append(gateway.metric("journal_bytes", serving.AUTHORIZED))
                line(f"{total:,}", *(f"{size / 2**20:.0f}" for size in sizes))
            started = time.monotonic()
            serving.caught_up(gateway, 2)
            print(f"Both challengers had scored every row {time.monotonic() - started:.0f} s after the load ended.")
        files = list((folder / ".shadowserve/store").rglob("*.parquet"))
        print(f"The store has {len(files)} files.")


# Sends 50 requests every 10 ms, and reads the answers.
_STEADY = """
import itertools, socket, sys, threading, time
port, path, seconds = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
head = b"POST /v1/endpoints/loans/predict HTTP/1.1\\r\\nAuthorization: Bearer benchmark\\r\\n"
head += b"Content-Length: %d\\r\\n\\r\\n%s"
requests = itertools.cycle([head % (len(body), body) for body in open(path, "rb")])
connection, started = socket.create_connection(("127.0.0.1", port)), time.monotonic()
threading.Thread(target=lambda: all(iter(lambda: connection.recv(1 << 20), b"")), daemon=True).start()
for tick in range(100 * seconds):
    connection.sendall(b"".join(itertools.islice(requests, 50)))
    time.sleep(max(started + tick / 100 - time.monotonic(), 0))
"""


def freshness(seconds=60):
    """At 5,000 requests a second: the age of the oldest row that lacks a score which another process can read."""
    with scratch() as folder:
        workloads.pack_standard(folder)
        serving.write_bodies(folder)
        with serving.shadowserve(folder, "second:1", "third:1") as gateway:
            gateway.client.post(serving.NATIVE, json={"features": workloads.requests(1)[0]}, headers=serving.AUTHORIZED)
            serving.caught_up(gateway, 2)
            store, looks = Store(folder / ".shadowserve"), []
            with subprocess.Popen(
                [sys.executable, "-c", _STEADY, str(gateway.port), folder / "row", str(seconds)]
            ) as load:
                while load.poll() is None:
                    store.refresh()
                    marks = [store.scores.mark(scored_mark(store.source, name)) for name in ("second:1", "third:1")]
                    looks.append((times.now(), min(marks)))
                    time.sleep(0.5)
            serving.caught_up(gateway, 2)
        store.refresh()
        received = store.predictions.read(["sequence", "received"]).sort_by("sequence")["received"]
        received = pc.cast(received, "int64").to_numpy()
    ages = [(now - received[mark]) / 1e6 for now, mark in looks if mark < len(received)]
    rate = (len(received) - 1) / (received[-1] - received[1]) * 1e6
    print(f"At {rate:,.0f} requests a second, scores lag {np.median(ages):.1f} s, and at most {max(ages):.1f} s.")


def reloads():
    """From the write of a file that names another champion until both workers answer with it, under load."""
    with scratch() as folder:
        workloads.pack_standard(folder)
        write_service(folder, "loans", serving.service())
        rows, spans = workloads.requests(100), []
        with Gateway(folder, "--workers=2") as gateway, Load(gateway.url, "loans", rows) as load:
            eventually(lambda: gateway.metric("workers") == 2)

            def champions():
                route = "/v1/endpoints/loans"
                replies = [gateway.client.get(route, headers={"Connection": "close"}) for _ in range(16)]
                return {reply.json()["champion"]["model"] for reply in replies}

            for name in itertools.islice(itertools.cycle(["second:1", "third:1", "first:1"]), 50):
                write_service(folder, "loans", json.dumps({"champion": {"model": name}}))
                started = time.monotonic()
                eventually(lambda wanted=name: champions() == {wanted})
                spans.append(time.monotonic() - started)
    failed = load.broken + sum(status != 200 for status in load.statuses)
    print(f"50 reloads took {np.median(spans):.2f} s, and at most {max(spans):.2f} s.")
    print(f"Of {len(load.statuses):,} requests, {failed} failed.")


def endpoints(count=200):
    """Each has a standard model of its own."""
    with scratch() as folder:
        fitted, sample = workloads.booster(), workloads.frame(workloads.sample(500, seed=9)[0])
        for number in range(count):
            shadowserve.pack(fitted, name=f"m{number}", sample=sample, positive=1, project=folder, announce=str)
            write_service(folder, f"e{number}", json.dumps({"champion": {"model": f"m{number}:1"}}))
        started, row = time.monotonic(), workloads.requests(1)[0]
        with Gateway(folder) as gateway:
            assert all(gateway.predict(f"e{number}", row).status_code == 200 for number in range(count))
            seconds, size = time.monotonic() - started, gateway.processes(WORKER)[0].memory_info().rss / 2**20
            print(f"{count} endpoints all answered {seconds:.1f} s after the start, in {size:.0f} MB.")
            print(f"`status` takes {cost(*SHADOWSERVE, 'status', cwd=folder).seconds:.1f} s.")


def trickle(days=30, each_day=72):
    """A month of single requests, each sealed and scored by itself, with the upkeep that a gateway runs."""
    with scratch() as folder:
        lending.build(folder)
        write_service(folder, "loans", SERVICE % 0.5)
        rows, labels = lending.applicants(days * each_day)
        day = times.DAY
        with Log(folder, "loans") as log:
            store, scorer, start = Store(log.project.data), Scorer(log.project), times.now() - days * day
            for number, row in enumerate(lending.as_requests(rows)):
                log.write([str(number)], [row], received=start + number * day // each_day)
                seal(store)
                scorer.step(5)
                if number % each_day == each_day - 1:
                    for table in store.tables:
                        upkeep.compact(table)
            scorer.close()
        (folder / "labels.csv").write_text("id,label\n" + "".join(f"{at},{one}\n" for at, one in enumerate(labels)))
        cost(*SHADOWSERVE, "labels", "loans", "labels.csv", cwd=folder)
        spent = cost(*SHADOWSERVE, "evaluate", "loans", "--json", cwd=folder)
        assert json.loads(spent.output)["comparisons"]["piped:1"]["rows"] == len(rows)
        store.refresh()
        files = sum(len(table.files()) for table in store.tables)
        print(f"{len(rows):,} commits over {days} days leave {files} files; `evaluate` takes {spent.seconds:.1f} s.")


def exits(runs=150):
    """On a crowded machine, a command that read a CSV file must still end cleanly."""
    with scratch() as folder, ThreadPoolExecutor(5) as pool:
        lending.build(folder)
        lending.applicants(60)[0].to_csv(folder / "rows.csv")
        ended = list(pool.map(lambda _: run("predict", "piped:1", "rows.csv", cwd=folder), range(runs)))
        print(f"All {len(ended)} runs ended with status 0.")


def schemathesis():
    with scratch() as folder:
        lending.build(folder)
        for name in SERVICES.keys() - {"slow", "broken"}:
            write_service(folder, name, SERVICES[name])
        with Gateway(folder) as gateway:
            checks = "--checks=not_a_server_error,response_schema_conformance,status_code_conformance"
            command = [shutil.which("schemathesis"), "run", f"{gateway.url}/openapi.json", checks]
            subprocess.run([*command, "--max-examples=100", "--seed=1"], cwd=folder, check=True)
            assert httpx.get(f"{gateway.url}/readyz", trust_env=False).is_success


if __name__ == "__main__":
    choose([memory, freshness, reloads, endpoints, trickle, exits, schemathesis])
