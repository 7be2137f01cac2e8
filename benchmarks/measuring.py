"""Clocks, memory gauges and the table that each benchmark prints."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT

os.environ.update(DO_NOT_TRACK="1", BENTOML_DO_NOT_TRACK="true", ORT_DISABLE_TELEMETRY="1")
SHADOWSERVE = (sys.executable, "-m", "shadowserve")


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="shadowserve-benchmark-") as folder:
        yield Path(folder)


def line(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*titles):
    print()
    line(*titles)
    line(*["---"] * len(titles))


def race(calls, rounds=5, seconds=0.1):
    """The best seconds per call of each contestant. They take turns, so that a noisy spell hits them all."""
    best = dict.fromkeys(calls, float("inf"))
    for turn in range(rounds):
        for name, call in calls.items():
            if turn and best[name] > 3:
                continue
            count, started = 0, time.perf_counter()
            while not count or time.perf_counter() - started < seconds:
                for _ in range(repeats := 1 + count // 4):
                    call()
                count += repeats
            best[name] = min(best[name], (time.perf_counter() - started) / count)
    return best


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    output: str


# A child's peak starts from its parent's, so the command is started by a small process of its own.
_GAUGE = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps([done.returncode, time.perf_counter() - started, peak, done.stdout]))
"""


def cost(*command, cwd=ROOT, statuses=(0,)):
    """A command's time from start to exit, and its peak resident memory (on Linux)."""
    gauged = [sys.executable, "-c", _GAUGE, *map(str, command)]
    status, *spent = json.loads(subprocess.run(gauged, cwd=cwd, check=True, stdout=subprocess.PIPE).stdout)
    assert status in statuses, command
    return Cost(*spent)


def choose(parts):
    """Run the parts that the command line names, or all of them."""
    known = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"There is no part {unknown.pop()}. The parts are: {', '.join(known)}.")
    for name in sys.argv[1:] or known:
        known[name]()
