"""These need an NVIDIA GPU and the extra `gpu`."""

import numpy as np
import pytest

import shadowserve

from . import networks
from .support import Gateway, eventually, exported, has_gpu, run_json, write_service

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")
ROWS = np.random.default_rng(1).normal(size=(200, 16))


def test_auto_takes_the_gpu_for_a_heavy_network_only_and_keeps_full_precision(project):
    model = shadowserve.load(networks.pack_heavy(project))
    assert (model.site.device, "MatMul" in str(model.site.nodes["GPU"])) == ("cuda:0", True)
    np.testing.assert_allclose(model.predict(ROWS).scores, networks.perceptron_scores(ROWS, networks.HEAVY), atol=1e-5)
    assert shadowserve.load(networks.pack_heavy(project, widths=(16, 8))).site.device == "cpu"
    with pytest.raises(shadowserve.DeviceError, match="no GPU number 99"):
        shadowserve.load(model, device="cuda:99")


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_coarser_arithmetic_is_used_when_the_bundle_asks(project, precision):
    exact = networks.pack_heavy(project, device="cuda").predict(ROWS).scores
    coarse = networks.pack_heavy(project, device="cuda", precision=precision, tolerance=1e-2).predict(ROWS).scores
    assert 0 < np.abs(coarse - exact).max() < 1e-2


def test_pictures_and_texts_score_as_on_the_cpu(project):
    file = networks.text_files(project / "text")
    cases = [
        (networks.pack_pictures(project), [{"image": networks.sent(networks.picture(at))} for at in range(50)]),
        (
            networks.packed(project, "texts", file, preprocess=file.parent, positive=1),
            [{"text": text} for text in networks.some_texts(200)],
        ),
    ]
    for model, rows in cases:
        on_gpu, on_cpu = (shadowserve.load(model, device=one).predict(rows).probabilities for one in ("cuda", "cpu"))
        np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-5)


def test_a_challenger_that_runs_out_of_memory_leaves_the_champion_alone_and_loses_no_row(project):
    for _ in range(2):
        networks.pack_heavy(project)
    text = (
        'champion: {model: "heavy:1", device: cuda}\nchallengers: [{model: "heavy:2", device: cuda, gpu_megabytes: 1}]'
    )
    write_service(project, "net", text)
    rows = [{"features": {"x": row}} for row in ROWS.tolist()]
    with Gateway(project) as gateway:
        gateway.batch("net", rows)
        failure = eventually(lambda: run_json("status", cwd=project)["endpoints"][0]["models"][1]["failure"], 120)
        assert "gpu_megabytes is 1" in failure
        assert all("score" in answer for answer in gateway.batch("net", rows))
    write_service(project, "net", text.replace("megabytes: 1", "megabytes: 1000"))
    for row in exported(project, "net"):
        assert row["score:heavy:2"] == pytest.approx(row["score:heavy:1"], abs=1e-5)
