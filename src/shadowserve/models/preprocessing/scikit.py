"""Translates a fitted scikit-learn transformer into steps that repeat its arithmetic bit for bit.

Each transformer is also run on the sample as it is translated. That shows what cannot be read from it:
whether it worked in float32, and whether its input was sparse.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
from scipy import sparse
from sklearn import compose, impute, pipeline, preprocessing
from sklearn.utils import _safe_indexing

from shadowserve.errors import ModelError, listing
from shadowserve.models.preprocessing import scikit_encoders as encoders
from shadowserve.models.preprocessing import steps

StepMaker = Callable[[str], steps.Step]


class Translation:
    """Collects steps. Columns are never overwritten, since several branches may read one."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.steps: list[steps.Step] = []
        self._stems = {name: name for name in inputs}
        self._counts: Counter[str] = Counter()

    def fresh(self, column: str, category: object = None) -> str:
        """A new name for something that is made from a column."""
        stem = self._stems[column] + ("" if category is None else f"={category}")
        name = stem
        while name in self._stems:
            self._counts[stem] += 1
            name = f"{stem}#{self._counts[stem]}"
        self._stems[name] = stem
        return name

    def add(self, step: steps.Step) -> str:
        """Add a step that has one result, and give that result's name."""
        into = self.fresh(step.column)
        self.steps.append(msgspec.structs.replace(step, into=into))
        return into

    def chain(self, column: str, makers: Iterable[StepMaker], single: bool) -> str:
        """Apply steps in turn. If `single`, the value is float32 before and after each."""
        column = self.add(steps.Float32(column)) if single else column
        for make in makers:
            column = self.add(make(column))
            column = self.add(steps.Float32(column)) if single else column
        return column

    def translate(self, transformer: Any, columns: Sequence[str], data: Any) -> tuple[list[str], Any]:
        """The columns that a transformer makes from some columns, and what it makes of the sample."""
        if transformer is None or isinstance(transformer, str):
            return list(columns), data
        if type(transformer) is pipeline.Pipeline:
            for _, part in transformer.steps:
                columns, data = self.translate(part, columns, data)
            return list(columns), data
        translator = _TRANSLATORS.get(type(transformer))
        if translator is None:
            raise ModelError(
                f"The step {type(transformer).__name__} is not supported. These are: Pipeline, "
                f"{listing((kind.__name__ for kind in _TRANSLATORS), 20)}. Or export it inside a PMML or ONNX file."
            )
        try:
            with warnings.catch_warnings(action="ignore"):
                result = transformer.transform(data.copy())
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"{type(transformer).__name__} fails on the sample: {error}") from None
        return translator(self, transformer, columns, data, result), result


def singles(data: Any) -> list[bool]:
    """Whether each column of a sample is float32."""
    kinds = [str(kind).lower() for kind in (data.dtypes if hasattr(data, "dtypes") else [data.dtype] * data.shape[1])]
    if "float16" in kinds:
        raise ModelError("The pipeline computes in float16, which is not supported. Train on float32 or float64.")
    return [kind == "float32" for kind in kinds]


def _each(translation: Translation, columns: Sequence[str], result: Any, *operations: tuple[Any, Any]) -> list[str]:
    """Apply arithmetic steps, each with a number per column, or None to be skipped."""
    return [
        translation.chain(
            column,
            [partial(kind, value=float(values[index])) for kind, values in operations if values is not None],
            single,
        )
        for index, (column, single) in enumerate(zip(columns, singles(result), strict=True))
    ]


def _clipped(translation: Translation, columns: Sequence[str], result: Any, low: Any, high: Any) -> list[str]:
    lows, highs = (np.broadcast_to(np.array(bound, object), len(columns)) for bound in (low, high))
    return [
        translation.chain(column, [partial(steps.Clip, low=_bound(low), high=_bound(high))], single)
        for column, low, high, single in zip(columns, lows, highs, singles(result), strict=True)
    ]


def _bound(bound: Any) -> float | None:
    return None if bound is None or np.isinf(bound) else float(bound)


def _dividing(scale: Any, data: Any) -> tuple[Any, Any]:
    """scikit-learn divides a dense matrix, but multiplies a sparse one by the reciprocal."""
    return (steps.Multiply, 1 / scale) if scale is not None and sparse.issparse(data) else (steps.Divide, scale)


def _standard(translation: Translation, scaler: Any, columns: Sequence[str], data: Any, result: Any) -> list[str]:
    kind = np.float32 if singles(result)[0] and not sparse.issparse(data) else None
    mean = np.asarray(scaler.mean_, kind) if scaler.with_mean else None
    scale = np.asarray(scaler.scale_, kind) if scaler.with_std else None
    return _each(translation, columns, result, (steps.Subtract, mean), _dividing(scale, data))


def _min_max(translation: Translation, scaler: Any, columns: Sequence[str], _: Any, result: Any) -> list[str]:
    scaled = _each(translation, columns, result, (steps.Multiply, scaler.scale_), (steps.Add, scaler.min_))
    return _clipped(translation, scaled, result, *scaler.feature_range) if scaler.clip else scaled


def _robust(translation: Translation, scaler: Any, columns: Sequence[str], data: Any, result: Any) -> list[str]:
    return _each(translation, columns, result, (steps.Subtract, scaler.center_), _dividing(scaler.scale_, data))


def _max_abs(translation: Translation, scaler: Any, columns: Sequence[str], data: Any, result: Any) -> list[str]:
    scaled = _each(translation, columns, result, _dividing(scaler.scale_, data))
    return _clipped(translation, scaled, result, -1, 1) if scaler.clip else scaled


