"""What the two examples share: export a model, pack it beside its quantized copy, send traffic, and report."""

import json
import shutil
import socket
import subprocess
import sys
import time
import warnings
from contextlib import suppress

import httpx
import numpy as np
import onnxruntime
import torch

import shadowserve

TOLERANCE = 1e-4


def command(*arguments):
    return [sys.executable, "-m", "shadowserve", *map(str, arguments)]


def export(module, example, axes, folder):
    """`module` takes the tensors of `example`, in order, and gives the logits and an embedding."""
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(example.values()),
            folder / "model.onnx",
            input_names=list(example),
            output_names=["logits", "embedding"],
            dynamic_axes=dict.fromkeys(example, axes) | {"logits": {0: "rows"}, "embedding": {0: "rows"}},
            dynamo=False,
        )


def softmax(logits):
    return torch.softmax(torch.as_tensor(logits), -1).numpy()


def on_runtime(path, feeds):
    """Probabilities from ONNX Runtime alone, a row at a time."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return np.concatenate([softmax(session.run(["logits"], feed)[0]) for feed in feeds])


def pack(project, name, file, rows, expected, **options):
    """Packing fails unless every probability is within the tolerance of what the original libraries gave."""
    shutil.rmtree(project / "models" / name, ignore_errors=True)
    common = {"embedding": "embedding", "tolerance": TOLERANCE, "trained_until": "2024-01-01", "project": project}
    model = shadowserve.pack(file, name=name, preprocess=file.parent, sample=rows, golden=expected, **common, **options)
    print(f"Its probabilities differ by at most {np.abs(model.predict(rows).probabilities - expected).max():.1e}.")
    return model


def shadow(project, endpoint, service, requests, labels, source):
    """Serve the endpoint, send it the requests and their labels, and write the report."""
    shutil.rmtree(project / ".shadowserve", ignore_errors=True)
    (project / "services").mkdir(exist_ok=True)
    (project / "services" / f"{endpoint}.yaml").write_text(json.dumps(service))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        subprocess.Popen(command("serve", f"--port={port}", f"--project={project}")) as gateway,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            while gateway.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get("/readyz").is_success:
                        break
                time.sleep(0.2)
            route = f"/v1/endpoints/{endpoint}"
            for number, features in enumerate(requests):
                client.post(f"{route}/predict", json={"id": number, "features": features}).raise_for_status()
            given = [{"id": number, "label": label} for number, label in enumerate(labels)]
            client.post(f"{route}/labels", json={"labels": given, "source": source}).raise_for_status()
        finally:
            gateway.terminate()
    subprocess.run(command("evaluate", endpoint, f"--project={project}", f"--html={project}/report.html"), check=True)
