"""Fitted scikit-learn and XGBoost objects, as a model file, preprocessing steps and expected results."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from shadowserve.errors import BundleError, ModelError, listing
from shadowserve.models.front_end import ModelFile
from shadowserve.models.inputs import Input, InputType
from shadowserve.models.model import Model
from shadowserve.models.preprocessing import steps
from shadowserve.models.preprocessing.build import needed_inputs
from shadowserve.models.preprocessing.scikit import Translation, singles
from shadowserve.models.preprocessing.scikit_encoders import category, is_missing


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """A model's transformers, and the XGBoost estimator or booster at its end."""
    import xgboost
    from sklearn.pipeline import Pipeline
    from xgboost.sklearn import XGBModel

    transformers = []
    while type(model) is Pipeline:
        transformers += [step for _, step in model.steps[:-1]]
        model = model.steps[-1][1]
    if not isinstance(model, XGBModel | xgboost.Booster):
        raise ModelError(
            f"A {type(model).__name__} cannot be packed as it is: only XGBoost can, alone or at the end of a "
            "Pipeline. Export it as PMML or ONNX, and pack that file."
        )
    if isinstance(model, XGBModel) and not model.__sklearn_is_fitted__():
        raise ModelError(f"The {type(model).__name__} has not been fitted.")
    return transformers, model


def booster_of(estimator: Any) -> Any:
    return estimator.get_booster() if hasattr(estimator, "get_booster") else estimator


def own_results(estimator: Any, features: Any, model: Model) -> dict[str, Any]:
    """What XGBoost itself predicts, under the names of the columns that `predict` writes."""
    booster = booster_of(estimator)
    rounds = (0, int(booster.attributes().get("best_iteration", -1)) + 1)
    missing = getattr(estimator, "missing", np.nan)
    if "linear" in model.engine.split(", "):
        import xgboost

        answers = booster.predict(xgboost.DMatrix(features, missing=missing))
    else:
        answers = booster.inplace_predict(features, iteration_range=rounds, missing=missing)
    answers = np.asarray(answers, np.float64)
    if model.outputs.probabilities is not None and not model.recipe.logits:
        columns = answers.T if answers.ndim == 2 else [answers]
        return {f"p:{name}": column for name, column in zip(model.classes[-len(columns) :], columns, strict=True)}
    if model.recipe.logits:
        raise BundleError("With logits=True, give the expected probabilities as golden=.")
    return {"prediction": np.array(model.classes)[answers.astype(int)] if model.outputs.classes else answers}


@dataclass(frozen=True)
class Translated:
    preprocessing: steps.Preprocessing
    inputs: list[Input]
    columns: list[str]  # all that training had, in order
    sample: Any  # with just those columns
    features: Any  # what scikit-learn makes of the sample
    order: list[int]  # for each of the model's features, its column there
    comparable: list[int]  # the features that the model reads just as scikit-learn gives them


def _frame(sample: Any, trained_on: Sequence[str] | None, names: Sequence[str] | None) -> tuple[Any, list[str]]:
    """The sample as training saw it, and its columns' names."""
    if sample is None or sparse.issparse(sample) or isinstance(sample, str) or hasattr(sample, "__fspath__"):
        raise BundleError("Give sample=: some raw rows as the DataFrame or dense array that the fitted object takes.")
    if hasattr(sample, "to_pandas"):
        sample = sample.to_pandas()
    elif isinstance(sample, list) and sample and isinstance(sample[0], dict):
        import pandas

        sample = pandas.DataFrame(sample)
    if hasattr(sample, "columns"):
        wanted = trained_on or names
        if wanted is not None and (absent := [name for name in wanted if name not in sample.columns]):
            raise BundleError(f"The sample lacks columns that training had: {listing(absent)}.")
        sample = sample if wanted is None else sample[list(wanted)]
        if all(isinstance(name, str) for name in sample.columns):
            return sample, list(sample.columns)
    else:
        sample = np.asarray(sample)
    names = list(names or trained_on or [f"f{index}" for index in range(sample.shape[-1])])
    if sample.ndim != 2 or sample.shape[1] != len(names):
        raise BundleError(f"The sample has the shape {sample.shape}, and needs a column for each of: {listing(names)}.")
    return sample, names


def _column(data: Any, index: int) -> Any:
    return data.iloc[:, index] if hasattr(data, "iloc") else data[:, index]


def _type_of(values: Any) -> InputType | None:
    first = next((value for value in values if not is_missing(value)), None)
    return (
        None
        if first is None
        else "text"
        if isinstance(first, str)
        else "boolean"
        if isinstance(first, bool | np.bool_)
        else "number"
    )


