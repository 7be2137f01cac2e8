"""Heavy models behind the gateway."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton

from shadowserve.store.tables import Store

from .. import networks
from ..networks import picture, sent
from ..support import Gateway, eventually, exported, run, run_json, write_service

SERVICES = {
    "pictures": 'champion: {model: "pictures:1"}\nchallengers: [{model: "pictures:2"}]',
    "heavy": 'champion: {model: "heavy:1", batch_rows: 8}\nchallengers: [{model: "heavy:2", device: cuda}]',
    "texts": 'champion: {model: "texts:1"}',
}


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    project = tmp_path_factory.mktemp("networks")
    for seed in range(3):
        networks.pack_pictures(project, seed=seed)
    for _ in range(2):
        networks.pack_heavy(project)
    file = networks.text_files(project / "text")
    networks.packed(project, "texts", file, preprocess=file.parent, positive=1)
    for name, text in SERVICES.items():
        write_service(project, name, text)
    with Gateway(project, env={"CUDA_VISIBLE_DEVICES": ""}) as gateway:
        yield gateway


def test_pictures_are_mirrored_logged_with_their_embeddings_backfilled_and_evaluated(serving):
    images, project = [picture(number) for number in range(40)], serving.project
    answers = serving.batch("pictures", [{"id": at, "features": {"image": sent(one)}} for at, one in enumerate(images)])
    assert set(answers[0]) == {"id", "prediction", "score", "model", "probabilities"}
    refused = serving.predict("pictures", {"image": "https://127.0.0.1/a"})
    assert (refused.status_code, refused.json()["fields"][0]["field"]) == (422, "image")
    assert serving.label("pictures", {answer["id"]: answer["prediction"] for answer in answers}).json()["joined"] == 40
    assert run_json("backfill", "pictures", "pictures:3", cwd=project)["rows"] == 40

    for image, row in zip(images, exported(project, "pictures"), strict=True):
        for seed in range(3):
            expected = networks.picture_probabilities(image, seed).max()
            assert row[f"score:pictures:{seed + 1}"] == pytest.approx(expected, abs=1e-5)
            np.testing.assert_allclose(row[f"embedding:pictures:{seed + 1}"], networks.picture_tensor(image), atol=1e-6)
    models = run_json("evaluate", "pictures", "--html=report.html", cwd=project)["models"]
    assert (
        models["pictures:1"]["metrics"]["accuracy"]["value"] == 1 > models["pictures:3"]["metrics"]["accuracy"]["value"]
    )
    run("export", "pictures", "log.csv", cwd=project)
    assert "[" in (project / "log.csv").read_text().splitlines()[1]
    assert run_json("monitor", "pictures", cwd=project)["alerts"] == []


def test_concurrent_requests_share_batches_and_each_keeps_its_own_answer(serving):
    rows = np.random.default_rng(2).normal(size=(300, 16))

    def call(number):
        return serving.predict("heavy", {"x": rows[number, : 15 if number % 7 == 0 else 16].tolist()}, id=number)

    with ThreadPoolExecutor(32) as callers:
        replies = list(callers.map(call, range(len(rows))))
    for number, (reply, expected) in enumerate(
        zip(replies, networks.perceptron_scores(rows, networks.HEAVY), strict=True)
    ):
        assert (reply.status_code, reply.json()["id"]) == (422 if number % 7 == 0 else 200, str(number))
        assert number % 7 == 0 or reply.json()["score"] == pytest.approx(expected, abs=1e-5)

    def challenger():
        (endpoint,) = (one for one in run_json("status", cwd=serving.project)["endpoints"] if one["name"] == "heavy")
        return endpoint["models"][1]

    assert "cannot run on cuda" in eventually(lambda: challenger()["failure"])
    # Rows that were journalled together have one time of receipt.
    logged = Store(serving.project / ".shadowserve").predictions.read(["received"], "endpoint = 'heavy'")
    assert 1 < max(logged["received"].value_counts().field("counts").to_pylist()) <= 8

    write_service(serving.project, "heavy", SERVICES["heavy"].replace("cuda", "cpu"))
    eventually(lambda: challenger()["rows"] == len(logged), 60)
    assert (challenger()["device"], challenger()["failed"]) == ("cpu", 0)


def test_texts_of_many_lengths_are_not_mixed_up(serving):
    texts = networks.some_texts(100)
    with ThreadPoolExecutor(16) as callers:
        scores = list(callers.map(lambda text: serving.predict("texts", {"text": text}).json()["score"], texts))
    np.testing.assert_allclose(scores, list(map(networks.text_score, texts)), atol=1e-6)


def test_the_open_inference_protocol_takes_tensors_and_raw_pictures(serving):
    rows = np.random.default_rng(3).normal(size=(3, 16))
    files = np.array([networks.saved(picture(1)), sent(picture(2)).encode()], object)
    cases = {
        "heavy": ("input", rows, "FP64", networks.perceptron_scores(rows, networks.HEAVY)),
        "pictures": ("image", files, "BYTES", [networks.picture_probabilities(picture(at)).max() for at in (1, 2)]),
    }
    with triton.InferenceServerClient(f"127.0.0.1:{serving.port}") as client:
        assert client.get_model_metadata("heavy")["inputs"][0]["shape"] == [-1, 16]
        for name, (field, values, kind, expected) in cases.items():
            tensor = triton.InferInput(field, list(values.shape), kind).set_data_from_numpy(values)
            np.testing.assert_allclose(client.infer(name, [tensor]).as_numpy("score"), expected, atol=1e-5)
    document = json.loads(serving.client.get("/openapi.json").text)["components"]["schemas"]["heavy.Row"]
    assert document["properties"]["features"]["properties"]["x"]["maxItems"] == 16
