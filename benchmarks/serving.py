"""Requests a second and latency, beside an ordinary BentoML service, MLServer and an empty handler. Needs wrk."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import xgboost

from tests.peers import mlserver, peer
from tests.support import Gateway, eventually, free_port, run_json, write_service

from . import workloads
from .measuring import choose, heading, line, scratch

KEYS = {"SHADOWSERVE_PREDICT_KEYS": "benchmark", "SHADOWSERVE_READ_KEYS": "benchmark"}
AUTHORIZED = {"Authorization": "Bearer benchmark"}
NATIVE, INFERENCE = "/v1/endpoints/loans/predict", "/v2/models/loans/infer"


def service(*challengers):
    return json.dumps({"champion": {"model": "first:1"}, "challengers": [{"model": name} for name in challengers]})


def tensor(rows):
    data = [value for row in rows for value in row.values()]
    return {"inputs": [{"name": "x", "shape": [len(rows), len(rows[0])], "datatype": "FP32", "data": data}]}


def write_bodies(folder):
    rows = workloads.requests(2000)
    batches = [rows[start : start + 100] for start in range(0, len(rows), 100)]
    kinds = {
        "row": [{"features": row} for row in rows],
        "hanging row": [{"features": row | {"turns": 1e15}} for row in rows],
        "rows": [{"rows": [{"features": row} for row in batch]} for batch in batches],
        "bare rows": [{"rows": batch} for batch in batches],
        "tensor row": [tensor([row]) for row in rows],
        "tensor rows": [tensor(batch) for batch in batches],
    }
    for kind, documents in kinds.items():
        (folder / kind).write_text("".join(json.dumps(document) + "\n" for document in documents))


def wrk(url, bodies, connections, seconds):
    script = Path(__file__).with_name("load.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}", url, "--", bodies]
    outcome = json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1])
    assert outcome["requests"] and not outcome["failed"], outcome
    return outcome


def rate(url, bodies, connections=32, seconds=4):
    outcome = wrk(url, bodies, connections, seconds)
    return outcome["requests"] / outcome["seconds"]


def measure(single, batch, settle=lambda: None):
    """Each is a URL and a file of bodies. Gives requests a second, the median in µs, and batches a second."""

    def median(run):
        return statistics.median((settle(), run())[1] for _ in range(3))

    rate(*single, seconds=2)
    return (
        median(lambda: rate(*single)),
        median(lambda: wrk(*single, 1, 2)["median"]),
        median(lambda: rate(*batch, connections=8, seconds=3)),
    )


@contextmanager
def ordinary_service(folder):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "bentoml", "serve", "benchmarks.peers.bento_service:Ordinary", "--host=127.0.0.1"]
    settings = {"MODEL_FILE": str(folder / "models/first/1/model.json"), "BENTOML_HOME": str(folder / "home")}
    with peer([*command, f"--port={port}"], f"{url}/readyz", folder, **settings):
        yield url


def bentoml(folder):
    with ordinary_service(folder) as url:
        return measure((f"{url}/predict", folder / "row"), (f"{url}/batch", folder / "bare rows"))


def ml_server(folder):
    model = xgboost.Booster(model_file=folder / "models/first/1/model.json")
    model.feature_names = None  # its runtime takes only a tensor
    with mlserver(folder / "mlserver", model) as url:
        return measure((url + INFERENCE, folder / "tensor row"), (url + INFERENCE, folder / "tensor rows"))


def empty_handler(folder):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.empty_handler:app", "--host=127.0.0.1"]
    with peer([*command, f"--port={port}", "--no-access-log", "--lifespan=off"], url, folder):
        return measure((url, folder / "row"), (url, folder / "rows"))


def caught_up(gateway, challengers):
    def is_idle():
        answered = gateway.metric("rows_total", AUTHORIZED)
        return gateway.metric("shadow_rows_total", AUTHORIZED) == answered * challengers and not gateway.metric(
            "journal_bytes", AUTHORIZED
        )

    return eventually(is_idle, 600)


@contextmanager
def shadowserve(folder, *challengers):
    """With keys, metrics and logging. Afterwards, every answered row must be in the log."""
    shutil.rmtree(folder / ".shadowserve", ignore_errors=True)
    write_service(folder, "loans", service(*challengers))
    with Gateway(folder, env=KEYS) as gateway:
        yield gateway
        time.sleep(1)  # for the requests that wrk left in progress
        answered = gateway.metric("rows_total", AUTHORIZED)
    assert run_json("status", cwd=folder)["endpoints"][0]["logged"] == answered


def peers():
    with scratch() as folder:
        workloads.pack_standard(folder)
        write_bodies(folder)
        heading("Server", "Requests/s", "Median µs, one connection", "Batches of 100/s")
        found = {}

        def show(name, figures):
            found[name] = figures
            line(name, *(f"{figure:,.0f}" for figure in figures))

        for name, server in (("BentoML", bentoml), ("MLServer", ml_server), ("Empty ASGI handler", empty_handler)):
            show(name, server(folder))
        for name, route, kind in (("Shadowserve", NATIVE, ""), ("Shadowserve, /v2", INFERENCE, "tensor ")):
            with shadowserve(folder, "second:1", "third:1") as gateway:
                single, batch = ((gateway.url + route, folder / f"{kind}{size}") for size in ("row", "rows"))
                show(name, measure(single, batch, lambda running=gateway: caught_up(running, 2)))
        rates, medians, batches = zip(found["BentoML"], found["MLServer"], strict=True)
        for name in ("Shadowserve", "Shadowserve, /v2"):
            ratios = (found[name][0] / max(rates), min(medians) / found[name][1], found[name][2] / max(batches))
            line(f"{name}, against the better peer", *(f"{ratio:.1f} times" for ratio in ratios))


def challengers():
    """What shadowing costs the champion. The set-ups take turns, so that a noisy spell hits them all."""
    setups = {"None": (), "Two": ("second:1", "third:1"), "One that hangs": ("hanging:1",)}
    rates = {name: [] for name in setups}
    with scratch() as folder:
        workloads.pack_standard(folder)
        write_bodies(folder)
        for _ in range(3):
            for name, models in setups.items():
                with shadowserve(folder, *models) as gateway:
                    rate(gateway.url + NATIVE, folder / "hanging row", seconds=5)
                    rates[name].append(rate(gateway.url + NATIVE, folder / "hanging row", seconds=6))
    heading("Challengers", "Requests/s", "Cost")
    for name, found in rates.items():
        middle = statistics.median(found)
        line(name, f"{middle:,.0f}", f"{1 - middle / statistics.median(rates['None']):.0%}")


def ranking():
    """One subject with 10 features and 2,000 candidates with 20, on the standard model."""
    rows, documents = [list(row.items()) for row in workloads.requests(20_000)], []
    for start in range(0, len(rows), 2000):
        candidates = [{"id": f"c{at}", "features": dict(rows[at][10:])} for at in range(start, start + 2000)]
        documents.append({"features": dict(rows[start][:10]), "candidates": candidates})
    with scratch() as folder:
        workloads.pack_standard(folder)
        (folder / "bodies").write_text("\n".join(map(json.dumps, documents)))
        write_service(folder, "loans", 'task: ranking\nchampion: {model: "first:1"}')
        with ordinary_service(folder) as url, Gateway(folder, env=KEYS) as gateway:
            urls = {"BentoML and XGBoost": f"{url}/rank", "Shadowserve": gateway.url + NATIVE}
            answers = [gateway.client.post(one, json=documents[0], headers=AUTHORIZED).json() for one in urls.values()]
            assert [one["id"] for one in answers[0]["results"]] == [one["id"] for one in answers[1]["results"]]
            spans = {name: [] for name in urls}
            for _ in range(3):
                for name, one in urls.items():
                    caught_up(gateway, 0)
                    spans[name].append(wrk(one, folder / "bodies", 1, 3)["median"] / 1000)
    heading("Ranking 2,000 candidates", "Median ms")
    for name, found in spans.items():
        line(name, f"{statistics.median(found):.1f}")


if __name__ == "__main__":
    choose([peers, challengers, ranking])
