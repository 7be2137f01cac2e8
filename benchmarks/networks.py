"""Neural networks, beside a BentoML service with adaptive batching and beside bare ONNX Runtime. Needs wrk.

The pretrained ones are taken from NETWORKS, a folder in which both of examples/networks/ have been run.
"""

import csv
import http.client
import json
import os
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from tests import networks
from tests.peers import peer
from tests.support import ROOT, Gateway, free_port, has_gpu, write_service

from .measuring import choose, heading, line, scratch
from .peers.bento_batching import Network
from .serving import AUTHORIZED, KEYS, rate

CALLERS = 32
COUNTS = {"distilbert": 768, "resnet": 192}


def texts():
    """Reviews of one to four sentences."""
    with (ROOT / "examples/networks/reviews.csv").open() as file:
        sentences, random = [row["text"] for row in csv.DictReader(file)], np.random.default_rng(0)
    return [" ".join(random.choice(sentences, random.integers(1, 5))) for _ in range(256)]


def pictures():
    photographs = [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")]
    return [
        networks.sent(photographs[at % 2].crop((at, at, 500 + at, 360 + at)), "JPEG", quality=90) for at in range(64)
    ]


def workloads(folder):
    """Each is a title, a model, its input's name, and values for it."""
    networks.pack_heavy(folder, "mlp", widths=(30, 128, 64))
    yield "A small MLP", "mlp", "x", np.random.default_rng(0).normal(size=(2048, 30)).round(4).tolist()
    if "NETWORKS" not in os.environ:
        print("Set NETWORKS to measure DistilBERT and ResNet too.", file=sys.stderr)
        return
    for title, name, field, values in (
        ("DistilBERT", "distilbert", "text", texts),
        ("ResNet-50", "resnet", "image", pictures),
    ):
        shutil.copytree(Path(os.environ["NETWORKS"], "models", name), folder / "models" / name)
        yield title, name, field, values()


def bare(bundle, device, values):
    """Rows a second on tensors that are ready, at the best size of batch, with texts of like length together."""
    network, rates = Network(bundle, device), {}
    for size in (1, 4, 8, 16, CALLERS):
        groups = [sorted(values[at : at + CALLERS], key=len) for at in range(0, len(values), CALLERS)]
        feeds = [network.feed(group[at : at + size]) for group in groups for at in range(0, CALLERS, size)]
        network.session.run(None, feeds[0])
        started, passes = time.perf_counter(), 0
        while time.perf_counter() - started < 2:
            passes += bool([network.session.run(None, feed) for feed in feeds])
        rates[size] = passes * len(values) / (time.perf_counter() - started)
    return max(rates.values())


def send_all(url, bodies, callers):
    """Each request's seconds. A timed run would cut the last of the large batches off, so these all finish."""
    address, waiting = urlsplit(url), iter(bodies)

    def call(_):
        spans = []
        with closing(http.client.HTTPConnection(address.netloc)) as connection:
            for body in waiting:
                started = time.perf_counter()
                connection.request("POST", address.path, body, AUTHORIZED | {"Content-Type": "application/json"})
                reply = connection.getresponse()
                assert reply.read() and reply.status == 200, reply.status
                spans.append(time.perf_counter() - started)
        return spans

    with ThreadPoolExecutor(callers) as pool:
        return [span for spans in pool.map(call, range(callers)) for span in spans]


def measure(url, file, documents, count):
    """Requests a second, and the median milliseconds of a lone request. Without a count, wrk sends them."""
    bodies = [json.dumps(document).encode() for document in documents]
    # The lone requests go first: after a load, BentoML has learned to wait for company.
    send_all(url, bodies[:32], 1)
    alone = 1000 * statistics.median(send_all(url, islice(cycle(bodies), 64 if count else 1000), 1))
    if count is None:
        file.write_bytes(b"\n".join(bodies))
        return statistics.median(rate(url, file) for _ in range(3)), alone
    send_all(url, islice(cycle(bodies), count // 3), CALLERS)  # BentoML learns its batch size
    started = time.perf_counter()
    send_all(url, islice(cycle(bodies), count), CALLERS)
    return count / (time.perf_counter() - started), alone


@contextmanager
def bento_server(folder, bundle, device, batch):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "bentoml", "serve", "benchmarks.peers.bento_batching:Batching", "--host=127.0.0.1"]
    settings = {"BUNDLE": str(bundle), "DEVICE": device, "BATCH": str(batch), "BENTOML_HOME": str(folder / "home")}
    with peer([*command, f"--port={port}"], f"{url}/readyz", folder, **settings):
        yield url


def bentoml(folder, bundle, device, values, batch, count):
    with bento_server(folder, bundle, device, batch) as url:
        documents = [{"values": [value]} for value in values]
        (score,) = httpx.post(f"{url}/predict", json=documents[0], trust_env=False, timeout=60).json()
        return (*measure(f"{url}/predict", folder / "bodies", documents, count), score)


def compare(device):
    heading("Model", "Server", "Requests/s", "Median ms, alone")
    with scratch() as folder:
        for title, name, field, values in workloads(folder):
            bundle, count = folder / "models" / name / "1", COUNTS.get(name)
            runs = [bentoml(folder, bundle, device, values, batch, count) for batch in (8, CALLERS)]
            theirs = max(run[0] for run in runs), min(run[1] for run in runs)
            shutil.rmtree(folder / ".shadowserve", ignore_errors=True)
            write_service(folder, "net", json.dumps({"champion": {"model": f"{name}:1", "device": device}}))
            with Gateway(folder, env=KEYS) as gateway:
                url, documents = (
                    f"{gateway.url}/v1/endpoints/net/predict",
                    [{"features": {field: one}} for one in values],
                )
                score = gateway.client.post(url, json=documents[0], headers=AUTHORIZED).json()["score"]
                assert min(abs(runs[0][2] - one) for one in (score, 1 - score)) < 1e-4
                ours = measure(url, folder / "bodies", documents, count)
            ceiling = bare(bundle, device, values)
            line(title, "BentoML", f"{theirs[0]:,.1f}", f"{theirs[1]:.2f}")
            line("", "Bare ONNX Runtime", f"{ceiling:,.1f}", "")
            ratios = f"{ours[0] / theirs[0]:.2f} times BentoML, {ours[0] / ceiling:.0%} of bare"
            line("", "Shadowserve", f"{ours[0]:,.1f} ({ratios})", f"{ours[1]:.2f}")


def lone(turns=8):
    """The servers take turns, since a machine's speed drifts by more than they differ."""
    heading("Model", "BentoML, median ms", "Shadowserve", "Turns in which Shadowserve was quicker")
    with scratch() as folder:
        for title, name, field, values in (one for one in workloads(folder) if one[1] in COUNTS):
            shutil.rmtree(folder / ".shadowserve", ignore_errors=True)
            write_service(folder, "net", json.dumps({"champion": {"model": f"{name}:1", "device": "cpu"}}))
            with (
                Gateway(folder, env=KEYS) as gateway,
                bento_server(folder, folder / "models" / name / "1", "cpu", 8) as url,
            ):
                sides = {
                    f"{url}/predict": [{"values": [one]} for one in values],
                    f"{gateway.url}/v1/endpoints/net/predict": [{"features": {field: one}} for one in values],
                }

                def turn(route, documents):
                    time.sleep(1)  # for the other's work to end
                    bodies = [json.dumps(one).encode() for one in islice(cycle(documents), 48)]
                    return 1000 * statistics.median(send_all(route, bodies, 1))

                spent = np.array([[turn(*side) for side in sides.items()] for _ in range(turns + 1)])[1:]
            quicker = np.count_nonzero(spent[:, 1] < spent[:, 0])
            line(title, *(f"{one:.1f}" for one in np.median(spent, axis=0)), f"{quicker} of {turns}")


def cpu():
    compare("cpu")


def gpu():
    if has_gpu():
        compare("cuda")
    else:
        print("Skipped: this needs an NVIDIA GPU.")


if __name__ == "__main__":
    choose([cpu, lone, gpu])
