"""A graph made ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shadowserve.models.core import kernel, ops
from shadowserve.models.core.graph import HostFunction, Matrix, Value
from shadowserve.models.core.layout import lay_out, needed
from shadowserve.models.core.words import Words


@dataclass(frozen=True)
class _Call:
    function: HostFunction
    operands: slice  # of its stage's outputs
    results: slice  # of the widened input


@dataclass(frozen=True)
class _Stage:
    """One run of the kernel, and the host functions whose operands it gives."""

    pool: NDArray[np.uint32]
    width: int
    calls: list[_Call]


class Program:
    """Computes some values of a graph from a matrix with a column per input. Safe to share among threads."""

    def __init__(self, outputs: Sequence[Value], inputs: int) -> None:
        self.width = len(outputs)
        self._inputs = self._columns = inputs
        self._stages: list[_Stage] = []
        values = needed(outputs, {})
        parts = [value for value in values if value.operation == ops.PART]

        # Host functions' results become further columns of the input for the stages that follow.
        given: dict[Value, int] = {}
        for hosts in _rounds(values):
            operands: list[Value] = []
            calls: dict[Value, _Call] = {}
            for host in hosts:
                function, results = host.detail
                taken = slice(len(operands), len(operands) + len(host.operands))
                calls[host] = _Call(function, taken, slice(self._columns, self._columns + results))
                operands += host.operands
                self._columns += results
            self._stages.append(_Stage(lay_out(operands, given), len(operands), list(calls.values())))
            for part in parts:
                if call := calls.get(part.operands[0]):
                    given[part] = call.results.start + part.detail
        self._pool = lay_out(outputs, given)

    def run(self, inputs: Matrix, words: Words) -> Matrix:
        rows, columns = inputs.shape
        if columns != self._inputs:
            raise ValueError(f"the program takes {self._inputs} columns, not {columns}")
        if self._stages:
            inputs = self._run_hosts(inputs, words)
        outputs = np.empty((rows, self.width))
        kernel.run(self._pool, inputs, outputs)
        return outputs

    def _run_hosts(self, inputs: Matrix, words: Words) -> Matrix:
        widened = np.empty((len(inputs), self._columns))
        widened[:, : self._inputs] = inputs
        for stage in self._stages:
            operands = np.empty((len(inputs), stage.width))
            kernel.run(stage.pool, widened, operands)
            for call in stage.calls:
                with np.errstate(all="ignore"):
                    widened[:, call.results] = call.function(operands[:, call.operands], words)
        return widened


def _rounds(values: Sequence[Value]) -> list[list[Value]]:
    """Host functions, grouped so that each needs only those of earlier groups."""
    depth: dict[Value, int] = {}
    rounds: dict[int, list[Value]] = {}
    for value in values:
        depth[value] = max((depth[operand] for operand in value.operands), default=0)
        if value.operation == ops.HOST:
            rounds.setdefault(depth[value], []).append(value)
            depth[value] += 1
    return [rounds[index] for index in sorted(rounds)]
