import http.server
import itertools
import json
import subprocess
import sys
import threading

import numpy as np
import pytest

from shadowserve import times
from shadowserve.monitoring.passes import run_pass
from shadowserve.project import Project
from shadowserve.services.shadow.catching_up import catch_up

from .. import lending
from ..store.logs import Log
from ..support import Gateway, eventually, run, run_json, write_service
from .replays import replay

HOUR = times.DAY // 24


class Traffic:
    def __init__(self, project, rules="", service='champion: {model: "piped:1"}', name="loans"):
        write_service(project, name, service)
        write_service(project, name, rules, "eval")
        self.project, self.name, self._seeds = project, name, itertools.count(10)

    def send(self, count=2000, change=lambda rows: rows, relabel=None, received=None):
        rows, labels = lending.applicants(count, seed := next(self._seeds))
        ids = [f"{seed}-{number}" for number in range(count)]
        with Log(self.project, self.name) as log:
            log.write(ids, lending.as_requests(change(rows)), received=received)
            if relabel is not None:
                log.label(ids, list(map(str, relabel(rows, labels))))

    def changes(self, now=None):
        done = run_pass(Project(self.project), (), None, now)
        return tuple({(alert.rule, alert.subject) for alert in alerts} for alerts in (done.fired, done.resolved))


def true(_, labels):
    return labels


def test_real_drift_is_reported_and_the_same_rows_shuffled_are_quiet(tmp_path_factory):
    fired = {(alert.rule, alert.subject) for alert in replay(tmp_path_factory.mktemp("ordered"))}
    assert fired >= {("drift", "contact"), ("drift", "age"), ("unseen", "poutcome"), ("range", "age")}
    assert not replay(tmp_path_factory.mktemp("shuffled"), seed=0)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rows: rows.assign(dti=rows["dti"].where(rows.index % 10 > 0)), {("missing", "dti")}),
        (lambda rows: rows.assign(region=rows["region"].where(rows.index % 70 > 0, "east")), {("unseen", "region")}),
        (lambda rows: rows.assign(age=rows["age"].where(rows.index % 50 > 0, 999)), {("range", "age")}),
        (lambda rows: rows.assign(age=rows["age"].clip(40)), {("drift", "age")}),
        (lambda rows: rows.assign(age=rows["age"].astype(str)).rename(columns=str.upper), set()),
    ],
)
def test_a_change_in_the_inputs_fires_once_and_resolves_once(project, change, expected):
    traffic = Traffic(project)
    traffic.send(change=change)
    assert traffic.changes() == (expected, set())
    assert traffic.changes() == (set(), set())
    traffic.send()
    assert traffic.changes() == (set(), expected)


def test_a_redacted_or_ignored_input_is_not_watched(project):
    traffic = Traffic(project, "monitor: {ignore: [age]}", 'champion: {model: "piped:1"}\nredact: [dti]')
    traffic.send(change=lambda rows: rows.assign(age=99).drop(columns="dti"))
    assert traffic.changes()[0] == {("drift", "the score")}


def test_a_segment_that_decays_stays_alerted_until_it_recovers(project):
    def noisy(rows, labels):
        return np.where((rows["region"] == "NA") & (rows.index % 3 == 0), 1 - labels, labels)

    traffic = Traffic(project, "monitor: {metrics: [{by: region}, {metric: accuracy, by: region, min: 0.65}]}")
    traffic.send(4000, relabel=true)
    assert traffic.changes() == (set(), set())
    traffic.send(relabel=noisy)
    expected = {
        ("metric", "roc_auc where region is NA, against its past"),
        ("metric", "accuracy where region is NA, against its floor"),
    }
    assert traffic.changes() == (expected, set())
    traffic.send(60_000, relabel=noisy)
    assert traffic.changes() == (set(), set())
    traffic.send(relabel=true)
    assert traffic.changes() == (set(), expected)


