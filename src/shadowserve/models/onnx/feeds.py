"""How a row's features become the tensors of a graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import OVERFLOWS_AT, Matrix, NarrowFloat
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input

Tensors = dict[str, NDArray[Any]]

_KINDS = {"float": np.float32, "double": np.float64, "float16": np.float16, "string": object, "bool": np.bool_}
_KINDS |= {name: np.dtype(name).type for name in ("int8", "uint8", "int16", "int32", "int64")}
_MOST_COLUMNS = 100_000
_MOST_SPREAD = 4096  # values of a tensor that has several axes


@dataclass(frozen=True)
class Port:
    """An input of the graph."""

    name: str
    kind: Any
    shape: tuple[int | None, ...]  # of one row; None where any size will do
    takes_one_row: bool
    narrowed_to: NarrowFloat | None = None  # if its values are rounded to that, on the way in or by the graph

    @classmethod
    def of(cls, tensor: Any, narrowed_to: NarrowFloat | None = None) -> Port:
        kind = _KINDS.get(tensor.type.removeprefix("tensor(").removesuffix(")"))
        if kind is None or not tensor.shape or 0 in tensor.shape:
            raise ModelError(f'the input "{tensor.name}" is a {tensor.type} of shape {tensor.shape}, not rows.')
        rows, *shape = (size if isinstance(size, int) and size > 0 else None for size in tensor.shape)
        if rows not in (1, None):
            raise ModelError(f'the input "{tensor.name}" takes exactly {rows} rows. Export it with a free first axis.')
        return cls(tensor.name, kind, tuple(shape), rows == 1, narrowed_to)

    @property
    def width(self) -> int:
        """The number of features that it is spread over; 0 if it is too large for that, or has no fixed size."""
        width = math.prod(size or 0 for size in self.shape)
        return width if width <= (_MOST_COLUMNS if len(self.shape) < 2 else _MOST_SPREAD) else 0

    @property
    def limits(self) -> np.iinfo[Any] | None:
        """If it takes whole numbers."""
        return np.iinfo(np.uint8 if self.kind is np.bool_ else self.kind) if np.dtype(self.kind).kind in "iub" else None

    def columns(self, block: Matrix, words: Words) -> NDArray[Any]:
        # Converters take the empty text as a missing one.
        values = [words.text(code) or "" for code in block.ravel().tolist()] if self.kind is object else block
        return np.ascontiguousarray(values, self.kind).reshape(len(block), *(size or 0 for size in self.shape))


class UnfitError(Exception):
    """A value that a feed cannot take. The message is one of that feed's `problems`."""


class Feed(Protocol):
    """Makes tensors of values that are not spread over features."""

    @property
    def features(self) -> Sequence[Input]: ...

    @property
    def problems(self) -> Sequence[str]: ...

    @property
    def padding(self) -> dict[str, int]:
        """For the tensors that may be lengthened to share a batch: the filler."""

    def prepare(self, values: Sequence[Any]) -> Tensors:
        """One row's tensors, without the axis of rows. Raises UnfitError."""


class TensorFeed:
    """A tensor that is passed on as it was sent."""

    def __init__(self, port: Port) -> None:
        if port.kind is object:
            raise ModelError(f'the input "{port.name}" takes a list of texts for each row, which is not covered.')
        self._port, self.padding = port, dict[str, int]()
        self.features = [Input(port.name, "tensor", shape=port.shape)]
        kind = np.dtype(port.kind) if port.limits is not None else port.narrowed_to or "float64"
        self.problems = ["missing, or has missing values", f"has values that {kind} cannot hold"]
        self._limit = math.inf if port.narrowed_to is None else OVERFLOWS_AT[port.narrowed_to]

    def prepare(self, values: Sequence[Any]) -> Tensors:
        if values[0] is None or np.isnan(values[0]).any():
            raise UnfitError(self.problems[0])
        tensor = values[0].astype(self._port.kind)
        if not (np.abs(values[0]) < self._limit if self._port.limits is None else tensor == values[0]).all():
            raise UnfitError(self.problems[1])
        return {self._port.name: tensor}
