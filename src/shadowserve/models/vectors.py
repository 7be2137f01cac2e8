"""A field that holds a whole vector or tensor, and is spread over features: `pixels[0]`, `pixels[1]` and so on.

Preprocessing steps and every format then read those as they read any other column.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from shadowserve.errors import BundleError
from shadowserve.models.core.graph import Graph, Matrix, Value
from shadowserve.models.core.words import Words
from shadowserve.models.front_end import ModelFile
from shadowserve.models.inputs import Input
from shadowserve.models.preprocessing.steps import Preprocessing, Step

Shape = tuple[int, ...]


def element_names(name: str, shape: Sequence[int | None]) -> list[str]:
    """None for a tensor of no fixed size, which cannot be spread."""
    return [f"{name}[{index}]" for index in range(math.prod(size or 0 for size in shape))]


@dataclass(frozen=True)
class Spread:
    """The names of a model's features, if they were given, and the fields that several of them come from."""

    names: tuple[str, ...] | None = None
    shapes: Mapping[str, Shape] = field(default_factory=dict)

    def gathered(self, inputs: Sequence[Input]) -> list[Input]:
        """The inputs, with each field in the place of its elements."""
        owners = {element: name for name, shape in self.shapes.items() for element in element_names(name, shape)}
        found: dict[str, Input] = {}
        for spec in inputs:
            name = owners.get(spec.name)
            if name is not None and spec.type == "text":
                raise BundleError(f'"{name}" cannot be a vector, because the model reads text from it.')
            found.setdefault(
                name or spec.name, spec if name is None else Input(name, "tensor", shape=self.shapes[name])
            )
        return list(found.values())

    def elementwise(self, preprocessing: Preprocessing) -> Preprocessing:
        """A step on a whole field is one on each of its elements."""
        steps: list[Step] = []
        for step in preprocessing.steps:
            is_whole = len(step.sources()) == 1 and step.column in self.shapes and list(step.targets()) == [step.column]
            columns = element_names(step.column, self.shapes[step.column]) if is_whole else [step.column]
            steps += (msgspec.structs.replace(step, column=column) for column in columns)
        return Preprocessing(tuple(steps), preprocessing.features)


def spread(file: ModelFile, names: Sequence[str] | None, width: int | None = None) -> Spread:
    """`names` has one per feature, or one per tensor that the file takes, or says sizes, as in `embedding[384]`.

    `width` is the number of columns that they must come to, if a transformer stands in front of the model.
    """
    tensors = file.tensors if width in (None, len(file.features)) else {}
    width = width or len(file.features)
    if names is None and any(len(shape) > 1 and math.prod(shape) > 1 for shape in tensors.values()):
        names = list(tensors)
    if names is None or len(names) == width:
        return Spread(None if names is None else tuple(names))
    sized = [re.fullmatch(r"(.+)\[(\d{1,5})\]", name) for name in names]
    shapes = list(tensors.values()) or [(width,)]
    if any(sized) or len(names) != len(shapes):
        shapes = [() if match is None else (int(match[2]),) for match in sized]
        names = [name if match is None else match[1] for name, match in zip(names, sized, strict=True)]
    fields = {name: shape for name, shape in zip(names, shapes, strict=True) if math.prod(shape) > 1}
    features = (element_names(name, fields[name]) if name in fields else [name] for name in names)
    return Spread(tuple(name for group in features for name in group), fields)


def elements(graph: Graph, held: Value, spec: Input) -> dict[str, Value]:
    names = element_names(spec.name, spec.shape or ())
    gap = np.full(len(names), math.nan)

    def take(codes: Matrix, words: Words) -> Matrix:
        rows = [words.held(code).ravel() if code == code else gap for code in codes[:, 0].tolist()]
        return np.array(rows).reshape(len(codes), len(names))

    return dict(zip(names, graph.host(take, [held], len(names)), strict=True))
