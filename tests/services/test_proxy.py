"""What the manual says about proxies, with the configuration that it shows and a real nginx."""

import contextlib
import re
import subprocess

import httpx

from ..lending import ROW
from ..support import ROOT, Gateway, eventually, free_port, need_program, write_service
from .launchers import certificate

ROUTE = "/v1/endpoints/loans/predict"


def documented(folder, port, gateway):
    (server,) = re.findall(r"^```nginx\n(.*?)^```", (ROOT / "docs/http.md").read_text(), re.M | re.S)
    changes = {"listen 443": f"listen 127.0.0.1:{port}", ":3000": f":{gateway.port}", "/etc/nginx/tls": str(folder)}
    for old, new in changes.items():
        assert old in server
        server = server.replace(old, new)
    return server


def plain(_folder, port, gateway):
    tls = "ssl_certificate cert.pem; ssl_certificate_key key.pem;"
    return f"server {{ listen 127.0.0.1:{port} ssl; {tls} location / {{ proxy_pass {gateway.url}; }} }}"


@contextlib.contextmanager
def nginx(folder, configure, gateway):
    """Gives a client that calls through it, under a public name."""
    need_program("nginx")
    port, context = free_port(), certificate(folder)
    paths = "".join(f"{kind}_temp_path {kind};\n" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; lock_file nginx.lock; error_log stderr; events {}\n"
        f"http {{ access_log off;\n{paths}{configure(folder, port, gateway)}}}"
    )
    process = subprocess.Popen(["nginx", "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"])
    options = {"verify": context, "trust_env": False, "headers": {"Host": "models.example"}, "timeout": 30}
    try:
        with httpx.Client(base_url=f"https://127.0.0.1:{port}", **options) as client:

            def is_up():
                assert process.poll() is None
                with contextlib.suppress(httpx.TransportError):
                    return client.get("/livez").status_code == 200

            eventually(is_up)
            yield client
    finally:
        process.terminate()
        process.wait()


def test_without_keys_a_plain_proxy_is_answered_and_the_documented_one_is_refused(gateway, tmp_path):
    for configure, host, status in ((plain, "models.example", 200), (documented, "localhost", 403)):
        with nginx(tmp_path, configure, gateway) as client:
            assert client.post(ROUTE, json={"features": ROW}, headers={"Host": host}).status_code == status


def test_the_documented_proxy_answers_only_holders_of_keys(project, tmp_path):
    write_service(project, "loans", 'champion: {model: "plain:1"}')
    keys = {"SHADOWSERVE_PREDICT_KEYS": "p", "SHADOWSERVE_LABEL_KEYS": "l", "SHADOWSERVE_READ_KEYS": "r"}
    with Gateway(project, env=keys) as gateway, nginx(tmp_path, documented, gateway) as client:
        assert client.post(ROUTE, json={"features": ROW}).status_code == 401
        large = {"rows": [{"features": ROW | {"note": "x" * 2000}}] * 1000}  # over nginx's default of 1 MB
        replies = [client.post(ROUTE, json=large, headers={"Authorization": f"Bearer {key}"}) for key in "xrp"]
        assert [reply.status_code for reply in replies] == [401, 403, 200]
        assert len(replies[-1].json()["results"]) == 1000
