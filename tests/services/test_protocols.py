import json
import subprocess
import sys

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from ..lending import INPUTS, ROW, applicants, as_requests
from ..support import ROOT, Gateway, exported, need_program, run


@pytest.fixture
def client(gateway):
    with triton.InferenceServerClient(f"127.0.0.1:{gateway.port}") as opened:
        yield opened


def tensors(columns, binary=True):
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in columns.items()
    ]


def test_tritonclient_finds_the_server_and_its_models(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert (client.is_model_ready("loans"), client.is_model_ready("broken")) == (True, False)
    assert client.get_server_metadata()["name"] == "shadowserve"
    assert [one["name"] for one in client.get_model_metadata("loans")["inputs"]] == INPUTS
    assert {one["name"]: one["state"] for one in client.get_model_repository_index()}["broken"] == "UNAVAILABLE"


@pytest.mark.parametrize(("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (True, "deflate")])
def test_columns_score_as_in_the_native_protocol(gateway, client, binary, compression):
    rows = applicants(20, seed=8)[0]
    expected = gateway.batch("regions", [{"features": row} for row in as_requests(rows)])
    columns = {name: rows[name].to_numpy(object if name == "region" else None) for name in rows}
    result = client.infer(
        "regions",
        tensors(columns, binary) if binary else tensors(columns | {"dti": rows["dti"].fillna(1).to_numpy()}, False),
        request_compression_algorithm=compression,
    )
    kept = np.ones(20, bool) if binary else rows["dti"].notna().to_numpy()
    assert result.as_numpy("score")[kept].tolist() == [
        one["score"] for one, keep in zip(expected, kept, strict=True) if keep
    ]


def test_one_tensor_with_ids_is_logged_like_any_other_call(gateway, client):
    block = np.array([[50000, 30, np.nan], [20000, 60, 0.5]], np.float32)
    result = client.infer("grades", tensors({"x": block, "row_id": np.array(["t-1", "007"], object)}))
    assert result.as_numpy("prediction").tolist() == ["a", "c"]
    assert result.as_numpy("probabilities").shape == (2, 3)
    rows = {row["id"]: row for row in exported(gateway.project, "grades")}
    assert [(rows[name]["age"], rows[name]["dti"], rows[name]["prediction"]) for name in ("t-1", "007")] == [
        (30, None, "a"),
        (60, 0.5, "c"),
    ]


def test_a_lone_tensor_of_floats_is_logged_exactly_among_other_calls(gateway, client):
    block = np.array([[1e22, 30, np.nan], [0.1, 1 / 3, -5e-324]])
    for name in ("v", "w"):
        scores = client.infer("loans", tensors({"x": block}), request_id=name).as_numpy("score")
        assert (
            gateway.predict("loans", dict(zip(INPUTS, block[1], strict=True)), id=f"{name}:2").json()["score"]
            == scores[1]
        )
    apart = {name: block[:, INPUTS.index(name)].copy() for name in reversed(INPUTS)}
    assert list(client.infer("loans", tensors(apart), request_id="x").as_numpy("score")) == list(scores)
    logged = {row["id"]: [row[name] for name in INPUTS] for row in exported(gateway.project, "loans")}
    assert [logged[f"w:{index}"] for index in range(3)] == [[1e22, 30, None], *[block[1].tolist()] * 2]
    assert [logged["x:0"], logged["x:1"]] == [logged["w:0"], logged["w:1"]]
    for columns in ({"x": np.array([[1, 30, np.inf]])}, {"x": np.array([[1, 30, np.inf]]), "more": np.ones(1)}):
        with pytest.raises(InferenceServerException, match="dti: expected a finite value"):
            client.infer("loans", tensors(columns))


def test_a_bad_row_refuses_the_request_and_logs_none_of_it(gateway, client):
    with pytest.raises(InferenceServerException, match="row 1: age: missing"):
        client.infer("amounts", tensors({"x": np.array([[1, 30, 0], [1, np.nan, 0]])}), request_id="refused")
    with pytest.raises(InferenceServerException, match="one for each of: income, age, dti"):
        client.infer("amounts", tensors({"x": np.ones((2, 2))}))
    assert not [row for row in exported(gateway.project, "amounts") if row["id"].startswith("refused")]


def test_the_openapi_document_has_each_endpoints_own_fields(gateway):
    document = gateway.client.get("/openapi.json").json()
    features = document["components"]["schemas"]["regions.Row"]["properties"]["features"]
    assert features["properties"].keys() == ROW.keys()
    assert "dti" not in features["required"]
    assert "/v1/endpoints/points/predict" in document["paths"]


def test_the_example_callers_work_under_plain_bentoml_serve(tmp_path):
    need_program("java")
    run("init", cwd=tmp_path)
    with Gateway(
        tmp_path,
        command=("bentoml", "serve"),
        env={"BENTOML_HOME": str(tmp_path / ".home"), "BENTOML_DO_NOT_TRACK": "true"},
    ) as gateway:
        outputs = [
            subprocess.run(
                [program, ROOT / "examples" / name, gateway.url], capture_output=True, text=True, check=True
            ).stdout
            for program, name in (("java", "Predict.java"), (sys.executable, "predict.py"))
        ]
        assert gateway.client.get("/v1/endpoints", headers={"Host": "example.org"}).status_code == 403
    (java, java_label), (python, python_label) = (map(json.loads, output.splitlines()) for output in outputs)
    assert java["score"] == python["score"]
    assert java_label["joined"] == python_label["joined"] == 1
