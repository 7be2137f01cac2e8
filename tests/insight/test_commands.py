import numpy as np
import pandas as pd
import pytest
from xgboost import XGBClassifier

import shadowserve

from .. import networks
from ..lending import applicants, as_requests
from ..store.logs import Log
from ..support import Gateway, exported, run, run_json, write_service

SERVICE = 'champion: {model: "plain:1"}\nchallengers: [{model: "piped:1", threshold: 0.5}]\n'
COUNT = 12_000


@pytest.fixture
def truth(project):
    """Labels by id, for a log in which the champion cannot see the region, which matters in the south."""
    write_service(project, "loans", SERVICE)
    rows, labels = applicants(COUNT, seed=5)
    ids = [f"={at}" for at in range(COUNT)]
    with Log(project, "loans") as log:
        log.write(ids, as_requests(rows.assign(label="sent", channel=np.resize(["<b>web</b>", "shop"], COUNT))))
    return pd.Series(labels, ids)


def label(project, truth, ids):
    truth[list(ids)].to_csv(project / "labels.csv", index_label="id", header=["label"])
    return run_json("labels", "loans", "labels.csv", cwd=project)


def draw(project, name, *options):
    run("sample", "loans", f"--output={name}", "--seed=1", *options, cwd=project)
    return pd.read_csv(project / name, keep_default_na=False).assign(key=lambda sheet: sheet["id"].str[1:])


def gain(project):
    return shadowserve.evaluate("loans", project=project)["comparisons"]["piped:1"]["accuracy"]


def test_sampled_labels_are_weighted_unasked_through_more_sheets_and_later_outcomes(project, truth):
    log = pd.DataFrame(exported(project, "loans")).set_index("id")
    right = {name: (log[f"score:{name}:1"] >= 0.5) == truth for name in ("plain", "piped")}
    difference = right["piped"] * 1.0 - right["plain"]

    sheet = draw(project, "first.csv", "--budget=400")
    assert (len(sheet), set(sheet["label"]), set(sheet["feature:label"])) == (400, {""}, {"sent"})
    assert (
        "may have labels in it" in run("sample", "loans", "--budget=9", "-o", "first.csv", cwd=project, status=2).stderr
    )
    sheet.assign(label=truth[sheet["key"]].to_numpy())[["id", "label"]].to_csv(project / "first.csv")
    assert run_json("labels", "loans", "first.csv", cwd=project)["joined"] == 400
    weighted = np.average(difference[sheet["key"]], weights=1 / sheet["selection_probability"])
    assert (first := gain(project))["value"] == pytest.approx(weighted)
    assert first["low"] < difference.mean() < first["high"] < difference[sheet["key"]].mean()

    draw(project, "abandoned.csv", "--budget=300", "--model=plain:1", "--seed=2")
    assert gain(project) == pytest.approx(first)
    again = run_json("sample", "loans", "--budget=300", "--model=plain:1", "--seed=2", "-o", "again.csv", cwd=project)
    assert again["repeated"] == 300
    second = draw(project, "second.csv", "--budget=1200", "--seed=3")
    assert not set(second["key"]) & set(sheet["key"])
    label(project, truth, second["key"][:600])
    assert (both := gain(project))["low"] < difference.mean() < both["high"]
    assert both["standard_error"] < 0.8 * first["standard_error"]
    training = pd.DataFrame(exported(project, "loans", "--training"))
    assert np.average(difference[training["id"]], weights=training["weight"]) == pytest.approx(both["value"])

    label(project, truth, truth.index)
    assert gain(project)["value"] == pytest.approx(difference.mean())


@pytest.mark.parametrize("strategy", ["uncertain", "diverse"])
def test_rows_picked_for_retraining_never_sway_a_verdict(project, truth, strategy):
    label(project, truth, truth.index[:2000])
    before, picked = gain(project), draw(project, "picked.csv", "--budget=200", f"--strategy={strategy}")["key"]
    label(project, truth, picked)
    assert gain(project) == before
    assert run_json("export", "loans", "training.parquet", "--training", cwd=project)["rows"]["logged"] == 2200
    if strategy == "diverse":
        measure = run_json("diversity", "loans", "--ids=picked.csv", cwd=project)["measures"]["geometric"]
        assert measure["value"] > measure["random_high"]
    else:
        assert all(
            abs(row["score:plain:1"] - 0.5) < 0.02 for row in exported(project, "loans") if row["id"] in set(picked)
        )
    label(project, truth, truth.index)
    assert run_json("evaluate", "loans", cwd=project)["rows"]["evaluated"] == COUNT


