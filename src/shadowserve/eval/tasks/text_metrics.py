"""Figures for texts, each against its best reference. Chinese and Japanese characters each count as a word."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from shadowserve.errors import DataError
from shadowserve.eval.tasks.units import OfSums, mean_of
from shadowserve.extras import extra

_CHARACTERS = "\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff01-\uff65\U00020000-\U0002fa1f"
_WORD = re.compile(rf"[{_CHARACTERS}]|[^\s{_CHARACTERS}]+")
_UNSPACED = re.compile(f"[{_CHARACTERS}]")
_EMPTY = "every reference is empty"

Figures = Iterator[tuple[str, OfSums]]


@dataclass(frozen=True)
class Texts:
    outputs: Sequence[str]
    references: Sequence[Sequence[str]]
    is_unspaced: bool  # some reference is in a script without spaces
    encoder: str | None

    def each(self, measure: Callable[[str, Sequence[str]], Any]) -> Any:
        return np.array(list(map(measure, self.outputs, self.references, strict=True)), np.float64).reshape(
            len(self.outputs), -1
        )


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def is_unspaced(text: str) -> bool:
    return _UNSPACED.search(text) is not None


def edits(texts: Texts) -> Figures:
    """An error rate is all the edits over the whole length of the references."""

    def nearest(split: Callable[[str], Sequence[str]]) -> Callable[[str, Sequence[str]], tuple[int, int]]:
        def measure(output: str, references: Sequence[str]) -> tuple[int, int]:
            own = split(output)
            return min((Levenshtein.distance(own, one), len(one)) for one in map(split, references))

        return measure

    yield "exact_match", mean_of(texts.each(lambda output, references: output in references)[:, 0] > 0)
    yield "character_error_rate", OfSums(texts.each(nearest(str)), _EMPTY)
    yield "word_error_rate", OfSums(texts.each(nearest(words)), _EMPTY)
    distances = texts.each(
        lambda output, references: min(Levenshtein.normalized_distance(output, one) for one in references)
    )
    yield "normalized_edit_distance", mean_of(distances[:, 0])


def bleu(texts: Texts) -> Figures:
    with extra("text", "BLEU"):
        from sacrebleu.metrics.bleu import BLEU

    scorer = BLEU(tokenize="zh" if texts.is_unspaced else "13a", effective_order=True, force=True)

    def counts(output: str, references: Sequence[str]) -> list[float]:
        score = scorer.sentence_score(output, references)
        return [*score.counts, *score.totals, score.sys_len, score.ref_len]

    def of_corpus(*sums: Any) -> float:
        """The penalty for brevity is applied here, since sacrebleu takes no weighted lengths."""
        score = BLEU.compute_bleu(list(sums[:4]), list(sums[4:8]), 1, 1, "exp").score
        return float(score * math.exp(min(1 - sums[9] / max(sums[8], 1e-9), 0))) if sums[9] else math.nan

    yield "bleu", OfSums(texts.each(counts), _EMPTY, of_corpus)


def ter(texts: Texts) -> Figures:
    with extra("text", "TER"):
        from sacrebleu.metrics.ter import TER

    scorer = TER(normalized=texts.is_unspaced, asian_support=texts.is_unspaced)

    def counts(output: str, references: Sequence[str]) -> tuple[float, float]:
        score: Any = scorer.sentence_score(output, references)
        return 100 * score.num_edits, score.ref_length

    yield "ter", OfSums(texts.each(counts), _EMPTY)


def _bare_words(text: str) -> list[str]:
    """rouge-score's own tokenizer does the same with a to z, and drops every other letter."""
    return words("".join(one if unicodedata.category(one)[0] in "LMN" else " " for one in text.lower()))


def rouge(texts: Texts) -> Figures:
    with extra("text", "ROUGE"):
        from rouge_score.rouge_scorer import RougeScorer

    tokenizer = SimpleNamespace(tokenize=_bare_words)
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=tokenizer)
    found = texts.each(
        lambda output, references: [one.fmeasure for one in scorer.score_multi(references, output).values()]
    )
    yield from zip(("rouge_1", "rouge_2", "rouge_l"), map(mean_of, found.T), strict=True)


def meteor(texts: Texts) -> Figures:
    """Words match by their spelling or their stem. Synonyms would need WordNet, which is a download."""
    with extra("text", "METEOR"):
        from nltk.stem import PorterStemmer
        from nltk.translate.meteor_score import meteor_score

    options = {
        "stemmer": SimpleNamespace(stem=cache(PorterStemmer().stem)),
        "wordnet": SimpleNamespace(synsets=lambda _: []),
    }
    yield (
        "meteor",
        mean_of(
            texts.each(lambda output, references: meteor_score(map(words, references), words(output), **options))[:, 0]
        ),
    )


def bertscore(texts: Texts) -> Figures:
    """The F1, with no weighting or rescaling. An empty text scores 0."""
    with extra("bertscore", "BERTScore"):
        import bert_score

    name, _, layer = (texts.encoder or "").partition("@")
    if not layer.isdecimal() and name not in bert_score.utils.model2layers:
        raise DataError(f"bert-score knows no best layer of {name}. Name one, as in --bertscore {name}@6.")
    pairs = [(at, one) for at, output in enumerate(texts.outputs) for one in texts.references[at] if output and one]
    values = np.zeros(len(texts.outputs))
    if pairs:
        outputs = [texts.outputs[at] for at, _ in pairs]
        references = [one for _, one in pairs]
        try:
            scores = bert_score.score(outputs, references, name, int(layer) if layer.isdecimal() else None)[2]
        except OSError as error:
            raise DataError(f"The model {name} cannot be loaded: {error}") from None
        np.maximum.at(values, [at for at, _ in pairs], scores.numpy())
    yield "bertscore", mean_of(values)
