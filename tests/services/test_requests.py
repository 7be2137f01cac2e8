"""Requests of the kinds that break other servers. The model takes income, age and an optional dti."""

import csv
import gzip
import http.client
import json
import socket
import time

import pytest

import shadowserve

from ..lending import ROW, applicants, as_requests
from ..support import eventually, exported, run, run_json

ROUTE = "/v1/endpoints/loans/predict"


def send(gateway, features, head=""):
    return gateway.client.post(ROUTE, content=f'{{{head}"features": {{{features}}}}}')


def score(gateway, features):
    reply = send(gateway, features)
    assert reply.status_code == 200, reply.text
    return reply.json()["score"]


def test_an_answer_has_the_contracts_shape_and_the_bundles_score(gateway):
    expected = shadowserve.load(gateway.project / "models/plain/1").predict(ROW).scores[0]
    answer = gateway.predict("loans", ROW, id="a-17").json()
    prediction = "default" if expected >= 0.42 else "repaid"
    assert answer == {"id": "a-17", "prediction": prediction, "score": expected, "threshold": 0.42, "model": "plain:1"}


@pytest.mark.parametrize(
    "age", ['"Age": 30', '"age": "30"', '"age": 30.0', '"age": 3e1', '"more": {"a": [1e999]}, "age": 30']
)
def test_other_spellings_give_the_same_score(gateway, age):
    assert score(gateway, f'"dti": 0.4, {age}, "income": 50000') == score(
        gateway, '"income": 50000, "age": 30, "dti": 0.4'
    )


@pytest.mark.parametrize(
    ("age", "problem"),
    [
        ('"age": "abc"', "expected a number"),
        ('"age": "3_0"', "expected a number"),
        ('"age": true', "expected a number"),
        ('"age": Infinity', "finite"),
        ('"age": -1e999', "finite"),
        ('"age": "Infinity"', "expected a number"),
        ('"age": 1' + "0" * 400, "finite"),
        ('"age": [30]', "a list"),
        ('"age": 30, "AGE": 31', "twice"),
        ('"age": null', "missing"),
        ('"age": NaN', "missing"),
        ('"other": 1', "absent"),
        ('"agee": 30', "absent; you sent agee"),
    ],
)
def test_a_bad_value_is_refused_naming_its_field(gateway, age, problem):
    reply = send(gateway, f'"income": 50000, "dti": 0.4, {age}')
    assert reply.status_code == 422
    (field,) = reply.json()["fields"]
    assert field["field"] == "age"
    assert problem in field["problem"]


def test_missing_has_four_spellings_is_not_zero_and_is_not_a_typing_slip(gateway):
    scores = {
        score(gateway, f'"income": 50000, "age": 30{dti}')
        for dti in ("", ', "dti": null', ', "dti": NaN', ', "dti": "NaN"')
    }
    assert len(scores) == 1
    assert score(gateway, '"income": 50000, "age": 30, "dti": 0') not in scores
    assert send(gateway, '"income": 50000, "age": 30, "dti_": 1').json()["fields"] == [
        {"field": "dti", "problem": "absent; you sent dti_"}
    ]


def test_an_unseen_category_does_what_training_would_and_is_counted_across_workers(gateway):
    expected = shadowserve.load(gateway.project / "models/piped/1").predict(ROW | {"region": "moon"}).scores[0]
    for _ in range(12):
        reply = gateway.client.post(
            "/v1/endpoints/regions/predict",
            json={"features": ROW | {"region": "moon"}},
            headers={"Connection": "close"},
        )
        assert reply.json()["score"] == expected
    eventually(lambda: gateway.metric("unseen_categories_total", endpoint="regions", field="region") == 12)


