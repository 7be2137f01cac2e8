"""A file of steps on its own, so that training makes its features with the code that will serve them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from shadowserve.errors import BundleError, DataError
from shadowserve.models.core.graph import Graph, Matrix, Value
from shadowserve.models.drafts import read_steps
from shadowserve.models.front_end import Head, ModelFile
from shadowserve.models.inputs import Input
from shadowserve.models.manifest import Recipe
from shadowserve.models.model import Model
from shadowserve.models.preprocessing.build import needed_inputs


class _NoModel(ModelFile):
    engine = "preprocessing alone"

    def __init__(self, names: Sequence[str]) -> None:
        self.features = [Input(name, "number") for name in names]

    def build(self, graph: Graph, features: Sequence[Value]) -> Head:
        # It has a result whatever the features are, so that a row fails only where a step refuses it.
        return Head(graph.constant(0.0))


def make_features(steps: str | os.PathLike[str], rows: Any) -> Matrix:
    """A column for each of the `features` that a file of steps lists, from rows in any form that `predict` takes."""
    preprocessing = read_steps(Path(steps))
    if not preprocessing.features:
        raise BundleError(f"{Path(steps).name} must list its features.")
    file = _NoModel(preprocessing.features)
    inputs = tuple(msgspec.structs.replace(spec, optional=True) for spec in needed_inputs(preprocessing, file.features))
    model = Model(file, Recipe(inputs, preprocessing), bare=True)
    for row, problems in model.predict(rows).problems().items():
        raise DataError(f"Row {row + 1}: {'; '.join(map(str, problems))}.")
    return model.transform(rows)
