"""Turns the part of a graph that some outputs need into a pool of instructions."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from shadowserve.models.core import kernel, ops
from shadowserve.models.core.forest_layout import ForestLayout
from shadowserve.models.core.graph import Value
from shadowserve.models.core.pool import Pool


def needed(outputs: Iterable[Value], given: Mapping[Value, int]) -> list[Value]:
    """The values that the outputs are made from, each after its operands, stopping at given ones."""
    found, waiting = set(outputs), list(outputs)
    while waiting:
        value = waiting.pop()
        if value not in given:
            fresh = set(value.operands) - found
            found |= fresh
            waiting += fresh
    return sorted(found, key=lambda value: value.order)


def lay_out(outputs: Sequence[Value], given: Mapping[Value, int]) -> NDArray[np.uint32]:
    """The pool that computes some outputs. Given values are read from those columns of the input."""
    values = needed(outputs, given)
    given = {
        value: given.get(value, value.detail) for value in values if value in given or value.operation == ops.INPUT
    }
    layout = _Layout(given)
    last_user = {operand: value for value in values if value not in given for operand in value.operands}
    kept = set(outputs)
    for value in (value for value in values if value not in given):
        layout.add(value)
        for operand in dict.fromkeys(value.operands):
            if last_user[operand] is value and operand not in kept:
                layout.release(operand)
    return layout.finish(outputs)


class _Layout:
    def __init__(self, inputs: Mapping[Value, int]) -> None:
        self._columns = list(inputs.values())
        self._pool = Pool()
        self._pool.add([0] * kernel.HEADER_WORDS)
        self._instructions: list[list[int]] = []
        self._registers = {value: register for register, value in enumerate(inputs)}
        self._parts: dict[Value, list[int]] = {}
        self._free: list[int] = []
        self._count = max(len(inputs), 1)  # a tree that is one leaf reads register 0
        self._scratch = 0

    def _take(self) -> int:
        if not self._free:
            self._free.append(self._count)
            self._count += 1
        return self._free.pop()

    def release(self, value: Value) -> None:
        if value in self._registers:
            self._free.append(self._registers[value])

    def _emit(self, value: Value, operation: int, *arguments: int) -> None:
        self._registers[value] = self._take()
        self._instructions.append([operation, self._registers[value], *arguments, 0, 0, 0][: ops.WIDTH])

    def add(self, value: Value) -> None:
        operation, detail, pool = value.operation, value.detail, self._pool
        if operation == ops.PART:
            self._registers[value] = self._parts[value.operands[0]][detail]
            return
        operands = [self._registers[operand] for operand in value.operands]
        if operation < ops.INPUT:
            self._emit(value, operation, *operands)
        elif operation == ops.CONSTANT:
            self._emit(value, operation, pool.add([float.fromhex(detail)], np.float64))
        elif operation in (ops.TABLE, ops.SEARCH):
            # A table is its first key, the result for other keys, and its items. A search is its edges.
            size = len(detail) - (2 if operation == ops.TABLE else 0)
            self._emit(value, operation, pool.add(detail, np.float64), operands[0], size)
        elif operation in (ops.LINEAR, ops.DISTANCE):
            # A number per term and the start; then the count, whether to add in float32, and the terms.
            numbers = np.frombuffer(detail[0])
            if len(numbers) != len(operands) + 1:
                raise ValueError("a sum needs one number per term")
            terms = [len(operands), detail[1], *operands]
            self._emit(value, operation, pool.add(numbers, np.float64), pool.add(terms))
        elif operation == ops.OVERFLOW:
            # Laid out as a sum is, with a code per term and the limit.
            codes, limit = detail
            terms = [len(operands), 0, *operands]
            self._emit(value, operation, pool.add([*codes, limit], np.float64), pool.add(terms))
        else:
            forest = ForestLayout(detail, operands, pool)
            self._scratch = max(self._scratch, forest.scratch)
            self._parts[value] = [self._take() for _ in detail.bases]
            self._instructions.append([ops.FOREST, 0, forest.header, pool.add(self._parts[value]), 0])

    def finish(self, outputs: Sequence[Value]) -> NDArray[np.uint32]:
        header = {
            kernel.INPUT_COUNT: len(self._columns),
            kernel.INPUTS: self._pool.add(self._columns),
            kernel.INSTRUCTION_COUNT: len(self._instructions),
            kernel.INSTRUCTIONS: self._pool.add(self._instructions),
            kernel.REGISTER_COUNT: self._count,
            kernel.OUTPUTS: self._pool.add([self._registers[output] for output in outputs]),
            kernel.SCRATCH_SIZE: self._scratch,
        }
        words = self._pool.words()
        words[list(header)] = list(header.values())
        return words
