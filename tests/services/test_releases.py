from collections import Counter

import pytest

from ..lending import ROW, applicants, as_requests
from ..store.logs import Log
from ..support import Gateway, eventually, exported, free_port, run, run_json, write_service

COMMENTED = """\
# Owned by the credit team.
champion: {model: "logistic:1", threshold: 0.42}  # since March
challengers:
  # The next one.
  - {model: "piped:1", threshold: 0.37, sample: 0.5}  # retrained
  - {model: "plain:1"}
"""


def answer(gateway, **row):
    return gateway.predict("loans", ROW | row).json()


def test_promote_and_rollback_move_everything_together_and_survive_restarts(project):
    write_service(project, "loans", COMMENTED)
    with Gateway(project) as gateway:
        risky = {"dti": 0.99, "income": 1000}
        assert answer(gateway, **risky).items() >= {"model": "logistic:1", "prediction": "0"}.items()
        assert "0.37" in run("promote", "loans", "piped:1", "--reason=better", cwd=project).stdout
        eventually(lambda: answer(gateway)["model"] == "piped:1")
        # The new model's positive class is "1", and the endpoint's is still "0".
        assert answer(gateway, **risky).items() >= {"prediction": "0", "threshold": 0.37}.items()
        text = (project / "services/loans.yaml").read_text()
        assert all(comment in text for comment in ("# Owned by", "# since March", "# The next one", "# retrained"))
        described = gateway.client.get("/v1/endpoints/loans").json()
        assert described["challengers"][0] == {"model": "logistic:1", "threshold": 0.42, "sample": 1}
        assert "classes" in text

        judged = run_json("evaluate", "loans", cwd=project)["models"]["plain:1"]["threshold"]
        assert run_json("promote", "loans", "plain:1", cwd=project)["threshold"] == judged
    assert run_json("rollback", "loans", cwd=project).items() >= {"model": "piped:1", "threshold": 0.37}.items()
    assert run_json("rollback", "loans", cwd=project).items() >= {"model": "logistic:1", "threshold": 0.42}.items()
    assert "no earlier champion" in run("rollback", "loans", cwd=project, status=2).stderr
    events = run_json("history", "loans", cwd=project)
    assert [(one["action"], one["reason"]) for one in events] == [
        ("start", None),
        ("promote", "better"),
        ("promote", None),
        ("rollback", None),
        ("rollback", None),
    ]
    assert len({row["release"] for row in exported(project, "loans")}) == 2


def test_promote_refuses_what_is_unproved_failing_unjudged_or_rejected(project):
    write_service(
        project, "loans", 'champion: {model: "plain:1"}\nchallengers: [{model: "logistic:1", threshold: 0.5}]'
    )
    rows, labels = applicants(1500, seed=4)
    with Log(project, "loans") as log:
        log.write(list(map(str, range(1500))), as_requests(rows.drop(columns="region")))
    (project / "labels.csv").write_text(
        "id,label\n" + "".join(f"{name},{label}\n" for name, label in enumerate(labels))
    )
    run("labels", "loans", "labels.csv", cwd=project)
    before = (project / "services/loans.yaml").read_text()
    for arguments, cause in [
        (["unproved:1", "--threshold=0.5"], "unverified"),
        (
            ["piped:1", "--threshold=0.5"],
            'fails on 1,000 of the last 1,000 logged requests, most often because of "region"',
        ),
        (["piped:1", "--force"], "not been judged at any threshold"),
        (["logistic:1"], "The gate rejects logistic:1: gain in roc_auc: upper bound"),
        (["grades:1", "--force"], "multiclass"),
        (["logistic:1", "--threshold=7", "--force"], "from 0 to 1"),
    ]:
        assert cause in run("promote", "loans", *arguments, cwd=project, status=2).stderr
    assert (project / "services/loans.yaml").read_text() == before
    run("promote", "loans", "logistic:1", "--force", cwd=project)
    assert run_json("history", "loans", cwd=project)[-1]["forced"]


def test_a_bad_change_leaves_the_last_good_release_serving_across_a_restart(project):
    write_service(project, "loans", 'champion: {model: "plain:1", threshold: 0.3}')
    with Gateway(project) as gateway:
        for text, cause in [
            ("champion: {", "not valid YAML"),
            ('champion: {model: "plain:1", treshold: 0.2}', "champion.treshold: not a known setting"),
            ('champion: {model: "plain:1"}\nclasses: {positive: a, negative: b}', "This release would make it"),
            ('champion: {model: "points:1"}', "needs a threshold"),
            (
                'champion: {model: "plain:1"}\nentity: c\nsplit: [{model: "unproved:1", threshold: 0.5, share: 0.1}]',
                "unverified",
            ),
            (
                'champion: {model: "plain:1"}\nredact: [Region]\nchallengers: [{model: "piped:1"}]',
                '"region" cannot be redacted',
            ),
        ]:
            write_service(project, "loans", text)
            eventually(lambda cause=cause: cause.replace('"', '\\"') in gateway.client.get("/metrics").text)
            assert answer(gateway)["threshold"] == 0.3
    with Gateway(project) as gateway:
        assert answer(gateway)["threshold"] == 0.3
        assert "last good release" in run("status", cwd=project).stdout
        write_service(project, "other", 'champion: {model: "amounts:1"}')
        eventually(lambda: gateway.predict("other", ROW).status_code == 200)
        (project / "services/other.yaml").unlink()
        eventually(lambda: gateway.predict("other", ROW).status_code == 404)


def test_a_split_is_sticky_falls_back_and_every_model_scores_every_row(project):
    write_service(
        project,
        "loans",
        'champion: {model: "plain:1"}\nentity: customer\nsplit: [{model: "piped:1", threshold: 0.4, share: 0.3}]',
    )
    rows = [{"features": ROW | {"customer": number}} for number in range(1000)]
    with Gateway(project, "--workers=2") as gateway:
        first = [one["model"] for one in gateway.batch("loans", rows)]
    assert Counter(first)["piped:1"] == pytest.approx(300, abs=50)
    with Gateway(project) as gateway:
        again = gateway.batch("loans", rows)
        assert [one["model"] for one in again] == first
        assert answer(gateway)["model"] == "plain:1"
        assert answer(gateway, customer=str(first.index("piped:1")), region=None)["model"] == "plain:1"
        gateway.label("loans", {one["id"]: one["prediction"] for one in again})
    *logged, fallen = exported(project, "loans")
    assert all(row["score:plain:1"] and row["score:piped:1"] for row in logged)
    assert (fallen["assigned"], fallen["model"]) == ("piped:1", "plain:1")
    split = run_json("evaluate", "loans", cwd=project)["split"]
    assert split["divided_as_configured"]
    assert [(arm["entities"], arm["metrics"]["accuracy"]["value"]) for arm in split["arms"]] == [
        (first.count(name), 1) for name in ("plain:1", "piped:1")
    ]


def test_serve_refuses_clearly_when_it_cannot_start(project, gateway):
    assert "no endpoint" in run("serve", f"--port={free_port()}", cwd=project, status=2).stderr
    write_service(project, "loans", 'champion: {model: "absent:1"}')
    assert 'no model "absent:1"' in run("serve", f"--port={free_port()}", cwd=project, status=2).stderr
    assert "Cannot listen" in run("serve", f"--port={gateway.port}", cwd=project, status=2).stderr
