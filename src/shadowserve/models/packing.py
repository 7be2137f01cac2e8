"""Makes a bundle: reads the model and its preprocessing, proves them on golden rows, and saves them."""

import os
import sys
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
import pyarrow as pa

from shadowserve import times
from shadowserve.errors import BundleError, ModelError, UnsupportedError, listing
from shadowserve.models import bundle, drafts, reference, samples
from shadowserve.models import golden as golden_rows
from shadowserve.models.formats import read_bytes, read_model, recognise
from shadowserve.models.front_end import ModelFile, Setup
from shadowserve.models.inputs import Input
from shadowserve.models.manifest import (
    FORMAT,
    GOLDEN,
    REFERENCE,
    TOKENIZER,
    Direction,
    GoldenSummary,
    Manifest,
    Recipe,
)
from shadowserve.models.media import NetworkSteps, Precision
from shadowserve.models.model import Model
from shadowserve.models.preprocessing.statistics import Statistics
from shadowserve.models.pretrained import Pretrained, is_pretrained, read_pretrained
from shadowserve.models.proofs import is_table, prove, with_results
from shadowserve.names import as_text, class_key
from shadowserve.placement import Placement
from shadowserve.project import Project

Location = str | os.PathLike[str]


def _to_standard_error(text: str) -> None:
    print(text, file=sys.stderr)


def pack(
    model: Any,
    *,
    name: str,
    positive: object = None,
    sample: Any = None,
    golden: Any = None,
    preprocess: Any = None,
    stats: Location | None = None,
    scale: str | None = None,
    fill: str | float | None = None,
    only: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    classes: Sequence[object] | None = None,
    score_direction: Direction | None = None,
    logits: bool = False,
    embedding: str | None = None,
    max_tokens: int | None = None,
    precision: Precision = "fp32",
    device: str = "auto",
    tolerance: float = golden_rows.DEFAULT_TOLERANCE,
    trained_until: str | date | None = None,
    encoding: str | None = None,
    project: Location = ".",
    announce: Callable[[str], object] = _to_standard_error,
) -> Model:
    """Save a model as the next version of `name` under the project's models/, and return it.

    `model` is a PMML, XGBoost or ONNX file, or a fitted XGBoost model, alone or at the end of a Pipeline.
    `preprocess` is a fitted scikit-learn transformer, a file of steps, or a tokenizer's or an image processor's
    file or folder. `stats` is a table of statistics.
    `golden` is a table of raw rows with results, or just the results for the rows of `sample`.
    `encoding` is that of the text files given as `stats`, `sample` and `golden`; by default it is detected.
    The other arguments are the options of `shadowserve pack`.
    """
    home = Project(Path(project)).model_folder(name)
    if not 0 <= tolerance < 1:
        raise BundleError(f"--tolerance must be at least 0 and below 1, not {tolerance}.")
    if score_direction not in (None, "higher", "lower"):
        raise BundleError(f'--score-direction takes higher or lower, not "{score_direction}".')
    if stats is None and (scale, fill, only) != (None, None, None):
        raise BundleError("--scale, --fill and --only need --stats, the table that they read.")
    if precision not in get_args(Precision):
        raise BundleError(f'--precision takes {listing(get_args(Precision))}, not "{precision}".')
    until = times.now() if trained_until is None else times.parse_time(str(trained_until))

    transformers: list[Any] = []
    estimator = None
    if isinstance(model, str | os.PathLike):
        source, content = Path(model).name, read_bytes(Path(model))
    else:
        from shadowserve.models import fitted

        transformers, estimator = fitted.split_pipeline(model)
        source = type(estimator).__name__
        content = bytes(fitted.booster_of(estimator).save_raw("json"))
    pretrained = Pretrained(None, None, None, None)
    if isinstance(preprocess, str | os.PathLike) and is_pretrained(Path(preprocess)):
        pretrained = read_pretrained(Path(preprocess), max_tokens, len(inputs or ()))
        preprocess = None
    if max_tokens is not None and pretrained.text is None:
        raise BundleError("--max-tokens is for a model of texts. Give its tokenizer.json with --preprocess.")
    steps = NetworkSteps(pretrained.image, pretrained.text, embedding, precision)
    setup = Setup(steps, pretrained.tokenizer or b"", Placement(device))
    file, engine = _read(content, source, setup, has_golden=golden is not None)
    if bool(transformers) + (preprocess is not None) + (stats is not None) > 1:
        raise BundleError("Give the preprocessing in one way: in the pipeline, with --preprocess, or with --stats.")

    if stats is not None:
        fields = drafts.named(file, inputs, sample, source)
        draft = drafts.from_statistics(file, fields, Statistics(stats, encoding), fill, scale, only)
    elif isinstance(preprocess, str | os.PathLike):
        draft = drafts.from_steps_file(file, inputs, Path(preprocess), source)
    elif estimator is not None or preprocess is not None:
        draft = drafts.from_fitted(transformers or [preprocess], estimator, file, sample, inputs)
    else:
        draft = drafts.plain(file, drafts.named(file, inputs, sample, source))

    order = draft.columns or [spec.name for spec in draft.inputs]
    rows = sample if draft.translated is None else draft.translated.sample
    sample_table = None if rows is None else samples.as_table(rows, draft.inputs, order, encoding)
    golden_table = samples.as_table(golden, draft.inputs, order, encoding) if is_table(golden) else None
    recipe = Recipe(
        inputs=_mark_optional(draft, optional, [table for table in (sample_table, golden_table) if table is not None]),
        preprocessing=draft.preprocessing,
        columns=tuple(order) if len(order) > len(draft.inputs) else None,
        classes=_class_names(pretrained.classes if classes is None else classes, positive, estimator),
        positive=None if positive is None else as_text(positive),
        score_direction=score_direction,
        logits=logits,
        engine=engine,
        network=None if steps == NetworkSteps() else steps,
    )
    packed = _compiled(file, recipe, source)
    if draft.translated is not None:
        from shadowserve.models import fitted

        fitted.check_features(packed, draft.translated)
        if golden is None and estimator is not None:
            golden = fitted.own_results(estimator, draft.translated.features, packed)
    origin = Path(golden).name if isinstance(golden, str | os.PathLike) else "the sample"
    if golden is not None and golden_table is None:
        golden_table = with_results(sample_table, golden, packed)

    files = {(model_file := f"model{recognise(content, source).suffix}"): content}
    files |= {} if pretrained.tokenizer is None else {TOKENIZER: pretrained.tokenizer}
    summary = None
    if (proof := prove(file, packed, golden_table, origin, tolerance)) is not None:
        summary, files[GOLDEN] = proof
    if sample_table is not None:
        files[REFERENCE] = msgspec.json.encode(reference.describe(packed, sample_table))

    moments = times.to_datetime(times.now()), times.to_datetime(until)
    packed.path, packed.manifest = bundle.save(
        home,
        lambda version: Manifest(
            FORMAT, name, version, packed.recipe.content_hash(content), model_file, *moments, summary, packed.recipe
        ),
        files,
    )
    announce(_announcement(packed, summary))
    return packed