def test_votes_resolve_by_majority_in_every_layout(project, truth):
    votes = pd.DataFrame({"id": truth.index[:4], "ann": list("1101"), "bo": list("1100"), "cy": ["1", "0", "0", ""]})
    votes.to_csv(project / "wide.csv")
    votes.melt("id", var_name="Annotator", value_name="label").to_csv(project / "long.csv")
    for name in ("ann", "bo", "cy"):
        votes.rename(columns={name: "label"}).to_csv(project / f"{name}.csv")
    for given in (
        ["wide.csv", "--label=ann", "--label=bo", "--label=cy"],
        ["long.csv"],
        ["ann.csv", "bo.csv", "cy.csv"],
    ):
        found = run_json("labels", "loans", *given, "--dry-run", cwd=project)
        assert (found["joined"], found["conflicting"], found["blank"]) == (3, 1, 1)
        # Of 11 votes, 6 are for "1". Rows agree within themselves 3 + 1 + 3 + 0 times.
        assert found["votes"] == pytest.approx(
            {"voters": 3, "rows": 4, "unanimous": 2, "agreement": 7 / 11, "alpha": 1 / 3}
        )
    assert "63.6% of the time" in run("labels", "loans", "long.csv", cwd=project).stdout
    assert [row["label"] for row in exported(project, "loans")[:4]] == ["1", "1", "0", None]


def test_failures_and_estimates_are_found_and_reach_the_page_without_rows_unless_asked(project, truth):
    log = pd.DataFrame(exported(project, "loans")).set_index("id")
    planted = (log["age"] > 68) & (log["channel"] == "<b>web</b>")
    truth[planted] = 1 * (log["score:plain:1"][planted] < 0.5)
    label(project, truth, truth.index[:9000])
    found = run_json("failures", "loans", cwd=project)
    worst = max((one for one in found["slices"] if one["model"] == "plain:1"), key=lambda one: one["inside"])
    assert "age > 68" in worst["rule"] and "channel is" in worst["rule"] and worst["inside"] > 0.95
    mended = [one for one in found["clusters"] if one["changes"]["piped:1"] == "mends"]
    assert any("region is south" in one["traits"] for one in mended)

    accuracy = ((log["score:plain:1"] >= 0.5) == truth)[9000:].mean()
    guesses = [
        one
        for one in run_json("estimate", "loans", cwd=project)["estimates"]
        if (one["model"], one["metric"]) == ("plain:1", "accuracy")
    ]
    assert {one["method"]: one["estimate"] for one in guesses} == pytest.approx(
        {"CBPE": accuracy, "AutoEval": accuracy}, abs=0.03
    )
    assert all(0 < one["held_out_error"] < 0.05 for one in guesses)

    write_service(project, "loans", 'errors: {human: 5%, training: {"plain:1": 0.25}}', "eval")
    assert run_json("advise", "loans", cwd=project)["larger"] == "avoidable bias"
    for options in ([], ["--examples"]):
        run("evaluate", "loans", "--html=page.html", *options, cwd=project)
        page = (project / "page.html").read_text()
        assert all(title in page for title in ("Fault clusters", "Estimated without", "Diversity of", "work on next"))
        assert ("income=" in page, "<b>web" in page) == (bool(options), False)


CHECKS = """
checks:
  - {name: known, case: {income: 1000, age: 30, dti: 0.99, region: south}, expect: 1, min: 0.6}
  - {name: region, swap: {Region: [north, south]}}
  - {name: richer, multiply: {income: 3}, score: falls, max_failure_rate: 0.1}
  - {name: poorer, multiply: {income: 0.3}, score: falls, max_failure_rate: 0.1}
  - {name: never, swap: {channel: [fax, post]}}
gate: {guardrails: [{check: region}]}
"""


