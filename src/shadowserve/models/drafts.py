"""A bundle's inputs and preprocessing, from whichever source they were given in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from shadowserve.config.reading import read_yaml
from shadowserve.errors import BundleError, listing
from shadowserve.models.front_end import ModelFile
from shadowserve.models.inputs import Input
from shadowserve.models.preprocessing.build import feature_columns, needed_inputs
from shadowserve.models.preprocessing.statistics import Statistics
from shadowserve.models.preprocessing.steps import Preprocessing, reaching
from shadowserve.models.vectors import Spread, spread


@dataclass
class Draft:
    preprocessing: Preprocessing
    inputs: list[Input]
    columns: list[str] = field(default_factory=list)
    gaps: set[str] = field(default_factory=set)
    translated: Any = None


def named(file: ModelFile, inputs: Sequence[str] | None, sample: Any, source: str) -> Spread:
    if inputs is not None and len(set(inputs)) != len(inputs):
        raise BundleError(f"--inputs names a column twice: {listing(inputs)}.")
    fields = spread(file, inputs)
    if fields.names is not None or file.named or isinstance(sample, np.ndarray):
        return fields
    if hasattr(sample, "iloc") and sample.shape[1] == len(file.features):
        return Spread(tuple(sample.columns) if all(isinstance(name, str) for name in sample.columns) else None)
    raise BundleError(
        f"{source} does not name its {len(file.features)} columns. Give them in order with --inputs, "
        "or give one name there for a field that holds the whole vector."
    )


def plain(file: ModelFile, fields: Spread) -> Draft:
    preprocessing = Preprocessing(features=fields.names)
    return Draft(preprocessing, fields.gathered(needed_inputs(preprocessing, file.features)))


def from_statistics(
    file: ModelFile,
    fields: Spread,
    statistics: Statistics,
    fill: str | float | None,
    scale: str | None,
    only: Sequence[str] | None,
) -> Draft:
    if fill is None and scale is None:
        raise BundleError("--stats needs --scale, --fill or both, to say what training did with the statistics.")
    inputs = needed_inputs(Preprocessing(features=fields.names), file.features)
    numeric = [spec.name for spec in inputs if spec.type == "number" and not spec.categories]
    if unknown := [name for name in only or () if name not in numeric]:
        raise BundleError(f"--only names {listing(unknown)}, but the numeric inputs are: {listing(numeric)}.")
    steps = statistics.steps(list(dict.fromkeys(only or numeric)), None if fill is None else str(fill), scale)
    with_gaps = fields.gathered([spec for spec in inputs if statistics.has_gaps(spec.name)])
    return Draft(
        Preprocessing(tuple(steps), fields.names), fields.gathered(inputs), gaps={spec.name for spec in with_gaps}
    )


def read_steps(path: Path) -> Preprocessing:
    try:
        return msgspec.convert(read_yaml(path), Preprocessing)
    except msgspec.ValidationError as error:
        raise BundleError(f"{path.name} is not a list of steps: {error}.") from None


def from_steps_file(file: ModelFile, inputs: Sequence[str] | None, path: Path, source: str) -> Draft:
    given = read_steps(path)
    fields = (
        named(file, None, None, source) if not (given.features or inputs) else spread(file, given.features or inputs)
    )
    preprocessing = fields.elementwise(Preprocessing(given.steps, fields.names))
    used = set(reaching(preprocessing.steps, feature_columns(preprocessing, file.features)))
    if idle := [step.column for step in preprocessing.steps if step not in used]:
        raise BundleError(
            f"{path.name} has steps for {listing(dict.fromkeys(idle))}, which the model never reads. Check the names."
        )
    return Draft(preprocessing, fields.gathered(needed_inputs(preprocessing, file.features)))


def from_fitted(
    transformers: Sequence[Any], estimator: Any, file: ModelFile, sample: Any, inputs: Sequence[str] | None
) -> Draft:
    from shadowserve.models import fitted

    is_array = inputs is not None and isinstance(sample, np.ndarray) and sample.ndim == 2
    fields = spread(file, inputs, sample.shape[1]) if is_array else Spread(tuple(inputs) if inputs else None)
    translated = fitted.translate(transformers, estimator, file, sample, fields.names)
    if not fields.shapes:
        return Draft(translated.preprocessing, translated.inputs, translated.columns, translated=translated)
    return Draft(translated.preprocessing, fields.gathered(translated.inputs), translated=translated)
