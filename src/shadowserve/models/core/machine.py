"""What Numba lacks: raw pointers, and a vector of one byte per row, for many rows.

Pointers carry no length and no reference count, which keeps a one-row call short. The kernels stay in
bounds because `layout.py` and `forest_layout.py` compute every index that they follow. The vector is
portable LLVM, which lowers it to the widest registers that the processor has.
"""

from collections.abc import Callable
from typing import Any, Final, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.types.misc import CPointer
from numba.extending import intrinsic, models, register_model

LANES: Final = 128  # more would not stay in the registers of AVX2

type Pointer = Any
# Signed, since Numba makes a float of the sum of a signed and an unsigned word.
signed: Callable[[Any], int] = cast(Any, np.int64)

_BYTES = ir.VectorType(ir.IntType(8), LANES)
_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, LANES)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def _emitted(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="ShadowserveLanes")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _BYTES)


register_model(_LanesType)(_LanesModel)
_LANES = _LanesType()


@_emitted
def pointer(_: Any, source: Any, kind: Any) -> Any:
    """The start of an array or another pointer, read as items of a NumPy type."""
    result = CPointer(kind.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(source, types.Array):
            start = context.make_array(source)(context, builder, start).data
        return builder.bitcast(start, context.get_value_type(result))

    return result(source, kind), emit


@_emitted
def shift(_: Any, start: Any, items: Any) -> Any:
    """A pointer that is some items further on."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [context.cast(builder, arguments[1], items, types.int64)])

    return start(start, items), emit


@_emitted
def narrow(_: Any, value: Any, like: Any) -> Any:
    """A number in the type that a pointer holds."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], value, like.dtype)

    return like.dtype(value, like), emit


@_emitted
def choose(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """A choice made without a branch, for conditions that the processor cannot predict."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), emit


def _repeat(builder: Any, word: Any, count: int) -> Any:
    shape = ir.VectorType(_WORD, count)
    first = builder.insert_element(ir.Constant(shape, ir.Undefined), word, _WORD(0))
    return builder.shuffle_vector(first, first, ir.Constant(shape, None))


@_emitted
def zero_lanes(_: Any) -> Any:
    return _LANES(), lambda *_: ir.Constant(_BYTES, None)


def _spread(builder: Any, word: Any) -> Any:
    """A word that is one byte four times over, as that byte in every lane."""
    return builder.bitcast(_repeat(builder, word, LANES // 4), _BYTES)


@_emitted
def load_lanes(_: Any, plane: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.load(builder.bitcast(arguments[0], _BYTES.as_pointer()), align=1)

    return _LANES(plane), emit


@_emitted
def mask_lanes(_: Any, lanes: Any, mask: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.and_(arguments[0], _spread(builder, arguments[1]))

    return _LANES(lanes, types.uint32), emit


@_emitted
def advance_lanes(_: Any, lanes: Any, tested: Any, step: Any) -> Any:
    """Move to `target` the lanes that are at `source` and have `tested > limit`. `step` points at those three."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        current, bytes_, start = arguments
        limit, source, target = (_spread(builder, builder.load(builder.gep(start, [_WORD(at)]))) for at in range(3))
        moves = builder.and_(builder.icmp_signed(">", bytes_, limit), builder.icmp_signed("==", current, source))
        return builder.select(moves, target, current)

    return _LANES(lanes, tested, step), emit


@_emitted
def store_lanes(_: Any, lanes: Any, base: Any, destination: Any) -> Any:
    """Write `base + lane` as one word per lane."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        words = builder.add(builder.zext(arguments[0], _WORDS), _repeat(builder, arguments[1], LANES))
        builder.store(words, builder.bitcast(arguments[2], _WORDS.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(lanes, types.uint32, destination), emit
