import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

import shadowserve
from shadowserve.project import Project

from .. import networks
from ..support import ROOT, run, run_json, write_service

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def heavy(new_project):
    networks.pack_heavy(project := new_project())
    return project


def test_without_a_gpu_auto_says_why_it_chose_the_cpu(heavy):
    shown = run_json("inspect", "heavy:1", cwd=heavy, env=NO_GPU)
    assert (shown["device"], list(shown["nodes"])) == ("cpu", ["CPU"])
    assert any(cause in shown["device_reason"] for cause in ("NVIDIA driver", "no CUDA support"))
    assert "nodes run on the CPU" in run("inspect", "heavy:1", cwd=heavy, env=NO_GPU).stdout


def test_cuda_that_cannot_be_had_is_refused_and_never_falls_back(heavy):
    options = {"cwd": heavy, "status": 2, "env": NO_GPU}
    assert "cannot run on cuda:1, because" in run("inspect", "heavy:1", "--device=cuda:1", **options).stderr
    assert "only ONNX networks" in run("inspect", "plain:1", "--device=cuda", **options).stderr
    assert "auto, cpu, cuda or cuda:N" in run("inspect", "heavy:1", "--device=gpu", **options).stderr
    write_service(heavy, "net", 'champion: {model: "heavy:1", device: cuda}')
    assert "cannot run on cuda" in run("serve", **options).stderr


def test_a_promoted_model_keeps_its_device_and_is_checked_on_it(heavy):
    text = 'champion: {model: "plain:1", batch_rows: 8}\nchallengers: [{model: "heavy:1", device: cuda}]'
    write_service(project := heavy, "net", text)
    command = ("promote", "net", "heavy:1", "--threshold=0.5", "--force")
    assert "cannot run on cuda" in run(*command, cwd=project, status=2, env=NO_GPU).stderr
    run(*command, "--device=cpu", cwd=project, env=NO_GPU)
    service = Project(project).service("net")
    assert (service.champion.device, service.champion.batch_rows) == ("cuda", 32)
    assert (service.challengers[0].device, service.challengers[0].batch_rows) == ("auto", 8)


def test_half_precision_is_part_of_the_bundle_and_must_pass_the_golden_rows(project):
    exact = networks.pack_heavy(project, widths=(16, 64))
    with pytest.raises(shadowserve.BundleError, match="differ"):
        networks.pack_heavy(project, widths=(16, 64), precision="fp16", tolerance=1e-6)
    half = shadowserve.load(networks.pack_heavy(project, widths=(16, 64), precision="fp16", tolerance=1e-2))
    rows = np.random.default_rng(1).normal(size=(50, 16))
    assert 0 < np.abs(half.predict(rows).scores - exact.predict(rows).scores).max() < 1e-2
    assert half.manifest.hash != exact.manifest.hash


def test_both_wheels_of_the_runtime_together_are_noticed(heavy, tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (folder := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    assert "both installed" in run("inspect", "heavy:1", cwd=heavy, status=2, env={"PYTHONPATH": str(tmp_path)}).stderr


def test_a_missing_extra_is_named(tmp_path):
    model = networks.pack_pictures(tmp_path)
    script = f"import sys, shadowserve; sys.modules['PIL'] = None; shadowserve.load({os.fspath(model)!r})"
    said = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stderr
    command = shlex.split(said.rpartition("run: ")[2])
    assert {"pip", "install", ".[vision]"} <= set(command)
    assert sys.executable in command, "a bare pip may belong to another Python"
