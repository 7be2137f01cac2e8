"""Real projects, commands and gateways, for the tests and the benchmarks."""

import contextlib
import importlib.util
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet
import pytest

ROOT = Path(__file__).resolve().parent.parent


def need(available, what):
    """Skips on a user's machine, and fails in CI, where everything must run."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_program(name):
    need(shutil.which(name), f"{name} on the PATH")


def has_gpu():
    return (
        bool(shutil.which("nvidia-smi")) and b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    )


def chromium(playwright):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


def need_spark():
    need(importlib.util.find_spec("pyspark") and shutil.which("java"), "Java, and the extra spark")


def reference(*parts):
    folder = os.environ.get("SHADOWSERVE_REFERENCE")
    if not folder:
        pytest.skip("needs SHADOWSERVE_REFERENCE, the folder of outside models and data")
    return Path(folder, *parts)


def run(*arguments, cwd, status=0, env=None):
    command = [sys.executable, "-m", "shadowserve", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, env=os.environ | (env or {}))
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_json(*arguments, cwd, **options):
    return json.loads(run(*arguments, "--json", cwd=cwd, **options).stdout)


def exported(project, endpoint, *options, **more):
    run("export", endpoint, "log.parquet", *options, cwd=project, **more)
    return pyarrow.parquet.read_table(project / "log.parquet").to_pylist()


def write_service(project, name, text, folder="services"):
    (project / folder).mkdir(exist_ok=True)
    (project / folder / f"{name}.yaml").write_text(text)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Gateway:
    """`shadowserve serve`, or another command that takes --port, in a project."""

    def __init__(
        self,
        project,
        *options,
        env=None,
        command=("shadowserve", "serve"),
        port=None,
        verify=None,
        probe="/livez",
        python=sys.executable,
    ):
        self.project, self.port, self._probe = project, port or free_port(), probe
        self.url = f"{'https' if verify else 'http'}://127.0.0.1:{self.port}"
        self.log = project / f"gateway-{self.port}.log"
        with self.log.open("ab") as log:
            arguments = [python, "-m", *command, f"--port={self.port}", *map(str, options)]
            self.process = subprocess.Popen(
                arguments, cwd=project, stdout=log, stderr=log, env=os.environ | (env or {}), start_new_session=True
            )
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=verify or False)
        try:
            eventually(self._is_up, 120)
        except BaseException:
            self.kill()
            raise

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return self.client.get(self._probe).status_code == 200

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def predict(self, endpoint, features, **row):
        return self.client.post(f"/v1/endpoints/{endpoint}/predict", json={"features": features, **row})

    def batch(self, endpoint, rows):
        reply = self.client.post(f"/v1/endpoints/{endpoint}/predict", json={"rows": rows})
        assert reply.status_code == 200, reply.text
        return reply.json()["results"]

    def label(self, endpoint, labels):
        document = {"labels": [{"id": name, "label": label} for name, label in labels.items()]}
        return self.client.post(f"/v1/endpoints/{endpoint}/labels", json=document)

    def metric(self, name, headers=None, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.client.get("/metrics", headers=headers).text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"shadowserve_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def processes(self, containing=""):
        """Those that this gateway started, by a part of their command."""
        found = []
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    found += [process] * (containing in " ".join(process.cmdline()) and process.status() != "zombie")
        return found

    def kill(self):
        """SIGKILL for every process, all stopped first so that none can tidy up."""
        with contextlib.suppress(psutil.Error):
            everyone = [psutil.Process(self.process.pid), *self.processes()]
            for action in (psutil.Process.suspend, psutil.Process.kill):
                for process in everyone:
                    with contextlib.suppress(psutil.Error):
                        action(process)
            self.process.wait()
            eventually(lambda: not any(map(is_running, everyone)))
        self.client.close()

    def stop(self):
        self.client.close()
        self.process.terminate()
        try:
            self.process.wait(40)
        except subprocess.TimeoutExpired:
            self.kill()
            raise


def is_running(process):
    with contextlib.suppress(psutil.Error):
        return process.status() != "zombie"
    return False


class Load:
    """Callers that keep sending until the block ends, and remember each answer by its id."""

    numbers = itertools.count()

    def __init__(self, url, endpoint, rows, callers=3, most=200_000, pause=0):
        self.answers, self.statuses, self.broken, self._pause = {}, [], 0, pause
        self._stopping = threading.Event()
        route = f"{url}/v1/endpoints/{endpoint}/predict"
        self._threads = [
            threading.Thread(target=self._call, args=(route, rows, most // callers)) for _ in range(callers)
        ]

    def _call(self, route, rows, most):
        with httpx.Client(timeout=30, trust_env=False, verify=False) as client:
            for _ in range(most):
                if self._stopping.wait(self._pause):
                    return
                number = next(self.numbers)
                try:
                    reply = client.post(route, json={"id": f"load-{number}", "features": rows[number % len(rows)]})
                except httpx.TransportError:
                    self.broken += 1
                    time.sleep(0.02)
                    continue
                self.statuses.append(reply.status_code)
                if reply.status_code == 200:
                    self.answers[f"load-{number}"] = reply.json()

    def wait_for(self, more):
        wanted = len(self.answers) + more
        eventually(lambda: len(self.answers) >= wanted, 90)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()


def assert_logged_once(answers, rows, shadows=()):
    """Every answer is in the log once, as it was given, and has a score from each of some challengers."""
    by_id = {row["id"]: row for row in rows}
    assert len(by_id) == len(rows), "a row is in the log twice"
    assert not answers.keys() - by_id.keys(), "an answered row is not in the log"
    for name, answer in answers.items():
        row = by_id[name]
        assert (row["prediction"], row[f"score:{answer['model']}"]) == (answer["prediction"], answer["score"])
    for model in shadows:
        assert all(row[f"score:{model}"] is not None for row in rows), f"{model} did not score every row"
