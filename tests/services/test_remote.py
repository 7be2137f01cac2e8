"""Challengers that are served elsewhere: on a real MLServer, and on a server that misbehaves."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xgboost

from ..lending import INPUTS, ROW, applicants, as_requests
from ..peers import mlserver
from ..store.logs import Log
from ..support import Gateway, exported, free_port, need_program, run, run_json, write_service


def declare(project, **remote):
    service = {
        "champion": {"model": "logistic:1"},
        "challengers": [{"model": "far:1", "batch_rows": 10, "remote": remote}],
    }
    write_service(project, "loans", json.dumps(service))


def test_a_model_on_mlserver_is_shadowed_and_judged(project):
    if not os.environ.get("CI"):
        pytest.skip("installs MLServer, so it runs only where CI is set")
    need_program("uvx")
    rows, labels = applicants(300, seed=4)
    model = xgboost.XGBClassifier(n_estimators=10).fit(rows[INPUTS].to_numpy(), labels)
    with mlserver(project / "mlserver", model) as url:
        declare(
            project,
            url=f"{url}/v2/models/loans",
            fields=INPUTS,
            optional=["dti"],
            tensor="x",
            output="predict_proba",
            rate=100,
        )
        with Gateway(project) as gateway:
            gateway.batch("loans", [{"id": at, "features": row} for at, row in enumerate(as_requests(rows))])
            gateway.label("loans", dict(enumerate((1 - labels).tolist())))
            scores = [row["score:far:1"] for row in exported(project, "loans")]
    np.testing.assert_allclose(scores, model.predict_proba(rows[INPUTS].to_numpy())[:, 1], atol=1e-6)
    comparison = run_json("evaluate", "loans", cwd=project)["comparisons"]["far:1"]
    assert (comparison["rows"], comparison["rows_before_training"]) == (300, 0)
    assert "served elsewhere" in run("promote", "loans", "far:1", cwd=project, status=2).stderr


class Moody(BaseHTTPRequestHandler):
    """Gives the age in hundredths. It fails on the age 13, and is slow on 66."""

    def do_GET(self):
        self.reply(200, {})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((time.monotonic(), self.headers["Authorization"], request))
        ages = request["inputs"][0]["data"]
        time.sleep(1.5 * (66 in ages))
        output = {"name": "p", "datatype": "FP64", "shape": [len(ages)], "data": [age / 100 for age in ages]}
        self.reply(500 if 13 in ages else 200, {"outputs": [output]})

    def reply(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


def test_it_gets_only_its_fields_within_its_rate_and_deadline_and_no_row_is_lost_while_it_is_down(project):
    port, ages, key = free_port(), [*range(20, 50), 13, 66, 51], {"FAR_KEY": "sesame"}
    remote = {
        "url": f"http://127.0.0.1:{port}/v2/models/m",
        "fields": {"age": "number", "region": "text"},
        "output": "p",
    }
    declare(project, **remote, deadline="1s", rate=10, key_variable="FAR_KEY")
    with Log(project, "loans") as log:
        log.write(list(map(str, ages)), [ROW | {"age": age} for age in ages])
    assert {(row.get("score:far:1"), row.get("error:far:1")) for row in exported(project, "loans", env=key)} == {
        (None, None)
    }
    assert "cannot be reached" in run("status", cwd=project).stdout

    with ThreadingHTTPServer(("127.0.0.1", port), Moody) as server:
        server.seen, server.handle_error = [], lambda *_: None
        threading.Thread(target=server.serve_forever).start()
        try:
            rows = {int(row["id"]): row for row in exported(project, "loans", env=key)}
        finally:
            server.shutdown()
    assert "refused" in rows.pop(13)["error:far:1"] and "deadline" in rows.pop(66)["error:far:1"]
    assert all(row["score:far:1"] == age / 100 for age, row in rows.items())
    moments, keys, sent = zip(*server.seen, strict=True)
    assert set(keys) == {"Bearer sesame"} and moments[-1] - moments[0] > 0.09 * (len(moments) - 1)
    assert {tuple(one["name"] for one in request["inputs"]) for request in sent} == {("age", "region")}
    assert max(request["inputs"][0]["shape"][0] for request in sent) <= 10 and "50000" not in str(sent)
