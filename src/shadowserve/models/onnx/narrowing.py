"""Finds the inputs of an ONNX graph whose values are rounded to float32 or float16 before any arithmetic."""

import tempfile
from pathlib import Path

import onnx

from shadowserve.models.core.graph import OVERFLOWS_AT, NarrowFloat
from shadowserve.models.onnx.devices import save_as_run_on_cpu

_NARROW: dict[int, NarrowFloat] = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.FLOAT16: "float16"}
# Every value of these operators' data goes on as it is.
_COPYING = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Concat"}


def _as_written(graph: onnx.GraphProto) -> dict[str, NarrowFloat]:
    """By input, the narrowest float type that it has or is cast to. An input that stays float64 is left out."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in node.input if node.op_type == "Concat" else node.input[:1]:
            readers.setdefault(name, []).append(node)
    found = {}
    for tensor in graph.input:
        types = {tensor.type.tensor_type.elem_type}
        seen, waiting = {tensor.name}, [tensor.name]
        while waiting:
            for node in readers.get(waiting.pop(), ()):
                if node.op_type == "Cast":
                    types.update(attribute.i for attribute in node.attribute if attribute.name == "to")
                if node.op_type in {*_COPYING, "Cast"} and node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append(node.output[0])
        if narrow := [_NARROW[one] for one in types if one in _NARROW]:
            found[tensor.name] = min(narrow, key=OVERFLOWS_AT.__getitem__)
    return found


def narrow_inputs(graph: onnx.GraphProto, content: bytes, is_half: bool, on_gpu: bool) -> dict[str, NarrowFloat]:
    """By input, the narrowest float type that its values take where the graph runs.

    `graph` is the file's own, and `content` is what is run, which `is_half` if it was converted to float16.
    On a CPU, ONNX Runtime runs most float16 operators in float32, and drops the casts in front of them.
    """
    found = _as_written(graph)
    if is_half:
        found = dict.fromkeys(found, "float16")
    if on_gpu or "float16" not in found.values():
        return found
    with tempfile.TemporaryDirectory() as folder:
        save_as_run_on_cpu(content, path := Path(folder, "model.onnx"))
        return _as_written(onnx.load_model(path).graph)
