"""Models that other tools exported, against what those tools computed."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import shadowserve
from shadowserve.models.prediction_files import predict_file
from shadowserve.names import class_key

from ..support import reference

FOLDER = os.environ.get("SHADOWSERVE_REFERENCE")
CASES = sorted(path.name for path in Path(FOLDER, "corpus").iterdir()) if FOLDER else ["absent"]


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        header, *lines = csv.reader(file)
    return [{name: cell or None for name, cell in zip(header, line or [""], strict=True)} for line in lines]


@pytest.mark.parametrize("name", CASES)
def test_a_real_file_scores_as_its_maker_did_in_a_file_in_a_batch_and_alone(name, tmp_path):
    folder = reference("corpus", name)
    case = json.loads((folder / "case.json").read_text())
    inputs = (
        [column for tensor in case["onnx_inputs"] for column in tensor["columns"]] if "onnx_inputs" in case else None
    )
    model = shadowserve.load(next(folder.glob("model.*")), inputs)
    assert ("ONNX Runtime" if case["format"] == "onnx" else "compiled core") in model.engine
    rows, expected = read_csv(folder / "input.csv"), read_csv(folder / "expected.csv")

    predict_file(model, folder / "input.csv", tmp_path / "scores.parquet", lambda _: None)
    from_file = pyarrow.parquet.read_table(tmp_path / "scores.parquet").to_pylist()
    alone = [model.predict(row) for row in rows]
    together = model.predict(rows)
    if case["format"] != "onnx":
        np.testing.assert_array_equal(np.vstack([one.lines for one in alone]), together.lines)

    close = {"abs": case["tolerance"]["abs"], "rel": case["tolerance"]["rel"]}
    for results in (from_file, together.to_arrow().to_pylist(), [one.to_arrow().to_pylist()[0] for one in alone]):
        for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
            assert (got["error"] is None) == (wanted["prediction"] is not None) == (got["prediction"] is not None), (
                number
            )
            if got["error"] is None:
                numbers = {
                    f"p:{class_key(key[2:])}" if key.startswith("p:") else key: value for key, value in got.items()
                }
                for key, value in wanted.items():
                    if key == "prediction" and model.classes:
                        assert class_key(got[key]) == class_key(value) or number in case.get("tied_rows", ()), number
                    elif value is not None:
                        own = numbers[f"p:{class_key(key[2:])}" if key.startswith("p:") else key]
                        assert abs(own - float(value)) <= close["abs"] + close["rel"] * abs(float(value)), (number, key)
