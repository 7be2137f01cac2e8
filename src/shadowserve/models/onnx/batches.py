"""Puts rows whose tensors differ in shape into batches."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shadowserve.models.onnx.feeds import Tensors

# A processor pays for each token of padding, and gains nothing from a batch that outgrows its cache.
_CPU_WASTE, _CPU_TOKENS, _CPU_BYTES = 0.1, 1024, 5 << 20
_GPU_WASTE, _GPU_TOKENS = 0.75, 16_384


def _length(row: Tensors, padding: Mapping[str, int]) -> int:
    return len(row[next(iter(padding))]) if padding else 0


def batches(rows: Mapping[int, Tensors], padding: Mapping[str, int], most: int, on_gpu: bool) -> Iterator[list[int]]:
    """Rows share a batch if their shapes are equal, or if a little padding makes them so."""
    waste, most_tokens = (_GPU_WASTE, _GPU_TOKENS) if on_gpu else (_CPU_WASTE, _CPU_TOKENS)
    kinds: dict[object, list[int]] = {}
    for index in sorted(rows, key=lambda index: _length(rows[index], padding)):
        shapes = tuple(tensor.shape for name, tensor in rows[index].items() if name not in padding)
        kinds.setdefault(shapes, []).append(index)
    for alike in kinds.values():
        batch = list[int]()
        tokens = 0
        size = sum(tensor.nbytes for tensor in rows[alike[0]].values())
        limit = most if on_gpu else min(most, _CPU_BYTES // size)
        for index in alike:
            length = _length(rows[index], padding)
            padded = length * (len(batch) + 1)
            if batch and (len(batch) >= limit or padded > most_tokens or tokens + length < (1 - waste) * padded):
                yield batch
                batch, tokens = [], 0
            batch.append(index)
            tokens += length
        yield batch


def stacked(rows: Sequence[Tensors], padding: Mapping[str, int]) -> Tensors:
    feed = {name: np.stack([row[name] for row in rows]) for name in rows[0] if name not in padding}
    for name, filler in padding.items():
        feed[name] = np.full((len(rows), max(len(row[name]) for row in rows)), filler, rows[0][name].dtype)
        for line, row in zip(feed[name], rows, strict=True):
            line[: len(row[name])] = row[name]
    return feed
