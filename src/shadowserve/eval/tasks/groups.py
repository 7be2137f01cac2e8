"""Candidates in groups, one group for each subject, as ranking and matching read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shadowserve.errors import DataError
from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Numbers, present
from shadowserve.eval.tasks.units import sum_by
from shadowserve.files.labels import read_ids
from shadowserve.files.numbers import MISSING_WORDS
from shadowserve.files.table import TableFile, floats
from shadowserve.names import class_key, read_grade


@dataclass(frozen=True)
class Groups:
    """A line per candidate. A higher score is better, and a candidate without one comes last."""

    group: NDArray[np.intp]
    relevance: Numbers  # 0 for a candidate that has no label
    scores: Mapping[str, Numbers]
    unoffered: list[Numbers]  # for each group, the relevance of those that its label names and that were no candidates

    @property
    def count(self) -> int:
        return len(self.unoffered)

    def total(self, values: NDArray[np.floating] | NDArray[np.bool_]) -> Numbers:
        return sum_by(self.group, values, self.count)

    @cached_property
    def relevant(self) -> Numbers:
        return np.asarray(self.total(self.relevance > 0) + np.fromiter(map(len, self.unoffered), float, self.count))

    def ordered(self, model: str) -> tuple[NDArray[np.intp], Numbers]:
        """The lines by group, and in it from the best; and their scores. Ties keep the order that they came in."""
        scores = np.where(present(self.scores[model]), self.scores[model], -np.inf)
        order = np.lexsort((-scores, self.group))
        return order, scores[order]


def _relevance(file: TableFile, table: pa.Table, options: TableOptions) -> Numbers:
    column = table[name := file.require(options.label_column)]
    blanks = MISSING_WORDS if options.positive is None else ["", "nan"]

    def grade(label: object) -> float:
        if label is None or class_key(label) in blanks:
            return np.nan
        if options.positive is not None:
            return float(class_key(label) == class_key(options.positive))
        try:
            return read_grade(label)
        except ValueError:
            raise DataError(
                f'Column "{name}" of {file.name} has "{label}". It must be 0 for an irrelevant candidate, and above 0 '
                "for a relevant one. Or name the relevant class with --positive."
            ) from None

    distinct = column.unique()
    return np.asarray(np.array(list(map(grade, distinct.to_pylist())))[pc.index_in(column, distinct).to_numpy()])


def _keys(file: TableFile, table: pa.Table, options: TableOptions, with_ids: bool) -> pa.Array:
    if options.group is None:
        raise DataError(f"--task {options.task} needs --group, the column that says whose candidate each row is.")
    names = [options.group, *([options.id or "id"] if with_ids else [])]
    parts = [pc.utf8_trim_whitespace(read_ids(table[file.require(name)], file.name)) for name in names]
    if any(part.null_count for part in parts):
        raise DataError(f"Every row of {file.name} needs a value in {' and '.join(names)}.")
    return pc.binary_join_element_wise(*parts, "\0").combine_chunks()


def read_groups(path: Path, options: TableOptions) -> tuple[Groups, pa.Table, NDArray[np.bool_]]:
    """Also each group's first row, and whether the group has any label."""
    file = TableFile(path, [options.group or "", *options.scores], refuses_total=True, encoding=options.encoding)
    table = file.read([file.require(name) for name in options.scores])
    if not len(table):
        raise DataError(f"{file.name} has no rows.")
    coded = _keys(file, table, options, False).dictionary_encode()
    group = coded.indices.to_numpy().astype(np.intp)
    count = len(coded.dictionary)
    unoffered, is_labelled = [np.zeros(0)] * count, np.zeros(count, bool)
    if options.labels is None:
        relevance = _relevance(file, table, options)
    else:
        other = TableFile(options.labels, [options.group or "", options.label_column], encoding=options.encoding)
        given = other.read()
        grades = _relevance(other, given, options)
        ours = _keys(file, table, options, True)
        theirs = _keys(other, given, options, True)
        if len(set(zip(theirs.to_pylist(), np.nan_to_num(grades).tolist(), strict=True))) > len(theirs.unique()):
            raise DataError(f"{other.name} gives one candidate two different labels.")
        relevance = np.append(grades, np.nan)[pc.index_in(ours, theirs).fill_null(len(theirs)).to_numpy()]
        owners = pc.index_in(_keys(other, given, options, False), coded.dictionary).fill_null(-1).to_numpy()
        is_labelled[owners[(owners >= 0) & present(grades)]] = True
        is_first = pc.index_in(theirs, theirs).to_numpy() == np.arange(len(theirs))
        for line in np.flatnonzero(is_first & (owners >= 0) & (grades > 0) & ~pc.is_in(theirs, ours).to_numpy(False)):
            unoffered[owners[line]] = np.append(unoffered[owners[line]], grades[line])
    is_labelled[group[present(relevance)]] = True
    scores = {name: floats(table[file.require(name)]) for name in options.scores}
    firsts = table.take(np.unique(group, return_index=True)[1])
    return Groups(group, np.nan_to_num(relevance), scores, unoffered), firsts, is_labelled
