"""A PMML file."""

import gc
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core.graph import Graph, Value
from shadowserve.models.front_end import Head, ModelFile, Verification
from shadowserve.models.pmml.elements import Comparison, Element, Tree, column_tag
from shadowserve.models.pmml.models import MODELS, open_model
from shadowserve.models.pmml.parser import parse
from shadowserve.models.pmml.schema import TARGET_USES, active_fields, declared, describe_input, usage
from shadowserve.models.pmml.scope import Scope, Shared


@contextmanager
def _compiling() -> Iterator[None]:
    """A large file makes millions of objects and no garbage, so the collector would only cost time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    except RecursionError:
        raise ModelError(
            "its expressions, predicates or models are nested too deeply; the limit is about 150 levels."
        ) from None
    finally:
        if was_on:
            gc.enable()


def read(content: bytes) -> Document:
    with _compiling():
        return Document(parse(content))


class Document(ModelFile):
    def __init__(self, root: Element) -> None:
        version = root.get("version") or "4"
        if not re.match(r"3\b|4($|\.[0-4]\b)", version):
            raise UnsupportedError(f"PMML {version} is not supported; 3.0 to 4.4 are.")
        models = [child for child in root.children if child.tag in MODELS]
        if not models:
            raise ModelError("it holds no model.")
        # Of several models, the standard says to score the first that can be.
        self._model = next((model for model in models if model.flag("isScorable", True)), models[0])
        self._root = root
        self._dictionary = {field["name"]: field for field in root.child("DataDictionary").all("DataField")}
        self._active = {one["name"]: one for one in active_fields(self._model) if one["name"] in self._dictionary}
        if not self._active:
            raise ModelError("its model has no inputs.")
        self.features = [describe_input(self._dictionary[name], field) for name, field in self._active.items()]
        kinds = Counter(element.tag for element in self._model.walk() if element.tag in MODELS)
        parts = ", ".join(f"{count} {tag}" if count > 1 else tag for tag, count in kinds.items())
        self.engine = f"PMML ({parts}) on the compiled core"

    def build(self, graph: Graph, features: Sequence[Value]) -> Head:
        functions = {one["name"]: one for one in self._root.all("TransformationDictionary", "DefineFunction")}
        scope = Scope(
            Shared(graph, self._dictionary, functions, self._root.all("TransformationDictionary", "DerivedField"))
        )
        for name, value in zip(self._active, features, strict=True):
            scope.define(name, partial(declared, value, self._dictionary[name]))
        with _compiling():
            context, score = open_model(self._model, scope, None)
            prediction = score()
        if not prediction.classes:
            if self._model.get("functionName") != "regression" and self._model.tag != "NearestNeighborModel":
                raise ModelError("its model names no classes.")
            return Head(prediction.value, reasons=prediction.reasons, fault=prediction.fault)
        clusters = self._model.get("functionName") == "clustering"
        classes = tuple(dict.fromkeys([*(() if clusters else context.target.classes), *prediction.classes]))
        position = prediction.value.look_up({graph.words[name]: index for index, name in enumerate(classes)})
        never = graph.constant(0)
        probabilities = [prediction.probabilities.get(name, never) for name in classes if prediction.probabilities]
        return Head(
            position, classes, probabilities, reasons=prediction.reasons, fault=prediction.fault, clusters=clusters
        )

    def importance(self) -> Mapping[str, float]:
        """What the file states or, if it states nothing, how many splits of its trees use each input."""
        stated = {
            name: weight
            for name, field in self._active.items()
            if (weight := field.number("importance", None)) is not None
        }
        if stated:
            return stated
        splits: Counter[str | None] = Counter()
        for tree in self._model.walk():
            nodes = [tree.root] if isinstance(tree, Tree) and tree.root else []
            for node in nodes:
                if node.children:
                    nodes += node.children
                    predicate = node.children[0].predicate
                    if not isinstance(predicate, bool) and predicate is not None:
                        splits[predicate.field if isinstance(predicate, Comparison) else predicate.get("field")] += 1
        derived = {one.get("name"): one for one in self._root.walk() if one.tag == "DerivedField"}
        totals: dict[str, float] = {}
        for name, count in splits.items():
            sources, waiting = {name}, [name]
            while waiting:
                parts = derived[source].walk() if (source := waiting.pop()) in derived else ()
                waiting += (fresh := {part.get("field") for part in parts if part.get("field")} - sources)
                sources |= fresh
            for source in self._active.keys() & sources:
                totals[source] = totals.get(source, 0) + count
        return totals

    def verification(self) -> Verification | None:
        element = self._model.find("ModelVerification")
        if element is None:
            return None
        results = {
            one["name"]: "prediction"
            for one in self._model.all("MiningSchema", "MiningField")
            if usage(one) in TARGET_USES
        }
        last = (self._model.all("Segmentation", "Segment") or [self._model])[-1]
        for model in (*last.children, self._model):
            for output in model.all("Output", "OutputField"):
                if output.get("feature") == "probability" and output.get("value") and not output.get("segmentId"):
                    results[output["name"]] = f"p:{output['value']}"
                elif (
                    output.get("feature") in (None, "predictedValue")
                    and model is self._model
                    and not output.get("segmentId")
                ):
                    results[output["name"]] = "prediction"
        fields = element.all("VerificationFields", "VerificationField")
        table = element.table()
        cells = {
            one["field"]: [row.get(column_tag(one.get("column") or one["field"])) or None for row in table]
            for one in fields
        }
        expected = {
            results[name]: column for name, column in cells.items() if name in results and name not in self._active
        }
        if not table or not expected:
            return None
        rows = [
            {name: cells[name][index] if name in cells else None for name in self._active}
            for index in range(len(table))
        ]
        return Verification(
            rows, expected, max(one.number("precision", 1e-6) for one in fields if one["field"] in results)
        )
