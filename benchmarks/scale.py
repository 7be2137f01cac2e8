"""Spark beside Spark ML, and the costs that the page on sizing starts from. Needs Java, the extra spark, and wrk."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from shadowserve.project import Project
from shadowserve.store import upkeep
from shadowserve.store.tables import Store
from tests.support import ROOT

from . import evaluation, serving, workloads
from .measuring import SHADOWSERVE, choose, heading, line, scratch

MASTER = "local-cluster[2,1,3072]"


def on_spark(*command, cwd=ROOT):
    """Seconds, the peak MB of the driver's Python and of its JVM, and what it printed."""
    settings = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings["PYSPARK_SUBMIT_ARGS"] = "--driver-memory 1g --executor-memory 3g pyspark-shell"
    started, peaks = time.perf_counter(), [0, 0]
    with scratch() as folder, (folder / "output").open("w+") as output:
        process = psutil.Popen(list(map(str, command)), cwd=cwd, env=settings, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error, ValueError):
                drivers = zip(peaks, (process, *process.children()[:1]), strict=True)
                peaks = [max(peak, one.memory_info().rss / 2**20) for peak, one in drivers]
            time.sleep(0.1)
        assert process.returncode == 0, command
        return time.perf_counter() - started, *peaks, json.loads((folder / "output").read_text())


def spark():
    heading("Rows", "Tool", "Seconds", "Driver's Python, MB", "Driver's JVM, MB", "Error in AUC", "Its stated bound")
    for rows in (10_000_000, 30_000_000):
        with scratch() as folder:
            evaluation.write_tables(folder, rows)
            *spent, report = on_spark(
                *SHADOWSERVE,
                "evaluate",
                *evaluation.TABLE,
                "--json",
                "--engine=spark",
                f"--master={MASTER}",
                cwd=folder,
            )
            model, figures = report["models"]["new"], [f"{one:,.0f}" for one in spent]
            if rows > 10_000_000:
                line(f"{rows:,}", "Shadowserve", *figures, "", f"{model['binned']['roc_auc_error_bound']:.1e}")
                continue
            exact = json.loads(evaluation.evaluate(folder, *evaluation.TABLE).output)["models"]["new"]
            assert exact["confusion"] == model["confusion"]
            exact = exact["metrics"]["roc_auc"]["value"]
            error = abs(model["metrics"]["roc_auc"]["value"] - exact)
            line(f"{rows:,}", "Shadowserve", *figures, f"{error:.1e}", f"{model['binned']['roc_auc_error_bound']:.1e}")
            files = (folder / "scores.parquet", folder / "labels.parquet")
            *spent, theirs = on_spark(sys.executable, "-m", "benchmarks.peers.spark_auc", MASTER, *files)
            line("", "Spark ML", *(f"{one:,.0f}" for one in spent), f"{abs(theirs['new'] - exact):.1e}", "")


def costs():
    """Processor time and stored bytes for each request, under load, with the standard model and two challengers."""
    parts = {
        "Worker": "_bentoml_impl.worker",
        "Sealer": "run_sealer",
        "Scorer": "run_scorer",
        "Challengers": "challenger:serve",
    }
    with scratch() as folder:
        workloads.pack_standard(folder)
        # No row is sent twice, which would compress better than real ones do.
        bodies = (json.dumps({"features": row}) for row in workloads.requests(400_000))
        (folder / "row").write_text("\n".join(bodies))
        with serving.shadowserve(folder, "second:1", "third:1") as gateway:

            def read():
                serving.caught_up(gateway, 2)
                spent = {
                    name: sum(sum(one.cpu_times()[:2]) for one in gateway.processes(part))
                    for name, part in parts.items()
                }
                return gateway.metric("rows_total", serving.AUTHORIZED), spent

            serving.rate(gateway.url + serving.NATIVE, folder / "row", seconds=1)
            before, earlier = read()
            serving.rate(gateway.url + serving.NATIVE, folder / "row", seconds=10)
            rows, later = read()
        heading("Process", "µs of a core for each request")
        for name in parts:
            line(name, f"{(later[name] - earlier[name]) / (rows - before) * 1e6:.1f}")
        heading("Table", "Bytes for each request")
        line("The request's body", f"{(folder / 'row').stat().st_size / 400_000:.0f}")
        for table in Store(Project(folder).data).tables[:2]:
            upkeep.compact(table, 1)
            line(table.name, f"{sum(table.files().values()) / rows:.0f}")


if __name__ == "__main__":
    choose([spark, costs])