def test_volume_is_judged_against_the_same_time_of_day_and_labels_against_their_pace(project):
    traffic, now = Traffic(project, "monitor: {volume_span: 6h, labels_within: 2d, skip: [metric]}"), times.now()
    for back in range(40, -1, -1):
        traffic.send(5 if back % 4 else 100, received=now - back * 6 * HOUR - 1, relabel=None if back else true)
    assert traffic.changes(now) == (set(), set())
    assert traffic.changes(now + 6 * HOUR) == (set(), set())  # a quiet time of day
    assert traffic.changes(now + 24 * HOUR) == ({("volume", "fall")}, set())
    traffic.send(1000, received=now + 72 * HOUR)
    assert traffic.changes(now + 72 * HOUR) == ({("volume", "surge"), ("labels", "arriving")}, {("volume", "fall")})


def test_failing_challengers_and_broken_endpoints_are_alerts_of_their_own(project):
    traffic = Traffic(project, service='champion: {model: "plain:1"}\nchallengers: [{model: "piped:1"}]')
    traffic.send(change=lambda rows: rows.assign(region=rows["region"].where(rows.index % 20 > 0)))
    Traffic(project, name="other").send(change=lambda rows: rows.assign(age=rows["age"].clip(40)))
    catch_up(Project(project), "loans")
    assert traffic.changes()[0] == {("challenger", "piped:1 failures"), ("drift", "age")}
    write_service(project, "other", "monitor: {metrics: 3}", "eval")
    assert traffic.changes() == ({("monitor", "check")}, set())
    (project / "services/other.yaml").unlink()
    assert traffic.changes() == (set(), {("monitor", "check"), ("drift", "age")})


def test_a_webhook_gets_each_change_once_even_if_it_was_down(project):
    received, statuses = [], [500, 302, 503, 500]

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), statuses.pop(0) if statuses else 204
            received.append((status, json.loads(body)))
            self.send_response(status)
            self.end_headers()

    traffic = Traffic(project)
    traffic.send(change=lambda rows: rows.assign(age=rows["age"].clip(40)))
    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            option = f"--webhook=http://127.0.0.1:{server.server_port}/secret"
            done = run_json("monitor", option, cwd=project, status=1)
            assert (done["unsent"], done["webhook_problem"]) == (1, "it answered 503")
            command = [sys.executable, "-m", "shadowserve", "monitor", "--every=0.2s", option]
            with subprocess.Popen(command, cwd=project) as watching:
                try:
                    eventually(lambda: len(received) == 5)
                    traffic.send()
                    eventually(lambda: len(received) == 6 and not run_pass(Project(project), (), None).unsent)
                finally:
                    watching.terminate()
            run("monitor", option, cwd=project)
        finally:
            server.shutdown()
    assert [body["status"] for status, body in received if status == 204] == ["firing", "resolved"]
    assert len({body["id"] for _, body in received}) == 2


def test_refused_rows_raise_an_alert_although_they_are_not_logged(project):
    traffic, rows = Traffic(project, "monitor: {skip: [drift]}"), [{"features": lending.ROW}] * 200
    with Gateway(project) as gateway:
        gateway.batch("loans", rows + [{"features": lending.ROW | {"age": None}}] * 100)
        assert eventually(lambda: traffic.changes()[0]) == {("refused", "rows")}
        assert traffic.changes() == (set(), set())
        gateway.batch("loans", rows)
        assert eventually(lambda: traffic.changes()[1]) == {("refused", "rows")}


@pytest.mark.parametrize(
    ("rules", "message"),
    [("{metrics: [{metric: recall, min: 60}]}", "lies from 0 to 1"), ("{ignore: [agee]}", "names agee")],
)
def test_a_mistaken_rule_is_named(project, rules, message):
    Traffic(project, f"monitor: {rules}").send(relabel=true)
    (alert,) = run_pass(Project(project), (), None).alerts
    assert alert.rule == "monitor"
    assert message in alert.message
