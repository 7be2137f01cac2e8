"""An ONNX model of a table's rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnxruntime

from shadowserve.errors import ModelError, listing
from shadowserve.models.core import links
from shadowserve.models.core.graph import Graph, Matrix, Value, first_fault
from shadowserve.models.core.words import Words
from shadowserve.models.front_end import Head
from shadowserve.models.inputs import Input, InputType
from shadowserve.models.onnx.description import Description
from shadowserve.names import as_text

_KINDS = {"float": np.float32, "double": np.float64, "float16": np.float16, "string": object, "bool": np.bool_}
_KINDS |= {name: np.dtype(name).type for name in ("int8", "uint8", "int16", "int32", "int64")}
_FATAL_ONLY = 4
_MOST_FEATURES = 100_000


@dataclass(frozen=True)
class _Tensor:
    name: str
    kind: Any
    columns: slice
    shape: tuple[int, ...]  # of one row


def read(content: bytes) -> "Network":
    description = Description(content)
    options = onnxruntime.SessionOptions()
    # Rows are spread over threads outside, and idle threads that spin would slow the gateway.
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no narrower base
        raise ModelError(f"ONNX Runtime cannot load it: {error}") from None
    return Network(session, description)


class Network:
    engine = "ONNX on ONNX Runtime, on the CPU"

    def __init__(self, session: Any, description: Description) -> None:
        self._session, self._may_stall = session, description.may_stall
        self._tensors: list[_Tensor] = []
        self.features: list[Input] = []
        self.named = True
        for tensor in session.get_inputs():
            self._add_input(tensor, description)
        if not self._tensors:
            raise ModelError("it has no inputs.")
        self._one_at_a_time = any(tensor.shape[0] == 1 for tensor in session.get_inputs())

        outputs = session.get_outputs()
        labels = [item.name for item in outputs if item.type in ("tensor(int64)", "tensor(int32)", "tensor(string)")]
        numbers = [item.name for item in outputs if "float" in item.type or "double" in item.type]
        if len(labels) > 1 or not (labels or numbers):
            raise ModelError(f"its outputs are not a label with scores: {listing(item.name for item in outputs)}.")
        self._outputs, self._has_label = labels + numbers, bool(labels)
        self._classes = description.classes(labels[0] if labels else None)
        self._learn_outputs(description, numbers)

    def _add_input(self, tensor: Any, description: Description) -> None:
        kind, shape = (_KINDS.get(tensor.type.removeprefix("tensor(").removesuffix(")")), tuple(tensor.shape[1:]))
        if kind is None or not tensor.shape or not all(isinstance(size, int) for size in shape):
            raise ModelError(
                f'the input "{tensor.name}" is a {tensor.type} of shape {tensor.shape}, not rows of a fixed width.'
            )
        if isinstance(tensor.shape[0], int) and tensor.shape[0] != 1:
            raise ModelError(
                f'the input "{tensor.name}" takes exactly {tensor.shape[0]} rows. Export it with a free first axis.'
            )
        start, width = len(self.features), math.prod(shape)
        if not 0 < width <= _MOST_FEATURES:
            raise ModelError(f'the input "{tensor.name}" must have 1 to {_MOST_FEATURES:,} values per row.')
        self._tensors.append(_Tensor(tensor.name, kind, slice(start, start + width), shape))
        role: InputType = "text" if kind is object else "boolean" if kind is np.bool_ else "number"
        if width == 1:
            self.features.append(
                Input(tensor.name, role, categories=description.categories(tensor.name), sanitised=True)
            )
        else:
            self.features += [Input(f"f{index}", role) for index in range(start, start + width)]
            self.named = False

    def _learn_outputs(self, description: Description, numbers: Sequence[str]) -> None:
        """Run a few rows: only results show whether scores are probabilities, and what a map's keys are."""
        words = Words()
        probe = np.repeat([[0.0], [1.0], [0.25]], len(self.features), axis=1)
        for index, feature in enumerate(self.features):
            if feature.categories or feature.type == "text":
                first = (feature.categories or [""])[0]
                probe[:, index] = words[first] if isinstance(first, str) else first
        try:
            answers = [self._session.run(self._outputs, self._feed(row[None], words)) for row in probe]
        except Exception as error:
            raise ModelError(f"ONNX Runtime cannot run it on a trial row: {error}") from None
        self._keys = next((list(part[0]) for part in answers[0] if isinstance(part, list)), None)
        if self._keys is not None:
            self._classes = tuple(map(as_text, self._keys))
        scores = np.concatenate([self._scores(answer, 1) for answer in answers])
        self._width = scores.shape[1]
        if self._width == 1:
            self._are_probabilities = description.maker(numbers[0]) == "Sigmoid"
        else:
            scores = scores[np.isfinite(scores).all(axis=1)]
            self._are_probabilities = bool(
                scores.size and (scores > -1e-4).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-3)
            )
        several = len(numbers) > 1 and not (self._are_probabilities and self._width == len(numbers))
        regressor = bool(numbers) and "Regressor" in (description.maker(numbers[0]) or "")
        if several or (
            self._width > 1 and (regressor or description.maker(numbers[0]) == "Sigmoid") and not self._has_label
        ):
            raise ModelError(f"it gives {self._width} separate results ({listing(numbers)}), and an answer has one.")
        if self._classes is None and (self._width > 1 or self._are_probabilities):
            self._classes = tuple(map(str, range(max(self._width, 2))))
        if self._classes is None and self._has_label:
            raise ModelError("it gives a label, but does not list its classes.")
        self._positions = {name: float(index) for index, name in enumerate(self._classes or ())}

    def _feed(self, matrix: Matrix, words: Words) -> dict[str, Any]:
        feed = {}
        for tensor in self._tensors:
            block: Any = matrix[:, tensor.columns]
            if tensor.kind is object:
                # Converters take the empty text as a missing one.
                block = [words.text(code) or "" for code in block.ravel().tolist()]
            feed[tensor.name] = np.ascontiguousarray(block, tensor.kind).reshape(len(matrix), *tensor.shape)
        return feed

    def _scores(self, answer: Sequence[Any], rows: int) -> Matrix:
        parts = [
            np.array([[row[key] for key in self._keys or ()] for row in part]) if isinstance(part, list) else part
            for part in answer[self._has_label :]
        ]
        if len(parts) == 1:
            return np.asarray(parts[0], np.float64).reshape(rows, -1)
        return np.column_stack([np.zeros((rows, 0)), *(part.reshape(rows, -1) for part in parts)])

    def _run(self, matrix: Matrix, words: Words) -> Matrix:
        """Per row: the label's position, then the scores. A row that the runtime refuses fails alone."""
        rows = len(matrix)
        results = np.full((rows, 1 + self._width), math.nan)
        if rows == 1 or (rows and not self._one_at_a_time):
            try:
                answer = self._session.run(self._outputs, self._feed(matrix, words))
            except MemoryError:
                raise
            except Exception:
                if rows == 1:
                    return results
            else:
                results[:, 1:] = self._scores(answer, rows)
                if self._has_label:
                    results[:, 0] = [self._positions.get(str(label), math.nan) for label in answer[0].ravel().tolist()]
                return results
        if rows:
            results[: rows // 2], results[rows // 2 :] = (
                self._run(half, words) for half in np.split(matrix, [rows // 2])
            )
        return results

    def build(self, graph: Graph, features: Sequence[Value]) -> Head:
        faults = []
        for tensor in self._tensors:
            if np.dtype(tensor.kind).kind in "iub":
                limits = np.iinfo(np.uint8 if tensor.kind is np.bool_ else tensor.kind)
                for feature, value in zip(self.features[tensor.columns], features[tensor.columns], strict=True):
                    fits = value.floor().equals(value) & (value >= limits.min) & (value < limits.max + 1)
                    faults.append(
                        graph.fault(~fits.fill(0), f"the model takes a whole number ({limits.dtype})", feature.name)
                    )
        head = self._head(graph, *graph.host(self._run, features, 1 + self._width))
        return replace(head, fault=first_fault(faults), may_stall=self._may_stall)

    def _head(self, graph: Graph, label: Value, *results: Value) -> Head:
        scores = list(results)
        if self._classes is None:
            return Head(scores[0])
        if self._width == 1 and len(self._classes) == 2:
            scores = [1.0 - scores[0] if self._are_probabilities else -scores[0], scores[0]]
        if len(scores) != len(self._classes):
            scores = []
        position = label if self._has_label else links.largest_at(scores)
        if not self._are_probabilities:
            # A label beside scores that are not numbers is no result.
            position = position.unless(graph.total(scores).is_missing())
            return Head(position, self._classes, margins=scores)
        return Head(position, self._classes, scores)

    def importance(self) -> Mapping[str, float]:
        return {}

    def verification(self) -> None:
        return None
