"""A model that is ready to score: inputs, preprocessing and the model file, compiled as one program."""

import math
import os
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from shadowserve.errors import BundleError, DataError, ModelError, listing
from shadowserve.models.binding import Binder, Failures
from shadowserve.models.columns import bind_columns, select_columns
from shadowserve.models.core import links
from shadowserve.models.core.graph import Graph, Matrix, Value, first_fault
from shadowserve.models.core.ops import BLOCK
from shadowserve.models.core.program import Program
from shadowserve.models.core.words import Words
from shadowserve.models.front_end import Head, ModelFile
from shadowserve.models.inputs import Input, RowError
from shadowserve.models.json_rows import Json, JsonBinder
from shadowserve.models.manifest import Manifest, Recipe
from shadowserve.models.preprocessing.build import build_features
from shadowserve.models.result import Outputs, Result
from shadowserve.models.trials import made_up
from shadowserve.names import find_class

Task = Literal["binary", "multiclass", "regression"]

_COLUMN_ROWS = 8192
_TENSOR_ROWS = 512
_MATRIX_BLOCKS = 1024
SLOW_SECONDS = 0.0005
_OPPOSITES = {"0": "1", "1": "0", "yes": "no", "no": "yes", "true": "false", "false": "true"}
_NO_FAILURES: Failures = {}


