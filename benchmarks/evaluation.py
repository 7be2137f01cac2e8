"""`evaluate`, from start to exit, beside pandas and scikit-learn: text ids, two models, 20 segments, labels apart."""

import json
import math
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from shadowserve import times
from shadowserve.store import upkeep
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store, scored_mark
from tests import lending
from tests.eval.tables import traffic
from tests.store.logs import Log
from tests.support import write_service

from .measuring import SHADOWSERVE, choose, cost, heading, line, scratch

_PART = 1_000_000
_REGIONS = pa.array([f"region {number}" for number in range(20)])
TABLE = "scores.parquet --labels labels.parquet --id id --label y --positive 1 --score old --score new".split()


def ids(numbers):
    scrambled = pa.array(numbers * 2_654_435_761 % 10**13).cast(pa.string())
    return pc.binary_join_element_wise("req-", pc.utf8_lpad(scrambled, 13, "0"), "")


def write_tables(folder, rows):
    labels = np.empty(rows, np.int8)
    schema = pa.schema({"id": pa.string(), "old": pa.float64(), "new": pa.float64(), "region": pa.string()})
    with pyarrow.parquet.ParquetWriter(folder / "scores.parquet", schema) as writer:
        for start in range(0, rows, _PART):
            numbers = np.arange(start, min(start + _PART, rows))
            part = traffic(len(numbers), seed=start)
            labels[numbers] = part.pop("y")
            regions = _REGIONS.take(np.random.default_rng(start).integers(0, 20, len(numbers)))
            writer.write_table(pa.table({"id": ids(numbers), **part, "region": regions}))
    order = np.random.default_rng(0).permutation(rows)
    with pyarrow.parquet.ParquetWriter(folder / "labels.parquet", pa.schema({"id": "string", "y": "int8"})) as writer:
        for numbers in np.array_split(order, math.ceil(rows / _PART)):
            writer.write_table(pa.table({"id": ids(numbers), "y": labels[numbers]}))


def write_log(folder):
    """The tables' rows, through the journal and the sealer, with `new` as a challenger's stored scores."""
    lending.build(folder)
    write_service(folder, "loans", 'champion: {model: "plain:1"}\nchallengers: [{model: "piped:1", threshold: 0.5}]')
    write_service(folder, "loans", "segments: [region]", "eval")
    with Log(folder, "loans") as log:
        store = Store(log.project.data)
        for batch in pyarrow.parquet.ParquetFile(folder / "scores.parquet").iter_batches(200_000):
            names, scores, regions = batch.select(["id", "old", "region"]).to_pydict().values()
            texts = [b'{"income":50000,"age":30,"dti":0.4,"region":"%s"}' % region.encode() for region in regions]
            first, now = store.sealed(), times.now()
            log.append(names, texts, scores, received=now, segments=[{"region": region} for region in regions])
            log.journal.tend()
            seal(store)
            same = {
                "source": store.source,
                "endpoint": "loans",
                "received": now,
                "probability": 1.0,
                "model": "piped:1",
            }
            columns = {
                field.name: pa.repeat(pa.scalar(same.get(field.name), field.type), len(batch))
                for field in store.scores.schema
            }
            columns |= {"sequence": pa.arange(first, first + len(batch)), "score": batch["new"]}
            store.scores.append(pa.table(columns), {scored_mark(store.source, "piped:1"): first + len(batch)})
    for table in store.tables:
        upkeep.compact(table, 1)
    return cost(*SHADOWSERVE, "labels", "loans", "labels.parquet", "--label=y", cwd=folder)


def evaluate(folder, *arguments, rounds=1):
    runs = [cost(*SHADOWSERVE, "evaluate", *arguments, "--by=region", "--json", cwd=folder) for _ in range(rounds)]
    return min(runs, key=lambda run: run.seconds)


def show(title, spent):
    line(title, f"{spent.seconds:.2f}", f"{spent.megabytes:,.0f}")


def check(ours, theirs, models):
    ours, theirs = json.loads(ours.output), json.loads(theirs.output)
    for findings in (ours, *ours["segments"]):
        for name, expected in zip(models, theirs[findings.get("value", "all")].values(), strict=True):
            for metric, value in expected.items():
                assert math.isclose(findings["models"][name]["metrics"][metric]["value"], value, abs_tol=1e-9), metric


def ten_million():
    heading("10 million rows", "Seconds", "Peak MB")
    with scratch() as folder:
        write_tables(folder, 10_000_000)
        files = (folder / "scores.parquet", folder / "labels.parquet")
        show("pandas and scikit-learn", peer := cost(sys.executable, "-m", "benchmarks.peers.pandas_report", *files))
        show("Shadowserve, tables", tables := evaluate(folder, *TABLE, rounds=2))
        check(tables, peer, ("old", "new"))
        show("Shadowserve, importing the labels", write_log(folder))
        show("Shadowserve, an endpoint's log", log := evaluate(folder, "loans", rounds=2))
        check(log, peer, ("plain:1", "piped:1"))
    print(
        f"{peer.seconds / tables.seconds:.1f} times as fast, in {tables.megabytes / peer.megabytes:.0%} of the memory."
    )
    print(f"The log takes {log.seconds / tables.seconds:.2f} times as long as the tables.")


def hundred_million():
    heading("100 million rows", "Seconds", "Peak MB")
    with scratch() as folder:
        write_tables(folder, 100_000_000)
        show("Shadowserve, tables", spent := evaluate(folder, *TABLE))
        assert json.loads(spent.output)["rows"]["evaluated"] == 100_000_000


def ten_thousand():
    heading("10,000 rows", "Seconds", "Peak MB")
    with scratch() as folder:
        write_tables(folder, 10_000)
        joined = pyarrow.parquet.read_table(folder / "scores.parquet").join(
            pyarrow.parquet.read_table(folder / "labels.parquet"), "id"
        )
        pyarrow.csv.write_csv(joined, folder / "scores.csv")
        show("Two Parquet files", evaluate(folder, *TABLE, rounds=5))
        show("One CSV file", evaluate(folder, "scores.csv", "--label=y", "--score=old", "--score=new", rounds=5))


if __name__ == "__main__":
    choose([ten_thousand, ten_million, hundred_million])
