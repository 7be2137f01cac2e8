"""Runs rows through a graph: prepares them, batches them, and lets a bad one fail alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from shadowserve.errors import ModelError, listing
from shadowserve.models.core.graph import Matrix, NarrowFloat
from shadowserve.models.core.words import Words
from shadowserve.models.front_end import Setup
from shadowserve.models.inputs import Input, InputType
from shadowserve.models.onnx.batches import batches, stacked
from shadowserve.models.onnx.description import Description
from shadowserve.models.onnx.devices import Opened, blame_device
from shadowserve.models.onnx.feeds import Feed, Port, TensorFeed, Tensors, UnfitError

Reader = Callable[[Sequence[Any], int], Matrix]
"""From the outputs of some rows, and their number, to a line for each."""

_SORTED_BATCHES = 8  # of texts, which are prepared together so that those of like length can share a batch
_PREPARERS = ThreadPoolExecutor(8)


def _feeds(ports: Sequence[Port], setup: Setup) -> dict[str, Feed | None]:
    """By port; None for one that is spread over features. Several ports may share a feed."""
    feeds: dict[str, Feed | None] = {}
    if setup.steps.text is not None:
        from shadowserve.models.onnx.texts import TextFeed, token_ports

        own = token_ports(ports)
        feeds |= dict.fromkeys((port.name for port in own), TextFeed(own, setup.steps.text, setup.tokenizer))
    if setup.steps.image is not None:
        from shadowserve.models.onnx.images import ImageFeed

        own = [port for port in ports if len(port.shape) == 3]
        if len(own) != 1:
            shapes = listing(f"{port.name} {port.shape}" for port in ports)
            raise ModelError(f"an image processor feeds one input with three axes per row, and it has: {shapes}.")
        feeds[own[0].name] = ImageFeed(own[0], setup.steps.image)
    return {port.name: feeds.get(port.name) or (None if port.width else TensorFeed(port)) for port in ports}


class Runner:
    def __init__(
        self,
        opened: Opened,
        description: Description,
        setup: Setup,
        is_heavy: bool,
        narrowed: Mapping[str, NarrowFloat],
    ) -> None:
        self.session, self._site, self._placement = opened.session, opened.site, setup.placement
        ports = [Port.of(tensor, narrowed.get(tensor.name)) for tensor in self.session.get_inputs()]
        if not ports:
            raise ModelError("it has no inputs.")
        self.features: list[Input] = []
        self.tensors: dict[str, tuple[int, ...]] = {}
        self.columns: list[tuple[Port, slice]] = []
        self.feeds: dict[Feed, slice] = {}
        for port, feed in zip(ports, _feeds(ports, setup).values(), strict=True):
            start = len(self.features)
            if feed is None:
                self._add_columns(port, description)
                self.columns.append((port, slice(start, len(self.features))))
            elif feed not in self.feeds:
                self.features += feed.features
                self.tensors |= {feature.name: () for feature in feed.features}
                self.feeds[feed] = slice(start, len(self.features))
        self.problems = [(columns.start, text) for feed, columns in self.feeds.items() for text in feed.problems]
        self.padding = {name: filler for feed in self.feeds for name, filler in feed.padding.items()}
        self.most_rows = setup.placement.batch_rows if is_heavy else 1 << 62
        if description.mixes_rows or any(port.takes_one_row for port in ports):
            self.most_rows = 1
        self._has_pictures = setup.steps.image is not None
        self._window = setup.placement.batch_rows * (1 if self._has_pictures else _SORTED_BATCHES)

    def _add_columns(self, port: Port, description: Description) -> None:
        role: InputType = "text" if port.kind is object else "boolean" if port.kind is np.bool_ else "number"
        self.tensors[port.name] = tuple(size or 0 for size in port.shape)
        if port.width == 1:
            self.features.append(Input(port.name, role, categories=description.categories(port.name), sanitised=True))
        else:
            self.features += [Input(f"f{len(self.features) + index}", role) for index in range(port.width)]

    def _prepare(self, line: Sequence[float], words: Words) -> Tensors | int:
        """Or else the position of its problem."""
        tensors: Tensors = {}
        for feed, columns in self.feeds.items():
            try:
                tensors |= feed.prepare([words.held(code) for code in line[columns]])
            except UnfitError as error:
                return self.problems.index((columns.start, str(error)))
        return tensors

    def _feed(self, matrix: Matrix, words: Words, prepared: Sequence[Tensors]) -> Tensors:
        tensors = {port.name: port.columns(matrix[:, columns], words) for port, columns in self.columns}
        return tensors | stacked(prepared, self.padding) if prepared else tensors

    def trial(self, matrix: Matrix, words: Words, outputs: Sequence[str]) -> Any:
        """The outputs for some rows, as one batch. Raises whatever goes wrong."""
        prepared = []
        for line in matrix.tolist():
            if isinstance(outcome := self._prepare(line, words), int):
                raise UnfitError(self.problems[outcome][1])
            prepared.append(outcome)
        return self.session.run(outputs, self._feed(matrix, words, prepared))

    def run(self, matrix: Matrix, words: Words, outputs: Sequence[str], read: Reader, width: int) -> Matrix:
        """Per row: the position of its problem, if it has one of `problems`, and what `read` gives."""
        results = np.full((len(matrix), 1 + width), math.nan)

        def score(rows: Any, prepared: Sequence[Tensors]) -> None:
            part = matrix[rows]
            try:
                results[rows, 1:] = read(self.session.run(outputs, self._feed(part, words, prepared)), len(part))
            except MemoryError:
                raise
            except Exception as error:  # its exceptions share no narrower base
                if (half := len(part) // 2) == 0:
                    blame_device(error, self._site, self._placement)
                    return
                positions = np.arange(len(matrix))[rows]
                score(positions[:half], prepared[:half])
                score(positions[half:], prepared[half:])

        if not self.feeds:
            for start in range(0, len(matrix), self.most_rows):
                score(slice(start, start + self.most_rows), ())
            return results
        for start in range(0, len(matrix), self._window):
            lines, ready = matrix[start : start + self._window].tolist(), {}
            each = _PREPARERS.map if self._has_pictures and len(lines) > 1 else map
            for row, outcome in enumerate(each(lambda line: self._prepare(line, words), lines), start):
                if isinstance(outcome, int):
                    results[row, 0] = outcome
                else:
                    ready[row] = outcome
            for batch in batches(ready, self.padding, self.most_rows, self._site.on_gpu):
                score(batch, [ready[row] for row in batch])
        return results
