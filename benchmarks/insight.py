"""The guarantees and cost of sampling, estimates, slices and diversity. `sampling` needs SHADOWSERVE_REFERENCE."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

import shadowserve
from shadowserve.scaffold import EXAMPLE_DATA
from tests.insight import simulations
from tests.lending import as_requests
from tests.store.logs import Log
from tests.support import ROOT, run_json, write_service

from . import monitoring
from .measuring import SHADOWSERVE, choose, cost, heading, line, scratch


def sampling(runs=2000):
    flights = pd.read_parquet(Path(os.environ["SHADOWSERVE_REFERENCE"], "data", "nycflights13.parquet"))
    flights = flights.dropna(subset="arr_delay").sample(frac=1, random_state=0)
    late = (flights["arr_delay"] > 15).to_numpy()

    def scores(*names):
        fitted = XGBClassifier(n_estimators=60, max_depth=4, learning_rate=0.2).fit(
            flights[list(names)][:50_000], late[:50_000]
        )
        return fitted.predict_proba(flights[list(names)][50_000:])[:, 1].astype(float)

    new = scores("dep_delay", "month", "day", "sched_dep_time", "distance")
    heading("The champion reads", "Disagreement", "Coverage", "Times fewer labels", "0.7 over the disagreement")
    for names in (["dep_delay"], ["month", "sched_dep_time", "distance"]):
        rate, coverage, saving = simulations.sampled_comparison(runs, late[50_000:], scores(*names), new)
        line(", ".join(names), f"{rate:.1%}", f"{coverage:.1%}", f"{saving:.1f}", f"{0.7 / rate:.1f}")


def slices():
    print(f"A planted segment is found: {simulations.slices_found(200, 0.2):.1%} of 200 runs")
    print(f"Any rule on shuffled errors: {simulations.slices_found(500, 0):.1%} of 500 runs")
    print(f"Any cluster on shuffled errors: {simulations.false_clusters(500):.1%} of 500 runs")


def digits():
    heading("Classes in 100 digits", *range(1, 11))
    for name, means in simulations.diversity_by_classes(60).items():
        line(name, *(f"{one:.4g}" for one in means))
    faults, links = simulations.diversity_against_faults(500)
    heading(f"Against the {faults} faults found, in 500 sets", "Spearman", "p")
    for name, link in links.items():
        line(name, f"{link.statistic:.2f}", f"{link.pvalue:.2g}")


def bank():
    """Trained and calibrated on the calls before 2010, and estimated on the rest; then the same on shuffled calls."""
    calls = pd.read_parquet(ROOT / EXAMPLE_DATA)
    last = int((calls["date"].astype(str) >= "2010").sum())
    heading("Bank Marketing", "True accuracy", "CBPE", "Held-out error", "AutoEval", "Held-out error")
    for title, ordered in (("Its last year", calls), ("As many calls, shuffled", calls.sample(frac=1, random_state=0))):
        rows, labels = (
            pd.get_dummies(ordered.drop(columns=["y", "date", "duration"]), dtype=float),
            (ordered["y"] == "yes").to_numpy() * 1,
        )
        train, known, later = slice(0, -last, 2), slice(1, -last, 2), slice(-last, None)
        with scratch() as folder:
            fitted = XGBClassifier(n_estimators=100, max_depth=4, learning_rate=0.1).fit(rows[train], labels[train])
            shadowserve.pack(
                fitted,
                name="m",
                sample=rows[:500],
                positive=1,
                project=folder,
                trained_until="2020-01-01",
                announce=str,
            )
            write_service(folder, "calls", 'champion: {model: "m:1"}')
            with Log(folder, "calls") as log:
                log.write(ids := [f"k{at}" for at in range(len(rows[known]))], as_requests(rows[known]))
                log.write([f"l{at}" for at in range(last)], as_requests(rows[later]))
                log.label(ids, list(map(str, labels[known])))
            found = [
                one for one in run_json("estimate", "calls", cwd=folder)["estimates"] if one["metric"] == "accuracy"
            ]
        true = np.mean(fitted.predict(rows[later]) == labels[later])
        line(title, f"{true:.3f}", *(f"{one[part]:.3f}" for one in found for part in ("estimate", "held_out_error")))


def million():
    """The standard model and a challenger, with half of the rows labelled."""
    heading("A million rows", "Seconds", "Peak MB")
    with scratch() as folder:
        monitoring.write_logs(folder, 1, 1_000_000, labelled=0.5)
        name, checks = "customer-000", "[{name: a, add: {f0: 1}, score: rises}, {name: b, set: {f5: 0}}]"
        write_service(folder, name, f"checks: {checks}", "eval")
        commands = [
            ["sample", "--budget=1000", f"--strategy={one}", f"--output={one}.csv"]
            for one in ("compare", "uncertain", "diverse")
        ]
        commands += [["estimate"], ["failures"], ["diversity"], ["check"], ["advise", "--human=1%", "--training=9%"]]
        for command, *options in (*commands, ["evaluate"], ["evaluate", "--html=page.html"]):
            spent = cost(*SHADOWSERVE, command, name, *options, cwd=folder, statuses=(0, 1))
            line(" ".join([command, *options[:2]]), f"{spent.seconds:.1f}", f"{spent.megabytes:,.0f}")


if __name__ == "__main__":
    choose([sampling, slices, digits, bank, million])