def _feature_order(file: ModelFile, transformer: Any, made: Any, count: int) -> list[int]:
    """A file that names its features is matched by name, since its order need not be training's."""
    wanted = [feature.name for feature in file.features]
    if not file.named or len(wanted) == count == 1:
        return list(range(count))
    try:
        names = [
            str(name) for name in (made.columns if hasattr(made, "columns") else transformer.get_feature_names_out())
        ]
    except AttributeError, ValueError:
        names = []
    numbered = [
        [f"{letter}{index + first}" for index in range(count)] for letter, first in (("f", 0), ("x", 0), ("x", 1))
    ]
    if "x0" not in wanted:
        numbered.reverse()
    for candidates in (
        names,
        [name.rpartition("__")[2] for name in names],
        [re.sub(r"\W", "_", name) for name in names],
        *numbered,
    ):
        if all(candidates.count(name) == 1 for name in wanted):
            return [candidates.index(name) for name in wanted]
    raise BundleError(
        f"The model reads {listing(wanted)}, which are not what the preprocessing makes: {listing(names)}."
    )


def translate(
    transformers: Sequence[Any], estimator: Any, file: ModelFile, sample: Any, names: Sequence[str] | None
) -> Translated:
    """`estimator` is the XGBoost object that follows the transformers, or None if the model is a file."""
    real = [one for one in transformers if one is not None and not isinstance(one, str)]
    trained_on = (
        getattr(real[0], "feature_names_in_", None)
        if real
        else [one.name for one in file.features]
        if file.named
        else None
    )
    sample, columns = _frame(sample, None if trained_on is None else [str(name) for name in trained_on], names)
    translation = Translation(columns)
    made = (
        [translation.chain(name, [], single) for name, single in zip(columns, singles(sample), strict=True)]
        if real
        else columns
    )
    data = sample
    for transformer in real:
        made, data = translation.translate(transformer, made, data)
    order = _feature_order(file, real[-1], data, len(made)) if real else list(range(len(made)))
    if len(order) != len(file.features):
        raise BundleError(f"The model reads {len(file.features)} features, but is given {len(order)}.")

    # XGBoost takes the gaps of a sparse matrix, and its own `missing` marker, as missing values.
    gaps = [0.0] if sparse.issparse(data) and file.engine.startswith("XGBoost") else []
    gaps += [] if is_missing(marker := getattr(estimator, "missing", np.nan)) else [float(marker)]
    features, comparable = [], []
    for index, (feature, position) in enumerate(zip(file.features, order, strict=True)):
        name = before = made[position]
        kind: Any = data.dtypes.iloc[position] if hasattr(data, "iloc") else None
        if estimator is not None and hasattr(kind, "categories") and feature.categories is None:
            known = tuple(map(category, kind.categories))
            name = translation.add(steps.Encode(name, known, tuple(map(float, range(len(known)))), missing="missing"))
        elif feature.type != "text" and feature.categories is None:
            for gap in gaps:
                name = translation.add(steps.AsMissing(translation.chain(name, [], gap != 0), float(np.float32(gap))))
        features.append(name)
        if feature.type != "text" and (name == before or gaps == [0.0]):
            comparable.append(index)

    preprocessing = steps.Preprocessing(steps.reaching(translation.steps, features), tuple(features))
    needed = {spec.name: spec for spec in needed_inputs(preprocessing, file.features)}
    inputs = [
        msgspec.structs.replace(needed[name], type=_type_of(_column(sample, index)) or needed[name].type)
        for index, name in enumerate(columns)
        if name in needed
    ]
    return Translated(preprocessing, inputs, columns, sample, data, order, comparable)


def check_features(model: Model, translated: Translated) -> None:
    """Refuse unless the compiled steps make exactly what scikit-learn made of the sample."""
    if not translated.preprocessing.steps:
        return
    ours, theirs = model.transform(translated.sample), translated.features
    is_sparse = sparse.issparse(theirs)
    theirs = sparse.csc_array(theirs) if is_sparse else theirs
    scored = ~np.isnan(ours).all(axis=1)
    for index in translated.comparable:
        position = translated.order[index]
        with warnings.catch_warnings(action="ignore"):
            column = theirs[:, [position]].toarray()[:, 0] if is_sparse else _column(theirs, position)
            expected = (
                column.to_numpy(np.float64, na_value=np.nan)
                if hasattr(column, "iloc")
                else np.asarray(column, np.float64)
            )
        got = ours[:, index]
        same = (got == expected) | (np.isnan(got) & (np.isnan(expected) | (is_sparse & (expected == 0))))
        if not same[scored].all():
            row = int(np.flatnonzero(~same & scored)[0])
            name = (translated.preprocessing.features or ())[index]
            raise BundleError(
                f'For row {row + 1} of the sample, scikit-learn makes {expected[row]!r} of "{name}" and Shadowserve '
                f"{got[row]!r}. If the column marks gaps with None, use NaN: an imputer fills only that."
            )