def test_checks_need_no_labels_show_counterexamples_and_guard_the_gate(project, truth):
    write_service(project, "loans", CHECKS, "eval")
    found = {(one["check"], one["model"]): one for one in run_json("check", "loans", cwd=project, status=1)["checks"]}
    for model, region in (("plain:1", "passes"), ("piped:1", "fails")):
        outcomes = [found[name, model]["outcome"] for name in ("known", "region", "richer", "poorer", "never")]
        assert outcomes == ["passes", region, "passes", "fails", "open"]
    example = found["region", "piped:1"]["counterexamples"][0]
    scores = (
        shadowserve.load(project / "models/piped/1")
        .predict([example["features"], example["features"] | example["changes"]])
        .scores
    )
    assert (scores[0] >= 0.5) != (scores[1] >= 0.5) and f"{scores[1]:.6g}" in example["after"]

    label(project, truth, truth.index)
    assert 'check "region"' in run("promote", "loans", "piped:1", cwd=project, status=2).stderr
    assert run_json("evaluate", "loans", cwd=project)["comparisons"]["piped:1"]["verdict"] == "reject"
    write_service(project, "loans", CHECKS.replace("check: region", "check: known"), "eval")
    run("evaluate", "loans", "--check", cwd=project)
    write_service(project, "loans", CHECKS.replace("Region", "regoin"), "eval")
    assert 'changes "regoin"' in run("check", "loans", cwd=project, status=2).stderr


def test_pictures_and_texts_work_through_embeddings_and_typos(tmp_path):
    networks.pack_pictures(tmp_path)
    file = networks.text_files(tmp_path / "text")
    networks.packed(tmp_path, "texts", file, preprocess=file.parent, positive=1)
    middle = np.median(list(map(networks.text_score, networks.some_texts(200)))) + 1e-4
    write_service(tmp_path, "texts", f'champion: {{model: "texts:1", threshold: {middle}}}')
    write_service(tmp_path, "pictures", 'champion: {model: "pictures:1"}')
    write_service(
        tmp_path, "texts", "checks: [{name: a, typo: text}, {name: b, replace: {text: {other: Else}}}]", "eval"
    )
    with Gateway(tmp_path) as gateway:
        rows = [{"id": at, "features": {"image": networks.sent(networks.picture(at))}} for at in range(300)]
        answers = gateway.batch("pictures", rows)
        gateway.label("pictures", {one["id"]: one["prediction"] for one in answers[:240]})
        gateway.batch("texts", [{"features": {"text": text}} for text in networks.some_texts(200)])
    assert [one["outcome"] for one in run_json("check", "texts", cwd=tmp_path, status=1)["checks"]] == [
        "fails",
        "passes",
    ]
    guesses = {one["method"]: one["estimate"] for one in run_json("estimate", "pictures", cwd=tmp_path)["estimates"]}
    assert guesses["CBPE"] == 1 and guesses["AutoEval"] > 0.5
    assert run_json("failures", "pictures", cwd=tmp_path)["clusters"] == []
    run("sample", "pictures", "--budget=5", "--strategy=diverse", cwd=tmp_path)
    for row in pd.read_csv(tmp_path / "sheet.csv").itertuples():
        assert (tmp_path / row.image).read_bytes() == networks.saved(networks.picture(row.id))


def test_a_challenger_that_spells_an_input_otherwise_is_checked_on_the_logged_values(project, truth):
    rows, labels = applicants(500, seed=1)
    rows = rows[["income", "age"]].rename(columns=str.upper)
    fitted = XGBClassifier(n_estimators=5, monotone_constraints={"INCOME": -1}).fit(rows, labels)
    shadowserve.pack(fitted, name="loud", positive=1, sample=rows, project=project, announce=str)
    write_service(project, "loans", SERVICE.replace("piped", "loud"))
    write_service(project, "loans", "checks: [{name: richer, multiply: {income: 9}, score: rises}]", "eval")
    found = run_json("check", "loans", cwd=project, status=1)["checks"]
    assert [one["outcome"] for one in found if one["model"] == "loud:1"] == ["fails"]
