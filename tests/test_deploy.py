"""What is under deploy/, against the real tools, and a Bento in an environment of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from shadowserve.services.gateway import metrics

from .lending import ROW
from .support import ROOT, Gateway, eventually, exported, free_port, need_program, run, write_service

DEPLOY = ROOT / "deploy"


def tool(*command, **options):
    need_program(command[0])
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def daemon(folder, *command):
    need_program(command[0])
    with (
        (folder / f"{command[0]}.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.kill()


@pytest.fixture
def kubectl(tmp_path):
    need_program("kubectl")
    client, peer, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
    tool("openssl", "genrsa", "-out", tmp_path / "accounts.key", "2048")
    (tmp_path / "tokens.csv").write_text("tests,tests,1,system:masters\n")
    etcd = [f"--{name}-client-urls={client}" for name in ("listen", "advertise")]
    etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"]
    server = [f"--etcd-servers={client}", f"--secure-port={port}", "--cert-dir=.", "--token-auth-file=tokens.csv"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += [f"--service-account-{name}-file=accounts.key" for name in ("key", "signing-key")]
    server += ["--service-account-issuer=tests", "--service-cluster-ip-range=10.0.0.0/24"]
    command = ["kubectl", f"--server=https://127.0.0.1:{port}", "--token=tests", f"--kubeconfig={os.devnull}"]
    command += [f"--certificate-authority={tmp_path}/apiserver.crt", f"--cache-dir={tmp_path}", "--warnings-as-errors"]
    with ExitStack() as running:
        running.enter_context(daemon(tmp_path, "etcd", *etcd))
        running.enter_context(daemon(tmp_path, "kube-apiserver", *server))
        eventually(lambda: not subprocess.run([*command, "get", "--raw=/readyz"], capture_output=True).returncode, 120)
        yield lambda *arguments: tool(*command, *arguments)


def test_the_manifests_pass_a_dry_run_on_a_real_api_server(kubectl):
    kubectl("apply", "-f", DEPLOY / "kubernetes/base/namespace.yaml")
    kubectl(
        "-n",
        "shadowserve",
        "create",
        "secret",
        "generic",
        "shadowserve",
        "--from-env-file",
        DEPLOY / "secrets.example.env",
    )
    for overlay in ("base", "gpu"):
        options = ("--dry-run=server", "--validate=strict", "--output=json")
        items = json.loads(kubectl("apply", "-k", DEPLOY / "kubernetes" / overlay, *options))["items"]
        (pod,) = (item["spec"]["template"]["spec"] for item in items if item["kind"] == "StatefulSet")
        container, is_gpu = pod["containers"][0], overlay == "gpu"
        assert ("nvidia.com/gpu" in container["resources"]["limits"], container["image"].endswith("-gpu")) == (
            is_gpu,
            is_gpu,
        )
        assert container["envFrom"][0]["configMapRef"]["name"] in (item["metadata"]["name"] for item in items)


def test_the_rules_pass_promtool_and_name_only_real_metrics(tmp_path):
    tool("promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")
    tool("promtool", "check", "rules", DEPLOY / "prometheus/rules.yaml")
    tool("promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yaml")
    (tmp_path / "alerts.json").write_text('{"checked": "2026-01-01T00:00:00Z"}')
    offered = set(re.findall(r"# TYPE (\w+)", metrics.scrape(tmp_path, 0).decode()))
    assert (
        set(re.findall(r"(shadowserve_\w+?)(?:_bucket)?\b", (DEPLOY / "prometheus/rules.yaml").read_text())) <= offered
    )


def test_compose_accepts_its_file_only_with_keys(tmp_path):
    command = (
        "docker-compose",
        "-f",
        DEPLOY / "compose.yaml",
        "--env-file",
        keys := tmp_path / "secrets.env",
        "config",
    )
    keys.write_text((DEPLOY / "secrets.example.env").read_text().replace("=\n", "=key\n"))
    services = yaml.safe_load(tool(*command))["services"]
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}
    keys.write_text("")
    assert "set it in secrets.env" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_bento_holds_no_logged_row_and_serves_from_a_clean_folder_and_environment(project, tmp_path):
    if not os.environ.get("CI"):
        pytest.skip("installs every dependency again, so it runs only where CI is set")
    run("init", "--empty", cwd=project)
    write_service(project, "loans", 'champion: {model: "plain:1"}\nchallengers: [{model: "piped:1"}]')
    with Gateway(project) as gateway:
        expected = gateway.predict("loans", ROW, id="a-private-id").json()["score"]
    exported(project, "loans")
    home = os.environ | {"BENTOML_HOME": str(tmp_path / "home")}
    tool(sys.executable, "-m", "bentoml", "build", cwd=project, env=home)
    (built,) = (path.parent for path in (tmp_path / "home").rglob("bento.yaml"))
    bento = shutil.move(built, tmp_path / "bento")
    assert {path.name for path in (bento / "src").iterdir()} <= {
        "bentofile.yaml",
        "eval",
        "models",
        "services",
        "wheels",
    }
    assert not any(b"a-private-id" in path.read_bytes() for path in bento.rglob("*") if path.is_file())

    # These are the Dockerfile's steps.
    python = tmp_path / "clean/bin/python"
    tool("uv", "venv", "--python", sys.executable, tmp_path / "clean")
    tool("uv", "pip", "install", "--python", python, "-r", "../env/python/requirements.txt", cwd=bento / "src")
    shutil.rmtree(project)
    settings = {"SHADOWSERVE_DATA": str(tmp_path / "data"), "BENTOML_HOME": str(tmp_path / "other-home")}
    for command in (("shadowserve", "serve"), ("bentoml", "serve", str(bento), "--host=127.0.0.1")):
        with Gateway(bento / "src", env=settings, command=command, python=python) as gateway:
            assert gateway.predict("loans", ROW).json()["score"] == expected
            eventually(lambda: gateway.metric("shadow_rows_total"), 120)