def test_a_row_scores_the_same_alone_and_in_a_batch_whose_bad_rows_fail_alone(gateway):
    rows = [{"id": f"b{number}", "features": row} for number, row in enumerate(as_requests(applicants(600, seed=3)[0]))]
    rows[1:4] = [{"id": "bad", "features": {}}, 7, {"id": "late", "time": "soon", "features": ROW}]
    results = gateway.batch("regions", rows)
    assert [(result["id"], "error" in result) for result in results[:5]] == [
        ("b0", False),
        ("bad", True),
        (None, True),
        ("late", True),
        ("b4", False),
    ]
    assert results[4::50] == [gateway.predict("regions", row["features"], id=row["id"]).json() for row in rows[4::50]]
    assert gateway.batch("regions", []) == []


def test_each_task_has_its_own_answer(gateway):
    grade = gateway.predict("grades", ROW).json()
    assert (grade["prediction"], list(grade["probabilities"])) == ("a", ["a", "b", "c"])
    amount = gateway.predict("amounts", ROW).json()
    assert amount.keys() == {"id", "prediction", "model"}
    assert amount["prediction"] == pytest.approx(5000, rel=0.2)
    young, old = (gateway.predict("points", {"age": age}).json() for age in (30, 50))
    assert (young["prediction"], young["score"], young["reasons"]) == ("bad", 600, ["young"])
    assert (old["prediction"], old["score"]) == ("not bad", 640)


def test_no_result_is_an_error_and_no_decision(gateway):
    reply = gateway.predict("points", {"age": 130})
    assert reply.status_code == 422
    assert "prediction" not in reply.json()


def test_ids_and_text_stay_exactly_as_sent_from_answer_to_label_to_export(gateway):
    ids = {"9007199254740993": "9007199254740993", '"00123"': "00123", "1.50": "1.50", '"NA"': "NA"}
    values = ["NA", "null", "<b>x</b>", "=1+1"]
    for (sent, name), value in zip(ids.items(), values, strict=True):
        features = f'"income": 5, "age": 30, "zone": "{value}", "label": 1, "big": 9007199254740993'
        assert [send(gateway, features, f'"id": {sent}, ').json()["id"] for _ in range(2)] == [name, name]
    body = ", ".join(f'{{"id": {sent}, "label": " Default"}}' for sent in ids)
    assert gateway.client.post("/v1/endpoints/loans/labels", content=f'{{"labels": [{body}]}}').json()["joined"] == 4

    rows = [row for row in exported(gateway.project, "loans") if row["label"]]
    assert [(row["id"], row["zone"], row["feature:label"], row["big"]) for row in rows[::2]] == [
        (name, value, 1, 9007199254740993) for name, value in zip(ids.values(), values, strict=True)
    ]
    run("export", "loans", "log.csv", cwd=gateway.project)
    with (gateway.project / "log.csv").open() as file:
        assert {row["zone"] for row in csv.DictReader(file)} == {"", "NA", "null", "<b>x</b>", "'=1+1"}
    report = run_json("evaluate", "loans", "--by=zone", cwd=gateway.project)
    assert (report["rows"]["evaluated"], report["rows"]["repeated"]) == (4, 4)
    assert sorted(segment["value"] for segment in report["segments"]) == sorted(values)
    assert gateway.label("loans", {"NA": "perhaps"}).status_code == 422


BODY = json.dumps({"id": "x", "features": ROW}).encode()
HEAD = f"POST {ROUTE} HTTP/1.1\r\nHost: 127.0.0.1\r\n".encode()
LENGTH = b"Content-Length: %d\r\n\r\n" % len(BODY)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n5\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:])
UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c\r\n"


def exchange(gateway, *packets):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        for packet in packets:
            connection.sendall(packet)
            time.sleep(0.02)
        connection.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(65536), b""))


@pytest.mark.parametrize(
    "packets",
    [
        [HEAD + LENGTH + BODY],
        [HEAD + b"Content-Type: application/json; charset=UTF-8\r\n" + LENGTH, BODY[:9], BODY[9:]],
        [HEAD + UPGRADE + LENGTH + BODY],
        [HEAD + UPGRADE + LENGTH, BODY],
        [HEAD + UPGRADE + CHUNKED],
        [HEAD[:7], HEAD[7:] + CHUNKED],
        [HEAD + b"Expect: 100-continue\r\n" + LENGTH, BODY],
    ],
)
def test_every_way_of_sending_a_body_works_twice_on_one_connection(gateway, packets):
    replies = exchange(gateway, *packets, *packets)
    assert replies.count(b"200 OK") == replies.count(b'"score"') == 2