def _marked_missing(translation: Translation, columns: Sequence[str], marker: Any) -> Sequence[str]:
    if encoders.is_missing(marker):
        return columns
    return [translation.add(steps.AsMissing(column, encoders.category(marker))) for column in columns]


def _indicator(translation: Translation, indicator: Any, columns: Sequence[str], *_: Any) -> list[str]:
    chosen = _marked_missing(translation, [columns[index] for index in indicator.features_], indicator.missing_values)
    return [translation.add(steps.IsMissing(column)) for column in chosen]


def _imputer(translation: Translation, imputer: Any, columns: Sequence[str], data: Any, result: Any) -> list[str]:
    marked = _marked_missing(translation, columns, imputer.missing_values)
    # A column that was empty in training is dropped.
    fills = [(column, fill) for column, fill in zip(marked, imputer.statistics_, strict=True) if fill == fill]
    filled = [
        translation.chain(column, [partial(steps.Fill, value=encoders.category(fill))], single)
        for (column, fill), single in zip(fills, singles(result), strict=False)
    ]
    return filled + (_indicator(translation, imputer.indicator_, columns) if imputer.add_indicator else [])


def _function(translation: Translation, transformer: Any, columns: Sequence[str], _: Any, result: Any) -> list[str]:
    function, arguments = transformer.func, transformer.kw_args or {}
    if isinstance(function, partial) and not function.args:
        function, arguments = transformer.func.func, transformer.func.keywords | arguments
    if function is None:
        return list(columns)
    if function is np.log1p and not arguments:
        return [
            translation.add(steps.Log1p(column, single))
            for column, single in zip(columns, singles(result), strict=True)
        ]
    if function is np.clip and arguments.keys() <= {"a_min", "a_max", "min", "max"}:
        low, high = (arguments.get(f"a_{bound}", arguments.get(bound)) for bound in ("min", "max"))
        return _clipped(translation, columns, result, low, high)
    raise ModelError(
        f"FunctionTransformer({getattr(function, '__name__', function)}) is not supported, because a bundle holds "
        "no code. These are: FunctionTransformer(np.log1p) "
        'and FunctionTransformer(np.clip, kw_args={"a_min": 0, "a_max": 9}).'
    )


def _bins(translation: Translation, binner: Any, columns: Sequence[str], _: Any, result: Any) -> list[str]:
    outputs = []
    for column, edges in zip(columns, binner.bin_edges_, strict=True):
        rank = translation.chain(column, [partial(steps.Bin, edges=tuple(map(float, edges[1:-1])))], singles(result)[0])
        numbers = tuple(map(float, range(len(edges) - 1)))
        # The binner refuses a missing value, as this encoding does.
        rank = translation.add(steps.Encode(rank, numbers, numbers, unseen="missing"))
        if binner.encode == "ordinal":
            outputs.append(rank)
        else:
            into = tuple(translation.fresh(rank, f"bin {int(number)}") for number in numbers)
            translation.steps.append(steps.OneHot(rank, numbers, into))
            outputs += into
    return outputs


def _side_by_side(
    translation: Translation, parts: Iterable[tuple[str, Any, Sequence[str], Any]], weights: Any
) -> list[str]:
    outputs: list[str] = []
    for name, transformer, columns, data in parts:
        if columns and not (isinstance(transformer, str) and transformer == "drop"):
            made, result = translation.translate(transformer, columns, data)
            if (weight := (weights or {}).get(name)) is not None:
                weighted = result * weight
                factors = [np.float32(weight) if single else weight for single in singles(weighted)]
                made = _each(translation, made, weighted, (steps.Multiply, factors))
            outputs += made
    return outputs


def _by_column(translation: Translation, transformer: Any, columns: Sequence[str], data: Any, _: Any) -> list[str]:
    parts = []
    for name, part, key in transformer.transformers_:
        if isinstance(key, str | int):
            key = [key]
        if isinstance(key, slice) and isinstance(key.start or key.stop, str):
            key = data.columns.slice_indexer(key.start, key.stop)
        elif not isinstance(key, slice):
            key = [data.columns.get_loc(item) if isinstance(item, str) else item for item in key]
        positions = np.arange(len(columns))[key].tolist()
        if positions:
            parts.append((name, part, [columns[at] for at in positions], _safe_indexing(data, positions, axis=1)))
    return _side_by_side(translation, parts, transformer.transformer_weights)


def _union(translation: Translation, union: Any, columns: Sequence[str], data: Any, _: Any) -> list[str]:
    parts = [(name, part, columns, data) for name, part in union.transformer_list]
    return _side_by_side(translation, parts, union.transformer_weights)


_TRANSLATORS: dict[type, Callable[[Translation, Any, Sequence[str], Any, Any], list[str]]] = {
    compose.ColumnTransformer: _by_column,
    pipeline.FeatureUnion: _union,
    impute.SimpleImputer: _imputer,
    impute.MissingIndicator: _indicator,
    preprocessing.StandardScaler: _standard,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.RobustScaler: _robust,
    preprocessing.MaxAbsScaler: _max_abs,
    preprocessing.OneHotEncoder: encoders.one_hot,
    preprocessing.OrdinalEncoder: encoders.numbered,
    preprocessing.TargetEncoder: encoders.numbered,
    preprocessing.KBinsDiscretizer: _bins,
    preprocessing.FunctionTransformer: _function,
}
