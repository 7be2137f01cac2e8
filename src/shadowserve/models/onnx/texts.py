"""Texts, as the tokens of a model's own tokenizer."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from shadowserve.errors import ModelError, listing
from shadowserve.extras import extra
from shadowserve.models.inputs import Input
from shadowserve.models.media import TextSteps
from shadowserve.models.onnx.feeds import Port, Tensors, UnfitError

# Its own threads would only compete with the network's.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
with extra("text", "A model of texts"):
    from tokenizers import Tokenizer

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
        try:
            self._tokenizer = Tokenizer.from_str(tokenizer.decode("utf-8-sig"))
        except Exception as error:  # it raises no narrower kind
            raise ModelError(f"its tokenizer cannot be read: {error}") from None
        self._ports, length = ports, ports[0].shape[0]
        self.features = [Input(name, "text", free=True) for name in ("text", "text_pair")[: 1 + steps.pair]]
        limit = min(steps.max_tokens, length or steps.max_tokens)
        if limit <= self._tokenizer.num_special_tokens_to_add(steps.pair):
            raise ModelError(f"{limit} tokens leave no room for a text.")
        self._tokenizer.enable_truncation(limit, direction="left" if steps.cut_left else "right")
        self._tokenizer.no_padding()
        self.padding: dict[str, int] = {}
        if length is not None:
            if steps.pad_id is None:
                raise ModelError(f"it takes exactly {length} tokens, and its tokenizer names none to pad with.")
            direction = "left" if steps.pad_left else "right"
            self._tokenizer.enable_padding(direction=direction, pad_id=steps.pad_id, length=length)
        elif steps.pad_id is not None and not steps.pad_left and "attention_mask" in (port.name for port in ports):
            self.padding = {port.name: 0 for port in ports} | {"input_ids": steps.pad_id}

    def prepare(self, values: Sequence[Any]) -> Tensors:
        if None in values:
            raise UnfitError(_MISSING)
        if sum(map(len, values)) > MOST_CHARACTERS:
            raise UnfitError(_TOO_LONG)
        try:
            # Unlike `encode`, this lets other threads run.
            (encoding,) = self._tokenizer.encode_batch_fast([tuple(values) if len(values) > 1 else values[0]])
        except Exception:  # it raises no narrower kind
            raise UnfitError(_NOT_TEXT) from None
        if not len(encoding):
            raise UnfitError(_NO_TOKENS)
        return {port.name: np.array(getattr(encoding, _PARTS[port.name]), port.kind) for port in self._ports}
