"""An ONNX model: what its outputs mean, and its place in the core's graph."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shadowserve.errors import ModelError, listing
from shadowserve.models.core import links
from shadowserve.models.core.graph import Graph, Matrix, Value, first_fault
from shadowserve.models.core.words import Words
from shadowserve.models.front_end import Head, ModelFile, Setup
from shadowserve.models.inputs import to_number
from shadowserve.models.onnx.description import Description, half_precision
from shadowserve.models.onnx.devices import Opened, blame_device, open_graph
from shadowserve.models.onnx.narrowing import narrow_inputs
from shadowserve.models.onnx.runner import Runner
from shadowserve.models.trials import FREE_SIZES, made_up
from shadowserve.names import as_text

_MOST_EMBEDDED = 16_384
_NOISE = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}  # by which rounding can make a row differ in a batch


def read(content: bytes, setup: Setup) -> Network:
    description, steps = Description(content), setup.steps
    is_heavy = description.is_heavy or steps.image is not None or steps.text is not None
    content = half_precision(content) if steps.precision == "fp16" else content
    opened = open_graph(content, setup.placement, steps.precision, is_heavy)
    narrowed = narrow_inputs(description.graph, content, steps.precision == "fp16", opened.site.on_gpu)
    return Network(Runner(opened, description, setup, is_heavy, narrowed), opened, description, setup, is_heavy)


class Network(ModelFile):
    def __init__(self, runner: Runner, opened: Opened, description: Description, setup: Setup, is_heavy: bool) -> None:
        self._runner = runner
        self.features, self.tensors = runner.features, runner.tensors
        self.named = all(port.width == 1 for port, _ in runner.columns)
        self.engine = f"ONNX on ONNX Runtime, on {opened.site.device if opened.site.on_gpu else 'the CPU'}"
        self._site, self._setup = opened.site, setup
        self._is_heavy = is_heavy or bool(runner.feeds)
        self._may_stall = description.may_stall

        embedding, outputs = setup.steps.embedding, runner.session.get_outputs()
        if embedding is not None and embedding not in (item.name for item in outputs):
            raise ModelError(f'it has no output "{embedding}". It has: {listing(item.name for item in outputs)}.')
        outputs = [item for item in outputs if item.name != embedding]
        labels = [item.name for item in outputs if item.type in ("tensor(int64)", "tensor(int32)", "tensor(string)")]
        numbers = [item.name for item in outputs if "float" in item.type or "double" in item.type]
        if len(labels) > 1 or not (labels or numbers):
            raise ModelError(f"its outputs are not a label with scores: {listing(item.name for item in outputs)}.")
        self._scored = slice(len(labels), len(labels) + len(numbers))
        self._has_label = bool(labels)
        self._outputs = labels + numbers + ([] if embedding is None else [embedding])
        self._classes = description.classes(labels[0] if labels else None)
        with np.errstate(all="ignore"):
            probe, words, answers = self._try()
            self._learn_outputs(description, numbers, answers)
            self._learn_batching(probe, words, answers)
            if self._site.on_gpu:
                self._reserve(probe, words)

    def _try(self) -> tuple[Matrix, Words, list[Any]]:
        """Run a few rows: only results show whether scores are probabilities, and what a map's keys are."""
        words, failure = Words(), None
        for size in FREE_SIZES if any(None in (one.shape or ()) for one in self.features) else FREE_SIZES[:1]:
            rows = [[to_number(one, made_up(one, turn, size), words) for one in self.features] for turn in range(3)]
            try:
                probe = np.array(rows)
                return probe, words, [self._runner.trial(line[None], words, self._outputs) for line in probe]
            except Exception as error:
                blame_device(failure := error, self._site, self._setup.placement)
        raise ModelError(f"ONNX Runtime cannot run it on a trial row: {failure}")

    def _learn_outputs(self, description: Description, numbers: Sequence[str], answers: Sequence[Any]) -> None:
        self._keys = next((list(part[0]) for part in answers[0] if isinstance(part, list)), None)
        if self._keys is not None:
            self._classes = tuple(map(as_text, self._keys))
        lines = [self._scores(answer, 1) for answer in answers]
        self._width, self._embedded = lines[0].shape[1], 0
        if any(line.shape != lines[0].shape for line in lines):
            raise ModelError(
                f"the size of its result ({listing(numbers)}) depends on the input, and an answer has one."
            )
        if (embedding := self._setup.steps.embedding) is not None:
            self._embedded, *others = {np.size(answer[-1]) for answer in answers}
            if others or not 0 < self._embedded <= _MOST_EMBEDDED:
                raise ModelError(f'"{embedding}" must have the same size for each row, up to {_MOST_EMBEDDED:,}.')
        scores = np.concatenate(lines)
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
            raise ModelError(
                f"it gives {self._width} separate results ({listing(numbers)}), and an answer has one."
                + (" If one of them is an embedding, name it with --embedding." if several else "")
            )
        if self._classes is None and (self._width > 1 or self._are_probabilities):
            self._classes = tuple(map(str, range(max(self._width, 2))))
        if self._classes is None and self._has_label:
            raise ModelError("it gives a label, but does not list its classes.")
        self._positions = {name: float(index) for index, name in enumerate(self._classes or ())}

    def _learn_batching(self, probe: Matrix, words: Words, answers: Sequence[Any]) -> None:
        """If padding or its neighbours change a row's result, the graph is given one row at a time."""
        runner, noise = self._runner, _NOISE[self._setup.steps.precision]
        if runner.most_rows == 1:
            return
        alone = np.concatenate([self._read(answer, 1) for answer in answers])[:, 1:]
        try:
            together = self._read(runner.trial(probe, words, self._outputs), len(probe))[:, 1:]
        except Exception:
            runner.most_rows = 1
            return
        if not np.allclose(together, alone, noise, noise * np.abs(np.nan_to_num(alone)).max(initial=0), True):
            runner.most_rows = 1

    def _reserve(self, probe: Matrix, words: Words) -> None:
        """Memory that a session has used stays its own, so a full batch now keeps it from other processes."""
        text = self._setup.steps.text
        longest = words["a " * (text.max_tokens if text else 0)]
        line = [longest if feature.free else code for code, feature in zip(probe[1], self.features, strict=True)]
        self._run(np.array([line] * self._setup.placement.batch_rows), words)

    def _scores(self, answer: Sequence[Any], rows: int) -> Matrix:
        parts = [
            np.array([[row[key] for key in self._keys or ()] for row in part]) if isinstance(part, list) else part
            for part in answer[self._scored]
        ]
        if len(parts) == 1:
            return np.asarray(parts[0], np.float64).reshape(rows, -1)
        return np.column_stack([np.zeros((rows, 0)), *(part.reshape(rows, -1) for part in parts)])

    def _read(self, answer: Sequence[Any], rows: int) -> Matrix:
        """Per row: the label's position, the scores, and the embedding."""
        lines = np.empty((rows, 1 + self._width + self._embedded))
        lines[:, 0] = math.nan
        lines[:, 1 : 1 + self._width] = self._scores(answer, rows)
        if self._has_label:
            lines[:, 0] = [self._positions.get(str(label), math.nan) for label in answer[0].ravel().tolist()]
        if self._embedded:
            lines[:, -self._embedded :] = answer[-1].reshape(rows, -1)
        return lines

    def _run(self, matrix: Matrix, words: Words) -> Matrix:
        return self._runner.run(matrix, words, self._outputs, self._read, 1 + self._width + self._embedded)

    def build(self, graph: Graph, features: Sequence[Value]) -> Head:
        faults: list[Value | None] = []
        for port, columns in self._runner.columns:
            if (limits := port.limits) is not None:
                for value in features[columns]:
                    fits = value.floor().equals(value) & (value >= limits.min) & (value < limits.max + 1)
                    problem = f"the model takes a whole number ({limits.dtype})"
                    faults.append(graph.fault(~fits.fill(0), problem, graph.sources.get(value)))
            elif port.narrowed_to is not None and port.kind is not object:
                faults.append(graph.overflow(features[columns], port.narrowed_to))
        unfit, label, *results = graph.host(self._run, features, 2 + self._width + self._embedded)
        for position, (column, problem) in enumerate(self._runner.problems):
            faults.append(graph.fault(unfit.equals(position), problem, graph.sources.get(features[column])))
        return replace(
            self._head(graph, label, results[: self._width]),
            fault=first_fault(faults),
            embedding=results[self._width :],
            may_stall=self._may_stall,
            is_heavy=self._is_heavy,
            site=self._site,
        )

    def _head(self, graph: Graph, label: Value, scores: list[Value]) -> Head:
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