def test_requests_that_are_scored_together_keep_their_own_answers(gateway):
    rows = as_requests(applicants(16, seed=6)[0])
    rows[3] = {"age": "abc"}
    expected = gateway.batch("regions", [{"id": number, "features": row} for number, row in enumerate(rows)])
    connections = [http.client.HTTPConnection("127.0.0.1", gateway.port) for _ in rows]
    for _ in range(20):
        for number, (connection, row) in enumerate(zip(connections, rows, strict=True)):
            connection.request("POST", "/v1/endpoints/regions/predict", json.dumps({"id": number, "features": row}))
        assert [json.load(connection.getresponse()) for connection in connections] == expected
    for connection in connections:
        connection.close()


def test_pipelined_requests_are_answered_in_order_even_behind_a_slow_one(gateway):
    large = json.dumps({"rows": [{"id": "first", "features": ROW}] * 3000}).encode()
    replies = exchange(gateway, HEAD + b"Content-Length: %d\r\n\r\n%s" % (len(large), large) + HEAD + LENGTH + BODY)
    assert replies.rindex(b'"first"') < replies.index(b'"id":"x"')


@pytest.mark.parametrize(
    ("route", "body", "headers", "status"),
    [
        (ROUTE, b"{", {}, 400),
        (ROUTE, b"[]", {}, 400),
        (ROUTE, b'{"features": {"a": "\xff"}}', {}, 422),
        (ROUTE, b'{"features": {"a": %s1%s}}' % (b"[" * 40, b"]" * 40), {}, 400),
        (ROUTE, b'{"features": {"a": %s1%s}}' % (b'["\\\\", "\\"]",' * 40, b',"["]' * 40), {}, 400),
        (ROUTE, b"[" * 1_000_000, {}, 400),
        (ROUTE, BODY.replace(b"north", b"[" * 100), {}, 200),
        (ROUTE, json.dumps(ROW).encode(), {}, 422),
        (ROUTE, BODY.replace(b'"x"', b'"%s"' % (b"x" * 300)), {}, 422),
        (ROUTE, b'{"rows": [%s{}]}' % (b"{}," * 10_000), {}, 413),
        (ROUTE, b" " * 9_000_000, {}, 413),
        (ROUTE, gzip.compress(b" " * 50_000_000), {"Content-Encoding": "gzip"}, 413),
        (ROUTE, gzip.compress(BODY), {"Content-Encoding": "gzip"}, 200),
        (ROUTE, gzip.compress(BODY)[:-9], {"Content-Encoding": "gzip"}, 400),
        ("/v1/endpoints/nothing/predict", BODY, {}, 404),
        ("/v1/endpoints/broken/predict", BODY, {}, 503),
        ("/v1/endpoints", BODY, {}, 405),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_mistake_has_its_status_and_a_json_error(gateway, route, body, headers, status):
    reply = gateway.client.post(route, content=body, headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json")
    assert ("error" in reply.json()) == (status != 200)


def test_endless_headers_and_a_stalled_body_are_cut_off(gateway):
    assert b" 431 " in exchange(gateway, HEAD + b"X: ", *[b"a" * 20_000] * 4)
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(HEAD + LENGTH + BODY[:5])
        assert b" 408 " in connection.recv(1000)


def test_a_broken_endpoint_is_shown_and_stops_no_other(gateway):
    assert gateway.client.get("/readyz").status_code == 200
    assert "broken" not in [one["name"] for one in gateway.client.get("/v1/endpoints").json()["endpoints"]]
    assert gateway.metric("release_error", endpoint="broken") == 1
    status = run_json("status", cwd=gateway.project)
    assert status["workers"] == 2
    assert 'no model "absent:1"' in next(one["problem"] for one in status["endpoints"] if one["name"] == "broken")
