"""Tokens, which must not depend on the version of `tokenizers`. CI runs these on 1.x and on 0.23."""

import json

import pytest
import tokenizers

from shadowserve.errors import ModelError
from shadowserve.models.media import TextSteps
from shadowserve.models.onnx.tokenizing import load_tokenizer

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film"]
PAD, UNK, CLS, SEP, GOOD, BAD, FILM = range(len(WORDS))
BERT = {"type": "BertPreTokenizer"}
PUNCTUATION = {
    "type": "Sequence",
    "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Punctuation", "behavior": "Isolated"}],
}


def saved(**changes):
    """A tokenizer.json as 0.23 saves it, with a truncation and a padding that serving must override."""
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": PAD, "pad_type_id": 0, "pad_token": "[PAD]"}
    document = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": padding,
        "added_tokens": [],
        "pre_tokenizer": BERT,
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", CLS], "sep": ["[SEP]", SEP]},
        "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    return json.dumps(document | changes).encode()


def steps(limit=30, left=False, pair=False):
    return TextSteps("", limit, PAD, left, left, pair)


@pytest.mark.parametrize(
    ("settings", "length", "expected"),
    [
        (steps(), None, [CLS, GOOD, BAD, FILM, SEP]),
        (steps(4), None, [CLS, GOOD, BAD, SEP]),
        (steps(4, left=True), None, [CLS, BAD, FILM, SEP]),
        (steps(), 3, [CLS, GOOD, SEP]),
        (steps(), 6, [CLS, GOOD, BAD, FILM, SEP, PAD]),
        (steps(left=True), 6, [PAD, CLS, GOOD, BAD, FILM, SEP]),
    ],
)
def test_a_text_is_truncated_and_padded_as_the_bundle_says(settings, length, expected):
    encoding = load_tokenizer(saved(), settings, length)("good bad film")
    assert encoding.ids == expected
    assert encoding.attention_mask == [int(token != PAD) for token in expected]


def test_the_longer_text_of_a_pair_is_truncated():
    encoding = load_tokenizer(saved(), steps(6, pair=True), None)(("film", "good bad good bad"))
    assert encoding.ids == [CLS, FILM, SEP, GOOD, BAD, SEP]
    assert encoding.type_ids == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("settings", [steps(2), steps(3, pair=True)])
def test_a_limit_that_the_special_tokens_fill_is_refused(settings):
    with pytest.raises(ModelError, match="leave no room"):
        load_tokenizer(saved(), settings, None)


@pytest.mark.parametrize("pre_tokenizer", [BERT, PUNCTUATION])
def test_words_are_split_at_what_training_took_for_punctuation(pre_tokenizer):
    encode = load_tokenizer(saved(pre_tokenizer=pre_tokenizer), steps(), None)
    for mark in "!$[\\^`~\N{EM DASH}\N{IDEOGRAPHIC FULL STOP}\N{CANADIAN SYLLABICS CHI SIGN}\N{SHARADA SANDHI MARK}":
        assert encode(f"good{mark}film").ids == [CLS, GOOD, UNK, FILM, SEP], mark
    for mark in "\N{EURO SIGN}\N{ARABIC END OF TEXT MARK}\N{BENGALI ABBREVIATION SIGN}":
        assert encode(f"good{mark}film").ids == [CLS, UNK, SEP], mark


def test_a_file_of_the_newer_format_is_read_as_it_is_or_refused():
    if tokenizers.__version__.startswith("0."):
        with pytest.raises(ModelError, match=r"needs tokenizers 1\.0"):
            load_tokenizer(saved(version="2.0"), steps(), None)
    else:
        file = tokenizers.Tokenizer.from_str(saved().decode()).to_str().encode()
        encoding = load_tokenizer(file, steps(), None)("good\N{ARABIC END OF TEXT MARK}film")
        assert encoding.ids == [CLS, GOOD, UNK, FILM, SEP]


@pytest.mark.parametrize("file", [b"{", b"\xff", saved(pre_tokenizer={"type": "Unheard"})])
def test_a_damaged_file_is_refused(file):
    with pytest.raises(ModelError, match="tokenizer cannot be read"):
        load_tokenizer(file, steps(), None)
