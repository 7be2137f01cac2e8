"""A tokenizer.json as a function from a text to its tokens, through Hugging Face's `tokenizers`.

Version 1.0 of that library changed its API, and `transformers` 5 accepts only 0.23. Both are supported, so that
Shadowserve can be installed in the environment that trains the model.
"""

import os
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from shadowserve.errors import ModelError
from shadowserve.extras import extra
from shadowserve.models.media import TextSteps

with extra("text", "A model of texts"):
    import tokenizers

type Encoder = Callable[[str | tuple[str, ...]], Any]
"""Takes a text or a pair of texts, and returns a `tokenizers.Encoding`. Other threads can run meanwhile."""

# What 0.23 calls punctuation: ASCII's symbols, and category P as of Unicode 8, which still had these last two.
# Version 1.0 follows a newer Unicode, and so would split words at 142 characters where training did otherwise.
_PUNCTUATION_V0 = r"[[!-/:-@\[-`{-~][\p{P}&&\p{Age=8.0}]\x{166D}\x{111C9}]"


class _Header(msgspec.Struct):
    """The format of a tokenizer.json: "1.0" if `tokenizers` 0.x saved it, and "2.0" if 1.x did."""

    version: str = "1.0"


def load_tokenizer(file: bytes, steps: TextSteps, length: int | None) -> Encoder:
    """Load the content of a tokenizer.json, with the truncation of `steps` in place of the file's own.

    `length` is the number of tokens that the graph takes, if that is fixed. Only then are the tokens padded.
    """
    limit = min(steps.max_tokens, length or steps.max_tokens)
    try:
        document = file.decode("utf-8-sig")
        is_from_v0 = msgspec.json.decode(document, type=_Header).version == "1.0"
        if not hasattr(tokenizers, "CompiledTokenizer"):
            if not is_from_v0:
                raise ModelError(f"its tokenizer needs tokenizers 1.0 or later, and this is {tokenizers.__version__}.")
            return _encoder_v0(tokenizers.Tokenizer.from_str(document), steps, limit, length)
        tokenizer = tokenizers.Tokenizer.from_str(document)
        if is_from_v0:
            tokenizer.pre_tokenizer = _with_v0_punctuation(tokenizer.pre_tokenizer)
        return _encoder_v1(tokenizer, steps, limit, length)
    except ModelError:
        raise
    except Exception as error:  # 0.23 raises no narrower kind
        raise ModelError(f"its tokenizer cannot be read: {error}") from None


def _with_v0_punctuation(step: Any) -> Any:
    """Return a pre-tokenizer of 1.x that splits words where `step` split them in 0.23."""
    kinds = tokenizers.pre_tokenizers
    punctuation = tokenizers.Regex(_PUNCTUATION_V0)
    match step:
        case kinds.BertPreTokenizer():
            return kinds.Sequence([kinds.WhitespaceSplit(), kinds.Split(punctuation, "isolated")])
        case kinds.Punctuation():
            return kinds.Split(punctuation, step.behavior)
        case kinds.Sequence():
            return kinds.Sequence([_with_v0_punctuation(part) for part in step])
    return step


def _encoder_v1(tokenizer: Any, steps: TextSteps, limit: int, length: int | None) -> Encoder:
    tokenizers.set_max_threads(1)  # its own threads would only compete with the network's
    tokenizer.truncation = None
    tokenizer.padding = None
    compiled = tokenizer.compile()
    empty = ("", "") if steps.pair else ""
    _check_room(limit, len(compiled.encode(empty)) - len(compiled.encode(empty, add_special_tokens=False)))
    truncation = tokenizers.Truncation(limit, direction=_side(steps.cut_left))
    padding = None
    if length is not None:
        padding = tokenizers.Padding(direction=_side(steps.pad_left), pad_id=steps.pad_id, length=length)
    return lambda text: compiled.encode(text, truncation=truncation, padding=padding)


def _encoder_v0(tokenizer: Any, steps: TextSteps, limit: int, length: int | None) -> Encoder:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    _check_room(limit, tokenizer.num_special_tokens_to_add(steps.pair))
    tokenizer.enable_truncation(limit, direction=_side(steps.cut_left))
    tokenizer.no_padding()
    if length is not None:
        tokenizer.enable_padding(direction=_side(steps.pad_left), pad_id=steps.pad_id, length=length)
    # In this version, `encode` would hold the GIL.
    return lambda text: tokenizer.encode_batch_fast([text])[0]


def _check_room(limit: int, special_tokens: int) -> None:
    if limit <= special_tokens:
        raise ModelError(f"{limit} tokens leave no room for a text.")


def _side(is_left: bool) -> Literal["left", "right"]:
    return "left" if is_left else "right"
