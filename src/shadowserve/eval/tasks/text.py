"""Texts that a model wrote, against one or more references. A blank output is an empty text."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from shadowserve.errors import DataError, ProjectError, listing
from shadowserve.eval.options import TableOptions
from shadowserve.eval.tasks import text_metrics
from shadowserve.eval.tasks.base import LOSS, Metric
from shadowserve.eval.tasks.text_metrics import Texts
from shadowserve.eval.tasks.units import OfSums, Units, task_of_sums
from shadowserve.files.labels import read_ids
from shadowserve.files.table import TableFile
from shadowserve.names import as_text

_MEASURES = {
    text_metrics.edits: {
        "character_error_rate": LOSS,
        "word_error_rate": LOSS,
        "normalized_edit_distance": Metric(-1),
        "exact_match": Metric(),
    },
    text_metrics.bleu: {"bleu": Metric(high=100)},
    text_metrics.rouge: dict.fromkeys(("rouge_1", "rouge_2", "rouge_l"), Metric()),
    text_metrics.meteor: {"meteor": Metric()},
    text_metrics.ter: {"ter": Metric(-1, high=math.inf)},
    text_metrics.bertscore: {"bertscore": Metric(low=-1)},
}
METRICS = {name: metric for own in _MEASURES.values() for name, metric in own.items()}
_MOST_WORDS = {"ter": 200, "rouge_l": 3000, "meteor": 3000}  # in one text, since their time grows much faster


def _text(value: object) -> str:
    return "" if value is None else unicodedata.normalize("NFC", as_text(value)).strip()


def _references(file: TableFile, table: pa.Table, names: Sequence[str]) -> list[list[str]]:
    columns = zip(*(table[file.require(name)].to_pylist() for name in names), strict=True)
    cells = ([one for cell in line for one in (cell if isinstance(cell, list) else [cell])] for line in columns)
    return [[_text(one) for one in line if one is not None] for line in cells]


def _figures(texts: Texts, wanted: Sequence[str], warnings: set[str]) -> Iterator[tuple[str, OfSums | str]]:
    longest = max(
        len(text_metrics.words(one)) for one in (*texts.outputs, *(one for some in texts.references for one in some))
    )
    for measure, own in _MEASURES.items():
        reason, is_asked = None, not own.keys().isdisjoint(wanted)
        if measure is text_metrics.bertscore:
            reason = None if texts.encoder else "it needs a model, given with --bertscore"
            is_asked = True
        elif wanted and not is_asked and measure is not text_metrics.edits:
            reason = "--metric does not name it"
        elif not is_asked and longest > min(_MOST_WORDS.get(name, math.inf) for name in own):
            warnings.add(
                reason := f"{', '.join(own)}: this is slow on a text of {longest:,} words. Ask for it with --metric."
            )
        try:
            yield from measure(texts) if reason is None else dict.fromkeys(own, reason).items()
        except ProjectError as error:
            if is_asked:
                raise
            warnings.add(str(error))
            yield from dict.fromkeys(own, str(error)).items()


def read(path: Path, options: TableOptions) -> Units:
    if unknown := [name for name in options.metrics if name not in METRICS]:
        raise DataError(f'There is no metric "{unknown[0]}". The metrics are: {listing(METRICS)}.')
    names = options.label_columns or ["label"]
    table = (file := TableFile(path, [*names, *options.scores], encoding=options.encoding)).read()
    if not len(table):
        raise DataError(f"{file.name} has no rows.")
    if options.labels is None:
        references = _references(file, table, names)
    else:
        # Several lines with one id are several references.
        given = (other := TableFile(options.labels, [*names, options.id or "id"], encoding=options.encoding)).read()
        by_id = dict[str, list[str]]()
        ours, theirs = (
            read_ids(rows[one.require(options.id or "id")], one.name).to_pylist()
            for one, rows in ((file, table), (other, given))
        )
        for name, some in zip(theirs, _references(other, given, names), strict=True):
            by_id.setdefault(name, []).extend(some)
        references = [by_id.get(name, []) if name is not None else [] for name in ours]
    is_labelled = np.array(list(map(bool, references)))
    warnings = set[str]()
    figures = {}
    scored = {}
    is_unspaced = any(text_metrics.is_unspaced(one) for some in references for one in some)
    for name in options.scores:
        outputs = [
            _text(one) if some else ""
            for one, some in zip(table[file.require(name)].to_pylist(), references, strict=True)
        ]
        figures[name] = dict(
            _figures(
                Texts(outputs, [some or [""] for some in references], is_unspaced, options.bertscore),
                options.metrics,
                warnings,
            )
        )
        errors = file.find(f"error:{name}")
        scored[name] = np.ones(len(table), bool) if errors is None else table[errors].is_null().to_numpy()
    task = task_of_sums(METRICS, next(iter(options.metrics), "character_error_rate"), figures)
    return Units(task, table, is_labelled, scored, warnings=sorted(warnings))
