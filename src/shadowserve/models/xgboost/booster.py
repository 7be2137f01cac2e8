"""An XGBoost model file."""

import codecs
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Graph, Value, first_fault
from shadowserve.models.front_end import Head, ModelFile
from shadowserve.models.inputs import Input
from shadowserve.models.xgboost import ubjson
from shadowserve.models.xgboost.objectives import OBJECTIVES
from shadowserve.models.xgboost.trees import Trees, read_trees

_MOST_FEATURES = 100_000
_MOST_CLASSES = 10_000


def read(content: bytes) -> Booster:
    try:
        is_binary = content[:1] == b"{" and content[1:2] in b"LliUI$#"
        # msgspec takes a third of the time, but not the bare words that XGBoost writes for some numbers.
        decode: Any = json.loads if b"NaN" in content or b"Infinity" in content else msgspec.json.decode
        document = ubjson.decode(content) if is_binary else decode(content.removeprefix(codecs.BOM_UTF8))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"it is not valid JSON, or was cut short: {error}") from None
    if "learner" not in document:
        raise ModelError("it is not an XGBoost model. Save one with save_model(), not dump_model().")
    try:
        return Booster(document["learner"], tuple(document.get("version", ())))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ModelError(f"this XGBoost model is damaged ({type(error).__name__}: {error}).") from None


class Booster(ModelFile):
    def __init__(self, learner: Mapping[str, Any], version: tuple[int, ...]) -> None:
        parameters, objective = learner["learner_model_param"], learner["objective"]["name"]
        if objective not in OBJECTIVES:
            raise ModelError(f'the objective "{objective}" is not supported.')
        if int(parameters.get("num_target", 1)) > 1:
            raise ModelError(
                f"it predicts {parameters['num_target']} targets, and an answer has one. Train a model for each."
            )
        self._objective = OBJECTIVES[objective]
        count = int(parameters["num_feature"])
        groups = max(int(parameters["num_class"]), 1)
        if not 0 < count <= _MOST_FEATURES or groups > _MOST_CLASSES:
            raise ModelError(f"it must have 1 to {_MOST_FEATURES:,} features and at most {_MOST_CLASSES:,} classes.")
        if (groups > 1) != self._objective.multiclass:
            raise ModelError(f'it has {groups} outputs, which does not fit the objective "{objective}".')
        base = np.array(parameters["base_score"].strip("[]").split(","), np.float32)
        self._bases = np.broadcast_to(self._objective.to_margin(base), groups)

        booster = learner["gradient_booster"]
        if booster["name"] not in ("gbtree", "dart", "gblinear"):
            raise ModelError(f'the booster "{booster["name"]}" is not supported.')
        model = booster.get("gbtree", booster)["model"]
        self._trees: Trees | None = None
        self._weights = np.zeros((0, groups), np.float32)
        if booster["name"] == "gblinear":
            self._weights = np.asarray(model["weights"], np.float32).reshape(count + 1, groups)
        elif not (used := _used_trees(learner, model, groups)):
            raise ModelError("it has no trees.")
        else:
            weights = booster.get("weight_drop", model.get("weight_drop", [1.0] * used))
            self._trees = read_trees(
                model["trees"][:used], model["tree_info"][:used], weights[:used], self._bases, count
            )

        names = list(learner.get("feature_names", ()))
        self.named = bool(names)
        self.features = _features(names or [f"f{index}" for index in range(count)], learner, model, version)
        if len({feature.name for feature in self.features}) != count:
            raise ModelError(f"it has {count} features, but not as many different names.")
        size = "linear" if self._trees is None else f"{len(self._trees.forest.roots)} trees"
        self.engine = f"XGBoost {objective}, {size}, on the compiled core"

    def build(self, graph: Graph, features: Sequence[Value]) -> Head:
        values, faults = [], []
        for feature, value in zip(self.features, features, strict=True):
            if feature.categories is None:
                values.append(value.single())
                continue
            keys = [graph.words[key] if isinstance(key, str) else key for key in feature.categories]
            values.append(value.look_up({key: code for code, key in enumerate(keys)}, other=-1))
            faults.append(graph.fault(values[-1] < 0, "a category that was not seen in training", feature.name))
        if self._trees is not None:
            columns = [values[index].floor() if has_sets else values[index] for index, has_sets in self._trees.columns]
            margins = graph.forest(self._trees.forest, columns)
        else:
            # A missing value adds nothing, and XGBoost starts every class from the first base score.
            terms = [value.fill(0) for value in values]
            margins = [
                graph.linear(terms, weights[:-1], weights[-1] + self._bases[0], single=True)
                for weights in self._weights.T
            ]
        # XGBoost's DMatrix refuses these too, in every feature, whether or not a tree reads it.
        numbers = (value for feature, value in zip(self.features, features, strict=True) if feature.categories is None)
        return replace(self._objective.finish(margins), fault=first_fault([*faults, graph.overflow(numbers)]))

    def importance(self) -> Mapping[str, float]:
        weights = np.abs(self._weights[:-1]).sum(axis=1) if self._trees is None else self._trees.gains
        return {feature.name: float(weight) for feature, weight in zip(self.features, weights, strict=True)}


def _used_trees(learner: Mapping[str, Any], model: Mapping[str, Any], groups: int) -> int:
    """Early stopping leaves later trees in the file; scoring stops at the best round."""
    best = learner.get("attributes", {}).get("best_iteration")
    if best is None:
        return len(model["trees"])
    if int(best) < 0:
        raise ModelError(f"its best_iteration is {best}.")
    if "iteration_indptr" in model:
        ends = model["iteration_indptr"]
        used = int(ends[min(int(best) + 1, len(ends) - 1)])
    else:
        used = (int(best) + 1) * groups * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    return max(min(used, len(model["trees"])), 0)


def _features(
    names: Sequence[str], learner: Mapping[str, Any], model: Mapping[str, Any], version: tuple[int, ...]
) -> list[Input]:
    kinds = learner.get("feature_types") or ["float"] * len(names)
    encodings = model.get("cats", {}).get("enc") or [{"values": ()}] * len(names)
    features = []
    for name, kind, encoding in zip(names, kinds, encodings, strict=True):
        if not isinstance(name, str):
            raise ModelError(f"a feature is named {name!r}.")
        values = encoding["utf8_bytes" if "utf8_bytes" in encoding else "values"]  # the first is 3.5's name for text
        if not len(values):
            features.append(Input(name, "boolean" if kind == "i" else "number"))
        elif "offsets" in encoding:
            texts = _texts(values, encoding["offsets"], version)
            features.append(Input(name, "text" if texts else "number", categories=texts))
        else:
            features.append(Input(name, "number", categories=tuple(map(float, values))))
    return features


def _texts(values: Sequence[int], offsets: Sequence[int], version: tuple[int, ...]) -> tuple[str, ...] | None:
    """Before 3.4, XGBoost saved names that are not ASCII cut at the wrong places. Such a feature takes codes."""
    content = np.asarray(values, np.int64).astype(np.uint8).tobytes()
    if version < (3, 4) and not content.isascii():
        return None
    return tuple(content[start:end].decode() for start, end in pairwise(map(int, offsets)))
