"""pypmml, for a file that the core refuses. It is used only where golden rows have shown it right.

Its Java machine runs inside this process, so it opens no port and cannot die unnoticed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Graph, Matrix, Value
from shadowserve.models.core.words import Words
from shadowserve.models.front_end import Head, ModelFile
from shadowserve.models.inputs import Input, InputType
from shadowserve.names import as_text, find_class

_TYPES: dict[str, InputType] = {
    "integer": "number",
    "float": "number",
    "double": "number",
    "real": "number",
    "boolean": "boolean",
}
_NO_LABEL = -(2**63)


def read(content: bytes) -> Fallback:
    try:
        import pypmml

        # -Xrs leaves signals to Python.
        pypmml.PMMLContext.getOrCreate(gateway="jpype", java_opts=["-Xrs"])
    except Exception as error:
        raise ModelError(f"pypmml could serve it, but Java cannot be started: {error}") from None
    try:
        return Fallback(pypmml.Model.fromBytes(content).setSupplementOutput(True))
    except Exception as error:  # Java's exceptions share no narrower base
        raise ModelError(f"pypmml cannot load it either: {error}") from None


class Fallback(ModelFile):
    engine = "PMML through pypmml and Java, because the compiled core does not cover this file"

    def __init__(self, model: Any) -> None:
        self._model = model
        self._kinds = {field.name: str(field.dataType) for field in model.inputFields}
        self.features = [Input(name, _TYPES.get(kind, "text")) for name, kind in self._kinds.items()]
        outputs = [(field.name, str(field.feature), field.value) for field in model.outputFields]
        self._label = next(name for name, feature, _ in outputs if feature == "predictedValue")
        self._classes = tuple(map(as_text, model.classes or ())) if model.functionName == "classification" else ()
        shares = {
            find_class(value, self._classes): name
            for name, feature, value in outputs
            if feature == "probability" and value is not None
        }
        self._shares = (
            [shares[at] for at in range(len(self._classes))] if shares.keys() >= set(range(len(self._classes))) else []
        )

    def _score(self, line: Sequence[float], words: Words) -> list[float]:
        # One dict at a time: pypmml rounds tables, and turns their missing integers into 0.
        row = {
            spec.name: words.text(value) if spec.type == "text" else bool(value) if spec.type == "boolean" else value
            for spec, value in zip(self.features, line, strict=True)
            if value == value
        }
        answer = self._model.predict(row)
        label = answer.get(self._label)
        if label is not None and self._classes:
            label = find_class(label, self._classes)
        numbers = [None if label == _NO_LABEL else label, *map(answer.get, self._shares)]
        return [math.nan if number is None else float(number) for number in numbers]

    def _run(self, matrix: Matrix, words: Words) -> Matrix:
        return np.array([self._score(line, words) for line in matrix.tolist()]).reshape(-1, 1 + len(self._shares))

    def build(self, graph: Graph, features: Sequence[Value]) -> Head:
        # pypmml would score a float field in double precision.
        values = [value.single(kind == "float") for value, kind in zip(features, self._kinds.values(), strict=True)]
        value, *probabilities = graph.host(self._run, values, 1 + len(self._shares))
        fault = graph.overflow(one for one, kind in zip(features, self._kinds.values(), strict=True) if kind == "float")
        return Head(value, self._classes, probabilities, fault=fault, may_stall=True)