def _read(content: bytes, source: str, setup: Setup, has_golden: bool) -> tuple[ModelFile, Literal["core", "pypmml"]]:
    """PMML that the core does not cover goes to pypmml, but only if golden rows are there to prove it right."""
    try:
        file = read_model(content, source, setup)
        if recognise(content, source).suffix == ".pmml":
            bundle.bare_model(file, source)
    except UnsupportedError as error:
        if has_golden:
            try:
                return read_model(content, source, setup, "pypmml"), "pypmml"
            except ModelError as second:
                raise ModelError(f"{error}\n{second}") from None
        raise UnsupportedError(
            f"{error} With --golden rows to prove it, pypmml may serve the file; it needs Java."
        ) from None
    return file, "core"


def _compiled(file: ModelFile, recipe: Recipe, source: str) -> Model:
    if recipe.network is not None and (recipe.network.image or recipe.network.text):
        # These libraries' classifiers give logits, and their pipelines apply the softmax.
        unread = msgspec.structs.replace(recipe, logits=False)
        if recipe.score_direction is None and bundle.compile_model(file, unread, source).gives_margins:
            recipe = msgspec.structs.replace(recipe, logits=True)
    model = bundle.compile_model(file, recipe, source)
    if model.task == "binary" and model.positive is None:
        raise BundleError(
            f"Say which class the score is for, with --positive. The classes are: {listing(model.classes)}."
        )
    return model


def _announcement(model: Model, summary: GoldenSummary | None) -> str:
    if summary is None:
        return f"Packed {model.name} in {model.path}. It is unverified: add golden rows to prove its scores."
    return (
        f"Packed {model.name} in {model.path}. All {summary.checked:,} golden rows match; "
        f"the bundle keeps {summary.kept:,} of them, with the input columns only."
    )


def _mark_optional(draft: drafts.Draft, named: Sequence[str], tables: Sequence[pa.Table]) -> tuple[Input, ...]:
    names = [spec.name for spec in draft.inputs]
    if unknown := [name for name in named if name not in names]:
        raise BundleError(f"--optional names {listing(unknown)}, but the inputs are: {listing(names)}.")
    gaps = {
        *named,
        *draft.gaps,
        *(spec.name for spec in draft.inputs for table in tables if samples.has_gaps(table, spec)),
    }
    return tuple(msgspec.structs.replace(spec, optional=spec.name in gaps) for spec in draft.inputs)


def _class_names(classes: Sequence[object] | None, positive: object, estimator: Any) -> tuple[str, ...] | None:
    if classes is not None:
        return tuple(map(as_text, classes))
    # XGBoost's classes are 0 and 1, and whichever way a yes or true was encoded, it became the 1.
    negative = {"yes": "no", "true": "false"}.get(class_key(positive))
    return (negative, as_text(positive)) if estimator is not None and negative is not None else None
