import json
import resource
import ssl
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shadowserve.services.gateway.access import Access
from shadowserve.services.gateway.replies import RequestError

from ..lending import ROW
from ..store.logs import files_holding
from ..support import Gateway, eventually, exported, need, need_program, run_json, write_service


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:3000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "127.0.0.1"}, 403),
        ({"Forwarded": "for=10.0.0.1"}, 403),
    ],
)
def test_without_keys_only_direct_local_calls_are_answered(gateway, headers, status):
    assert (
        gateway.client.post("/v1/endpoints/loans/predict", json={"features": ROW}, headers=headers).status_code
        == status
    )
    assert gateway.client.get("/metrics", headers=headers).status_code == status
    assert gateway.client.get("/readyz", headers=headers).status_code == 200


def test_without_keys_another_machine_is_refused():
    # Servers in tests listen on loopback alone, so no real peer can have such an address.
    Access().check(("predict",), {b"host": b"localhost"}, "::ffff:127.0.0.1")
    with pytest.raises(RequestError):
        Access().check(("predict",), {b"host": b"localhost"}, "10.1.2.3")


def test_keys_have_separate_rights_over_tls(project):
    need_program("openssl")
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-days", "2"]
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            "key.pem",
            "-out",
            "cert.pem",
            *subject,
        ],
        cwd=project,
        check=True,
        capture_output=True,
    )
    context = ssl.create_default_context(cafile=project / "cert.pem")
    context.load_cert_chain(project / "cert.pem", project / "key.pem")
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    keys = {"SHADOWSERVE_PREDICT_KEYS": "old, p", "SHADOWSERVE_LABEL_KEYS": "l", "SHADOWSERVE_READ_KEYS": "r"}
    with Gateway(
        project, "--tls-cert=cert.pem", "--tls-key=key.pem", "--tls-client-ca=cert.pem", env=keys, verify=context
    ) as gateway:
        calls = {
            "p": ("/v1/endpoints/loans/predict", {"features": ROW}),
            "l": ("/v1/endpoints/loans/labels", {"labels": []}),
            "r": ("/openapi.json", None),
        }
        for right, (route, body) in calls.items():
            for key in (None, "wrong", *calls):
                headers = {"X-Forwarded-For": "10.0.0.1"} | ({"Authorization": f"Bearer {key}"} if key else {})
                status = gateway.client.request(
                    "POST" if body else "GET", route, json=body, headers=headers
                ).status_code
                assert status == (200 if key == right else 403 if key in calls else 401)
        with pytest.raises(httpx.TransportError):
            httpx.get(
                f"{gateway.url}/livez", verify=ssl.create_default_context(cafile=project / "cert.pem"), trust_env=False
            )


def test_redacted_and_erased_values_are_nowhere_on_the_disk(project):
    common = 'champion: {model: "plain:1"}\nchallengers: [{model: "logistic:1"}]\nentity: customer\n'
    write_service(project, "loans", common)
    write_service(project, "hidden", common + "redact: [ssn, customer]")
    with Gateway(project) as gateway:
        for endpoint in ("loans", "hidden"):
            for name in ("gone", "kept"):
                secrets = {
                    "customer": f"{endpoint}-{name}-entity",
                    "SSN": f"{endpoint}-ssn",
                    "note": f"{endpoint}-{name}-note",
                }
                gateway.batch(
                    endpoint,
                    [{"id": f"{endpoint}-{name}-id{number}", "features": ROW | secrets} for number in range(3)],
                )
                gateway.label(endpoint, {f"{endpoint}-{name}-id0": "1"})
            gateway.predict(endpoint, ROW | {"age": "refused-value"})
        eventually(lambda: gateway.metric("shadow_rows_total") == 12)
        for endpoint in ("loans", "hidden"):
            gateway.predict(endpoint, ROW | {"customer": f"{endpoint}-gone-entity"})
            assert run_json("erase", endpoint, f"{endpoint}-gone-entity", cwd=project) == {
                "rows": 4,
                "labels": 1,
                "unreached": [],
            }
        assert gateway.predict("loans", ROW).status_code == 200
    for text in ("-gone-", "hidden-ssn", "hidden-kept-entity", "refused-value"):
        assert not files_holding(project, text), text
    assert files_holding(project, "loans-kept-entity")
    assert [row["label"] for row in exported(project, "hidden")] == ["1", None, None]
    assert stat.S_IMODE((project / ".shadowserve").stat().st_mode) == 0o700
    assert all(json.loads(line)["event"] for line in gateway.log.read_text().splitlines()[1:])


def test_best_effort_logging_answers_without_a_journal_and_counts_the_gap(project):
    need(sys.platform == "linux", "Linux, to limit a running process")
    write_service(project, "loans", 'champion: {model: "plain:1"}\nlogging: best-effort')
    with Gateway(project) as gateway:
        (worker,) = gateway.processes("_bentoml_impl.worker")
        worker.rlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        assert len(gateway.batch("loans", [{"features": ROW}] * 3)) == 3
        assert gateway.client.get("/readyz").status_code == 200
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        assert gateway.metric("unlogged_rows_total") == 3


def test_a_slow_model_holds_up_no_other_endpoint_and_overload_is_refused(project):
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    write_service(project, "slow", 'champion: {model: "looping:1"}')
    gateway = Gateway(project)

    def predict(endpoint, features):
        # A connection of its own: a pool that so many threads share can close one that is in use.
        url = f"{gateway.url}/v1/endpoints/{endpoint}/predict"
        return httpx.post(url, json={"features": features}, timeout=60, trust_env=False, verify=False)

    with ThreadPoolExecutor(272) as callers:
        try:
            # The first of these never ends.
            waiting = [callers.submit(predict, "slow", {"turns": 1e15}) for _ in range(272)]
            eventually(lambda: sum(call.done() for call in waiting) >= 16)
            assert {call.result().status_code for call in waiting if call.done()} == {503}
            assert predict("loans", ROW).status_code == 200
        finally:
            gateway.kill()
