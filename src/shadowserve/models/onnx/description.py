"""What an ONNX file says about itself that ONNX Runtime does not tell: classes, categories and outputs."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from shadowserve.errors import ModelError
from shadowserve.names import as_text

_UNCHANGING = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_OPEN_ENDED = {"Loop", "Scan", "If", "Range", "ConstantOfShape", "Expand", "Tile"}  # their work can depend on values
# These take their scale from all the rows of a batch.
_MIXING = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_HEAVY_WEIGHTS = 500_000
_CLASS_ATTRIBUTES = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if isinstance(content, Message) else content:
                yield from _tensors(part)


def _plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def half_precision(content: bytes) -> bytes:
    """The same graph, computing in float16 between inputs and outputs of their own types."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    with warnings.catch_warnings(action="ignore"):
        model = convert_float_to_float16(onnx.load_model_from_string(content), keep_io_types=True)
    return bytes(model.SerializeToString())


class Description:
    def __init__(self, content: bytes) -> None:
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError:
            raise ModelError("it is not a whole ONNX file; it may have been cut short.") from None
        for tensor in _tensors(model):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise ModelError(
                    f'the tensor "{tensor.name}" is external data, in another file. A bundle holds one file: '
                    "save it with onnx.save(onnx.load(old), new, save_as_external_data=False)."
                )
        self.is_heavy = sum(math.prod(tensor.dims) for tensor in _tensors(model)) >= _HEAVY_WEIGHTS
        self.graph = model.graph
        nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
        self.may_stall = any(node.op_type in _OPEN_ENDED for node in nodes)
        self.mixes_rows = any(node.op_type in _MIXING for node in nodes)
        self._makers = {name: node for node in model.graph.node for name in node.output}

    def _origin(self, name: str, through: set[str] = _UNCHANGING) -> str:
        """The tensor that another is a copy of."""
        for _ in self._makers:
            if name not in self._makers or self._makers[name].op_type not in through:
                break
            name = self._makers[name].input[0]
        return name

    def maker(self, output: str) -> str | None:
        node = self._makers.get(self._origin(output))
        return None if node is None else str(node.op_type)

    def classes(self, label: str | None) -> tuple[str, ...] | None:
        """The class of each column of probabilities, if the file lists them."""
        node = self._makers.get(self._origin(label)) if label else None
        if node is not None and node.op_type in ("ArrayFeatureExtractor", "Gather"):
            for tensor in self.graph.initializer:
                if tensor.name == node.input[0]:
                    return tuple(as_text(_plain(item)) for item in onnx.numpy_helper.to_array(tensor).ravel())
        if node is not None:
            for attribute in node.attribute:
                if attribute.name in _CLASS_ATTRIBUTES:
                    return tuple(as_text(_plain(item)) for item in onnx.helper.get_attribute_value(attribute))
        return None

    def categories(self, name: str) -> tuple[str | float, ...] | None:
        """What an encoder that reads one input knows."""
        for node in self.graph.node:
            if node.op_type in ("OneHotEncoder", "LabelEncoder") and self._origin(node.input[0]) == name:
                for attribute in node.attribute:
                    if attribute.name.startswith(("cats_", "keys_")) and attribute.name != "keys_tensor":
                        items = map(_plain, onnx.helper.get_attribute_value(attribute))
                        return tuple(item if isinstance(item, str) else float(item) for item in items if item == item)
        return None