class Model:
    """Made by `shadowserve.load` and `shadowserve.pack`. Safe to share among threads."""

    def __init__(self, file: ModelFile, recipe: Recipe, bare: bool = False) -> None:
        self.recipe, self.inputs, self.engine = recipe, recipe.inputs, file.engine
        self.manifest: Manifest | None = None
        self.path = Path()
        self.threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.binder = Binder(recipe.inputs, bare)
        self._array_columns = recipe.columns or [spec.name for spec in self.inputs]

        graph = Graph()
        self._words = graph.words
        columns, fault = build_features(graph, recipe.inputs, recipe.preprocessing, file.features)
        self._features = [column.value for column in columns]
        head = _reinterpret(file.build(graph, self._features), recipe)
        weights = file.importance()
        self.importance: dict[str, float] = {}  # by input
        for column, feature in zip(columns, file.features, strict=True):
            if feature.name in weights:
                self.importance[column.source] = self.importance.get(column.source, 0) + weights[feature.name]
        self.classes, self.may_stall = _classes(head, recipe), head.may_stall
        self.site = head.site
        self.is_heavy = head.is_heavy
        self.gives_margins = bool(head.margins)
        self.embeds = bool(head.embedding)
        if self.is_heavy:
            self.threads = 1
        self.task: Task = "regression" if not self.classes else "multiclass"
        if len(self.classes) == 2 and not head.clusters:
            self.task = "binary"
        self.positive = self._find_positive()
        self._compile(graph, head, fault)

    @property
    def name(self) -> str:
        """`name:version`, or a bare file's name."""
        return self.path.name if self.manifest is None else f"{self.manifest.name}:{self.manifest.version}"

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.task}, {self.engine}>"

    def __fspath__(self) -> str:
        return str(self.path)

    def _find_positive(self) -> int | None:
        positive = self.recipe.positive
        if positive is None:
            return None
        if self.task == "regression":
            raise BundleError(
                "This model gives a number, not classes. To treat it as binary, add --score-direction "
                "higher or lower (points or margins) or --logits (log odds); otherwise drop --positive."
            )
        if self.task != "binary":
            raise BundleError(f"--positive is for binary models, and this one has: {listing(self.classes)}.")
        position = find_class(positive, self.classes)
        if position is None:
            raise BundleError(
                f'The model has no class "{positive}". Its classes are: {listing(self.classes)}. '
                "To give them other names, list those in that order with --classes."
            )
        return position

    def _score(self, head: Head) -> Value | None:
        if self.positive is None:
            return None
        if self.recipe.score_direction is None:
            return head.probabilities[self.positive] if head.probabilities else None
        if head.classes and not head.margins:
            raise BundleError("--score-direction is for points or margins, and this model gives neither.")
        return head.margins[self.positive] if head.classes else head.value

    def _compile(self, graph: Graph, head: Head, earlier_fault: Value | None) -> None:
        score = self._score(head)
        checked = graph.total([head.value, *head.probabilities, *([] if score is None else [score])])
        no_result = graph.fault((checked - checked).is_missing(), "the model gives no result for this row")
        fault = first_fault([earlier_fault, head.fault, no_result])
        assert fault is not None
        sound = fault.is_missing()
        results = [head.value, graph.constant(math.nan) if score is None else score, *head.probabilities, *head.reasons]
        categorical = {
            spec.name: _unseen(graph, index, spec) for index, spec in enumerate(self.inputs) if spec.categories
        }
        columns = [fault, *(sound.select(value, math.nan) for value in (*results, *head.embedding))]
        embedding = slice(len(columns) - len(head.embedding), len(columns))
        columns += categorical.values()
        self._program = Program(columns, len(self.inputs))
        reasons = 3 + len(head.probabilities)
        self.outputs = Outputs(
            classes=self.classes if head.classes else (),
            has_score=score is not None,
            probabilities=slice(3, reasons) if head.probabilities else None,
            reasons=slice(reasons, reasons + len(head.reasons)),
            embedding=embedding,
            unseen=slice(embedding.stop, None),
            categorical=tuple(categorical),
            problems=list(graph.problems),
            reason_texts={code: text for text, code in graph.words.items()} if head.reasons else {},
        )

    def binder_beside(self, others: Collection[str]) -> JsonBinder:
        """A binder for an endpoint whose other models use some names."""
        return JsonBinder(Binder(self.inputs, self.binder.bare, others))

    def score_json(self, rows: Sequence[Json], binder: JsonBinder) -> Result:
        """Score rows that are JSON objects."""
        words = Words(self._words)
        return self._finish(self._program, *binder.rows(rows, words), words)

    def words(self) -> Words:
        return Words(self._words)

    def score_matrix(self, matrix: Matrix, words: Words) -> Result:
        """Score rows that were bound with some `words()`."""
        return self._finish(self._program, matrix, _NO_FAILURES, words)

    def warm_up(self) -> float:
        """Score made-up rows a few times. Returns the seconds that each row adds to a small batch."""
        row = {spec.name: made_up(spec, 1) for spec in self.inputs}
        text, binder = msgspec.json.encode(row), JsonBinder(self.binder)
        alone = self.seconds_for([text], binder)
        return alone if alone > SLOW_SECONDS else self.seconds_for([text] * 32, binder) / 32

    def seconds_for(self, rows: Sequence[Json], binder: JsonBinder) -> float:
        """This thread's processor time for some rows, which other processes' work does not inflate."""
        spans: list[float] = []
        clock = time.perf_counter if self.site.on_gpu else time.thread_time
        while len(spans) < 2 or (len(spans) < 7 and sum(spans) < 0.02):
            started = clock()
            self.score_json(rows, binder)
            spans.append(clock() - started)
        return sorted(spans)[(len(spans) - 1) // 2]

    def _finish(self, program: Program, matrix: Matrix, failures: Failures, words: Words) -> Result:
        if not failures:
            return Result(self.outputs, program.run(matrix, words), failures)
        sound = np.ones(len(matrix), bool)
        sound[list(failures)] = False
        lines = np.full((len(matrix), program.width), math.nan)
        lines[sound] = program.run(matrix[sound], words)
        return Result(self.outputs, lines, failures)

    def predict(self, rows: Any) -> Result:
        """Score a dict, a list of dicts, a DataFrame, an Arrow table or a 2-D array."""
        if isinstance(rows, dict):
            try:
                line = self.binder.matrix(self.binder.row(rows, words := Words(self._words)), 1)
                return Result(self.outputs, self._program.run(line, words), _NO_FAILURES)
            except RowError:
                rows = [rows]
        return self._run(self._program, rows)

    def transform(self, rows: Any) -> Matrix:
        """What the model itself reads after preprocessing, a column per feature. Text is a code."""
        return self._run(Program(self._features, len(self.inputs)), [rows] if isinstance(rows, dict) else rows).lines

    def _run(self, program: Program, rows: Any) -> Result:
        if isinstance(rows, list | tuple):
            if all(isinstance(row, Mapping) for row in rows):
                words = Words(self._words)
                return self._finish(program, *self.binder.rows(rows, words), words)
            if any(isinstance(row, Mapping) for row in rows):
                raise DataError("A list of rows must hold only dicts, or only lists of values.")
            rows = np.fromiter(rows, object) if self.binder.held and len(self.inputs) == 1 else np.array(rows, object)
        columns = select_columns(self.binder, rows, self._array_columns)
        # A part of a matrix should stay in the cache, while separate columns each cost a call per part.
        size = _COLUMN_ROWS if columns.matrix is None else BLOCK * (1 + _MATRIX_BLOCKS // (len(self.inputs) + 32))
        size = _TENSOR_ROWS if self.binder.held else size

        def run_part(start: int) -> Result:
            words = Words(self._words)
            part = slice(start, start + size)
            return self._finish(program, *bind_columns(self.binder, columns, part, words), words)

        if columns.rows <= size:
            return run_part(0)
        starts = range(0, columns.rows, size)
        lines = np.empty((columns.rows, program.width))
        failures: Failures = {}
        with ThreadPoolExecutor(self.threads) as pool:
            for start, result in zip(starts, pool.map(run_part, starts), strict=True):
                lines[start : start + size] = result.lines
                failures |= {start + row: problems for row, problems in result.failures.items()}
        return Result(self.outputs, lines, failures)


def _unseen(graph: Graph, column: int, spec: Input) -> Value:
    known = [graph.words[category] if isinstance(category, str) else category for category in spec.categories or ()]
    return (~graph.input(column).is_in(known)).fill(0)


def _reinterpret(head: Head, recipe: Recipe) -> Head:
    """Turn log odds into probabilities, if the recipe says that the model gives log odds."""
    if not recipe.logits:
        return head
    if head.margins:
        return replace(head, probabilities=links.softmax(head.margins), margins=())
    if head.classes:
        raise BundleError("--logits is for a model that gives log odds, and this one does not.")
    second = links.logistic(head.value)
    return replace(head, value=head.value > 0, classes=("0", "1"), probabilities=[1.0 - second, second])


def _classes(head: Head, recipe: Recipe) -> tuple[str, ...]:
    classes = head.classes
    if recipe.score_direction is not None and not classes:
        if recipe.positive is None:
            raise BundleError("--score-direction needs --positive, to name the class that the score points to.")
        classes = (_OPPOSITES.get(recipe.positive, f"not {recipe.positive}"), recipe.positive)
    if recipe.classes is not None and len(set(recipe.classes)) != len(classes):
        raise BundleError(f"--classes must give {len(classes)} different names, for: {listing(classes)}.")
    if len(set(classes)) != len(classes):
        raise ModelError(f"The model has two classes with one name: {listing(classes)}.")
    return recipe.classes or classes
