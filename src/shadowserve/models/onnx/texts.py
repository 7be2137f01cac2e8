"""Texts, as the tokens of a model's own tokenizer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shadowserve.errors import ModelError, listing
from shadowserve.models.inputs import Input
from shadowserve.models.media import TextSteps
from shadowserve.models.onnx.feeds import Port, Tensors, UnfitError
from shadowserve.models.onnx.tokenizing import load_tokenizer

MOST_CHARACTERS = 1_000_000

_PARTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_MISSING = "missing"
_TOO_LONG = f"longer than {MOST_CHARACTERS:,} characters"
_NOT_TEXT = "the tokenizer cannot read it"
_NO_TOKENS = "has no tokens"


def token_ports(ports: Sequence[Port]) -> list[Port]:
    found = [port for port in ports if port.name in _PARTS]
    if "input_ids" not in (port.name for port in found) or any(len(port.shape) != 1 for port in found):
        raise ModelError(
            f"a tokenizer feeds {listing(_PARTS)}, each of the shape [rows, tokens], "
            f"and this graph takes: {listing(port.name for port in ports)}."
        )
    return found


class TextFeed:
    problems = (_MISSING, _TOO_LONG, _NOT_TEXT, _NO_TOKENS)

    def __init__(self, ports: Sequence[Port], steps: TextSteps, tokenizer: bytes) -> None:
        self._ports = ports
        self.features = [Input(name, "text", free=True) for name in ("text", "text_pair")[: 1 + steps.pair]]
        length = ports[0].shape[0]
        if length is not None and steps.pad_id is None:
            raise ModelError(f"it takes exactly {length} tokens, and its tokenizer names none to pad with.")
        self._encode = load_tokenizer(tokenizer, steps, length)
        self.padding: dict[str, int] = {}
        is_masked = "attention_mask" in (port.name for port in ports)
        if length is None and steps.pad_id is not None and not steps.pad_left and is_masked:
            self.padding = {port.name: 0 for port in ports} | {"input_ids": steps.pad_id}

    def prepare(self, values: Sequence[Any]) -> Tensors:
        if None in values:
            raise UnfitError(_MISSING)
        if sum(map(len, values)) > MOST_CHARACTERS:
            raise UnfitError(_TOO_LONG)
        try:
            encoding = self._encode(tuple(values) if len(values) > 1 else values[0])
        except Exception:  # it raises no narrower kind
            raise UnfitError(_NOT_TEXT) from None
        if not len(encoding):
            raise UnfitError(_NO_TOKENS)
        return {port.name: np.array(getattr(encoding, _PARTS[port.name]), port.kind) for port in self._ports}
