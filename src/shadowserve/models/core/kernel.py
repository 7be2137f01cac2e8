"""The compiled interpreter. It is the same for every model, so it is compiled once and kept on disk."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Final, cast

import numba
import numpy as np
from numpy.typing import NDArray

from shadowserve.models.core import ops
from shadowserve.models.core.forest_kernel import run_forest
from shadowserve.models.core.machine import Pointer, compiled, pointer, shift, signed

# The first words of a pool. Those that name an array hold its offset, in words.
INPUT_COUNT, INPUTS, INSTRUCTION_COUNT, INSTRUCTIONS, REGISTER_COUNT, OUTPUTS, SCRATCH_SIZE = range(HEADER_WORDS := 7)
_ALIGNMENT: Final = 64
_TILE: Final = 8  # rows that are read together, and that keep registers from falling into the same cache sets


@compiled
def _arithmetic(operation: int, out: Pointer, a: Pointer, b: Pointer, c: Pointer, rows: int) -> None:
    if operation == ops.SINGLE:
        for i in range(rows):
            out[i] = np.float32(a[i])
    elif operation == ops.ADD:
        for i in range(rows):
            out[i] = a[i] + b[i]
    elif operation == ops.SUBTRACT:
        for i in range(rows):
            out[i] = a[i] - b[i]
    elif operation == ops.MULTIPLY:
        for i in range(rows):
            out[i] = a[i] * b[i]
    elif operation == ops.DIVIDE:
        for i in range(rows):
            out[i] = a[i] / b[i]
    elif operation == ops.MINIMUM:
        for i in range(rows):
            out[i] = a[i] if (a[i] <= b[i]) | (a[i] != a[i]) else b[i]
    elif operation == ops.MAXIMUM:
        for i in range(rows):
            out[i] = a[i] if (a[i] >= b[i]) | (a[i] != a[i]) else b[i]
    elif operation == ops.LESS:
        for i in range(rows):
            out[i] = 1.0 if a[i] < b[i] else (0.0 if a[i] >= b[i] else np.nan)
    elif operation == ops.LESS_EQUAL:
        for i in range(rows):
            out[i] = 1.0 if a[i] <= b[i] else (0.0 if a[i] > b[i] else np.nan)
    elif operation == ops.EQUAL:
        for i in range(rows):
            out[i] = np.nan if (a[i] != a[i]) | (b[i] != b[i]) else np.float64(a[i] == b[i])
    elif operation == ops.AND:
        for i in range(rows):
            out[i] = 0.0 if (a[i] == 0) | (b[i] == 0) else a[i] * b[i]
    elif operation == ops.OR:
        for i in range(rows):
            out[i] = 1.0 if (a[i] == 1) | (b[i] == 1) else a[i] + b[i]
    elif operation == ops.COALESCE:
        for i in range(rows):
            present, fallback = a[i], b[i]
            out[i] = present if present == present else fallback
    elif operation == ops.SELECT:
        for i in range(rows):
            condition, yes, no = a[i], b[i], c[i]
            out[i] = no if condition == 0 else (yes if condition == condition else np.nan)
    elif operation == ops.IS_MISSING:
        for i in range(rows):
            out[i] = np.float64(a[i] != a[i])
    elif operation == ops.ABSOLUTE:
        for i in range(rows):
            out[i] = abs(a[i])
    else:
        for i in range(rows):
            out[i] = _function(operation, a[i], b[i])


@compiled
def _function(operation: int, a: float, b: float) -> float:
    if operation == ops.EXP:
        return math.exp(a)
    if operation == ops.FLOOR:
        return float(np.floor(a))
    if operation == ops.SQRT:
        return math.sqrt(a)
    if operation == ops.LOG:
        return math.log(a)
    if operation == ops.TANH:
        return math.tanh(a)
    if operation == ops.ERFC:
        return math.erfc(a)
    return math.pow(a, b) if a == a and b == b else np.nan


@compiled
def _look_up(operation: int, out: Pointer, numbers: Pointer, a: Pointer, size: int, rows: int) -> None:
    if operation == ops.TABLE:
        for i in range(rows):
            index = a[i] - numbers[0]
            if index >= 0 and index < size and a[i] == np.floor(a[i]):
                out[i] = numbers[2 + signed(index)]
            else:
                out[i] = numbers[1] if index == index else np.nan
    else:
        for i in range(rows):
            low, high = 0, size
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if numbers[middle] <= a[i] else (low, middle)
            out[i] = low if a[i] == a[i] else np.nan


@compiled
def _sum_terms(
    operation: int, out: Pointer, numbers: Pointer, terms: Pointer, registers: Pointer, stride: int, rows: int
) -> None:
    count, single = signed(terms[0]), terms[1]
    for i in range(rows):
        out[i] = numbers[count]
    for term in range(count):
        a, number = shift(registers, terms[2 + term] * stride), numbers[term]
        if operation == ops.DISTANCE:
            for i in range(rows):
                out[i] += (a[i] - number) * (a[i] - number)
        elif single:
            for i in range(rows):
                out[i] = np.float32(out[i]) + np.float32(a[i] * number)
        else:
            for i in range(rows):
                out[i] += a[i] * number


@compiled
def _first_overflow(out: Pointer, numbers: Pointer, terms: Pointer, registers: Pointer, stride: int, rows: int) -> None:
    count = signed(terms[0])
    limit = numbers[count]
    for i in range(rows):
        out[i] = np.nan
    for term in range(count - 1, -1, -1):
        a, number = shift(registers, terms[2 + term] * stride), numbers[term]
        # Counting is quicker than writing, and nearly always finds nothing.
        found = 0
        for i in range(rows):
            found += abs(a[i]) >= limit
        for i in range(rows if found else 0):
            out[i] = number if abs(a[i]) >= limit else out[i]


def _build(digest: str) -> Callable[[NDArray[np.uint32], NDArray[np.float64], NDArray[np.float64]], None]:
    # Numba notices changes to this file alone, but keys its cache on closures: hence the digest.
    def run(words: NDArray[np.uint32], inputs: NDArray[np.float64], outputs: NDArray[np.float64]) -> None:
        """Run a pool's instructions. Both matrices have a line per row, and may have any strides."""
        _ = digest
        pool, total = pointer(words, np.uint32), inputs.shape[0]
        stride = min(total, ops.BLOCK + _TILE)
        memory = np.empty(pool[SCRATCH_SIZE] + 8 * stride * pool[REGISTER_COUNT] + _ALIGNMENT, np.uint8)
        scratch = shift(pointer(memory, np.uint8), -signed(memory.ctypes.data) % _ALIGNMENT)
        registers = pointer(shift(scratch, pool[SCRATCH_SIZE]), np.float64)
        for start in range(0, total, ops.BLOCK):
            rows = min(total - start, ops.BLOCK)
            for first in range(0, rows, _TILE):
                for index in range(pool[INPUT_COUNT]):
                    out, column = shift(registers, index * stride), pool[pool[INPUTS] + index]
                    for i in range(first, min(first + _TILE, rows)):
                        out[i] = inputs[np.uint64(start + i), column]
            for index in range(pool[INSTRUCTION_COUNT]):
                word = shift(pool, pool[INSTRUCTIONS] + ops.WIDTH * index)
                operation, out = signed(word[0]), shift(registers, word[1] * stride)
                if operation < ops.INPUT:
                    a, b = shift(registers, word[2] * stride), shift(registers, word[3] * stride)
                    _arithmetic(operation, out, a, b, shift(registers, word[4] * stride), rows)
                elif operation == ops.FOREST:
                    run_forest(pool, shift(pool, word[2]), shift(pool, word[3]), registers, stride, rows, scratch)
                else:
                    numbers = pointer(shift(pool, word[2]), np.float64)
                    if operation == ops.CONSTANT:
                        for i in range(rows):
                            out[i] = numbers[0]
                    elif operation <= ops.SEARCH:
                        _look_up(operation, out, numbers, shift(registers, word[3] * stride), signed(word[4]), rows)
                    elif operation == ops.OVERFLOW:
                        _first_overflow(out, numbers, shift(pool, word[3]), registers, stride, rows)
                    else:
                        _sum_terms(operation, out, numbers, shift(pool, word[3]), registers, stride, rows)
            for column in range(outputs.shape[1]):
                result = shift(registers, pool[pool[OUTPUTS] + column] * stride)
                for i in range(rows):
                    outputs[np.uint64(start + i), column] = result[i]
        memory[0] = 0  # Numba frees an array after its last use, and pointers do not count as one.

    matrix = numba.types.Array(numba.float64, 2, "A")
    signature = numba.void(numba.uint32[::1], matrix.copy(readonly=True), matrix)
    return cast(Callable[..., None], numba.njit(signature, cache=True, nogil=True, error_model="numpy")(run))


def _digest() -> str:
    names = ("ops.py", "machine.py", "forest_kernel.py")
    return hashlib.sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in names)).hexdigest()


run = _build(_digest())
