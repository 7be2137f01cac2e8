"""Other people's servers, on loopback."""

import json
from contextlib import contextmanager, suppress

import httpx
import psutil

from .support import ROOT, eventually, free_port

MLSERVER = ["uvx", "--python=3.11", "--with=mlserver-xgboost==1.7.1", "--with=uvloop==0.21.0", "mlserver==1.7.1"]


@contextmanager
def peer(command, url, folder, **settings):
    def is_up():
        assert process.poll() is None, (folder / "peer.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success

    with (folder / "peer.log").open("w") as log:
        environment = psutil.Process().environ() | {"DO_NOT_TRACK": "1", "BENTOML_DO_NOT_TRACK": "true"} | settings
        process = psutil.Popen(command, cwd=ROOT, stdout=log, stderr=log, env=environment, start_new_session=True)
    try:
        eventually(is_up, 600)
        yield
    finally:
        for one in [process, *process.children(recursive=True)]:  # MLServer can hang on SIGTERM
            with suppress(psutil.Error):
                one.kill()
        process.wait()


@contextmanager
def mlserver(home, model):
    """An XGBoost model, named loans. One process, without its debug log or gzip, is its quickest for one worker."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    home.mkdir()
    model.save_model(home / "model.json")
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, "gzip_enabled": False, **ports}
    folders = {"metrics_dir": str(home / "metrics"), "environments_dir": str(home / "environments")}
    (home / "settings.json").write_text(json.dumps(settings | folders))
    model_settings = {"name": "loans", "implementation": "mlserver_xgboost.XGBoostModel"}
    (home / "model-settings.json").write_text(json.dumps(model_settings | {"parameters": {"uri": "model.json"}}))
    with peer([*MLSERVER, "start", str(home)], f"{url}/v2/models/loans/ready", home, OMP_NUM_THREADS="1"):
        yield url
