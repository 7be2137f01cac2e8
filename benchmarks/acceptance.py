"""The evaluator's guarantees, in seeded simulations. `thresholds` needs the flight data in SHADOWSERVE_REFERENCE."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

from shadowserve import times
from tests import lending
from tests.eval import kinds, simulations
from tests.store.logs import Log
from tests.support import run, run_json, write_service

from .measuring import choose, heading, line, scratch


def comparisons(runs=2000):
    heading("Coverage of a difference", "AUC", "Accuracy", "F1", "Average precision", "Log loss")
    for design in ("independent", "entities", "weights", "entities ignored"):
        for models, noise in (("equal", 1), ("unequal", 0.7)):
            line(f"{design}, {models}", *(f"{one:.1%}" for one in simulations.coverage(runs, design, noise).values()))
    print(f"Any false alarm among 40 equal segments: {simulations.false_segment_alarms(runs // 2):.1%}")
    print(f"Approved-only bounds hold the truth: {simulations.approved_only_bounds_hold(runs):.1%}")


def other_tasks(runs=1000):
    heading("Coverage", "Share of runs")
    for metric in ("bleu", "map"):
        line(f"A difference in {metric}, on 300 units", f"{kinds.coverage(metric, runs):.1%}")
    for lenience in (0.3, 0.01):
        line(f"A judge that passes {lenience:.0%} of bad outputs", f"{kinds.judged_coverage(runs, lenience):.1%}")


def daily_looks():
    heading("30 daily looks", "Runs", "Promoted")
    for title, runs, settings in (
        ("Accuracy, a gain of 0.5 points", 1000, {"metric": "accuracy", "gain": 0.005}),
        ("Accuracy, equal models", 400, {"metric": "accuracy"}),
        ("AUC, equal models", 400, {"metric": "roc_auc"}),
        ("AUC, equal models, 2,000 recurring entities", 400, {"metric": "roc_auc", "entities": 2000}),
    ):
        line(title, runs, f"{simulations.daily_promotions(runs, **settings):.1%}")


def thresholds(runs=1000):
    """A model of late arrivals is fitted on some flights, and the others are the population."""
    flights = pd.read_parquet(Path(os.environ["SHADOWSERVE_REFERENCE"], "data", "nycflights13.parquet"))
    flights = flights.dropna(subset="arr_delay").sample(frac=1, random_state=0)
    inputs, late = flights[["dep_delay", "month", "sched_dep_time", "distance"]], (flights["arr_delay"] > 15).to_numpy()
    fitted = XGBClassifier(n_estimators=60, max_depth=4, learning_rate=0.2).fit(inputs[:50_000], late[:50_000])
    scores = fitted.predict_proba(inputs[50_000:])[:, 1].astype(float)
    heading("10,000 labelled flights", "Certified: misses", "Recall", "Naive: misses", "Recall")
    for repeats in (1, 5):
        for objective in (("precision", 0.9), ("recall", 0.8), ("fpr", 0.01), ("rate", 0.1)):
            found = simulations.threshold_misses(runs, late[50_000:], scores, objective, repeats=repeats)
            title = "{} {}".format(*objective) + (f", each sent {repeats} times" if repeats > 1 else "")
            line(title, *(f"{one:{style}}" for one, style in zip(found, (".1%", ".3f") * 2, strict=True)))


def late_labels(count=200_000):
    """Over 60 days, a positive label comes within days and a negative one after 30. Through a real log."""
    day, random = times.DAY, np.random.default_rng(0)
    rows, labels = lending.applicants(count, seed=11)
    ages = random.uniform(0, 60, count)
    arrived = ages > np.where(labels == 1, random.exponential(4, count).clip(max=30), 30)

    def precision(kept, rules):
        pd.DataFrame({"label": labels})[kept].to_csv(project / "labels.csv", index_label="id")
        run("labels", "loans", "labels.csv", cwd=project)
        write_service(project, "loans", rules, "eval")
        return run_json("evaluate", "loans", cwd=project)["models"]["plain:1"]["metrics"]["precision"]["value"]

    with scratch() as project:
        lending.build(project)
        write_service(project, "loans", 'champion: {model: "plain:1"}')
        with Log(project, "loans") as log:
            moments = (times.now() - ages * day).astype(int).tolist()
            log.write(list(map(str, range(count))), lending.as_requests(rows), moments)
        naive, mature = precision(arrived, ""), precision(arrived, "labels: {maturity: 30d}")
        print(
            f"Precision: {precision(ages > 0, ''):.3f} in truth, {naive:.3f} on labelled rows, {mature:.3f} on mature."
        )


if __name__ == "__main__":
    choose([comparisons, other_tasks, daily_looks, thresholds, late_labels])
