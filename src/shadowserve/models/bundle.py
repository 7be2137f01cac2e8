"""Bundles on disk: immutable folders, checked against their hash and golden rows at every load."""

import os
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from shadowserve import disk
from shadowserve.errors import BundleError, ModelError
from shadowserve.models import golden
from shadowserve.models.formats import read_bytes, read_model
from shadowserve.models.front_end import ModelFile, Setup
from shadowserve.models.manifest import (
    GOLDEN,
    MANIFEST,
    TOKENIZER,
    Manifest,
    Recipe,
    is_file,
    read_manifest,
    reading_bundle,
    sha256,
)
from shadowserve.models.media import NetworkSteps
from shadowserve.models.model import Model
from shadowserve.models.preprocessing.build import needed_inputs
from shadowserve.models.preprocessing.steps import Preprocessing
from shadowserve.models.vectors import spread
from shadowserve.placement import Placement
from shadowserve.project import file_status


def load(path: str | os.PathLike[str], inputs: Sequence[str] | None = None, device: str = "auto") -> Model:
    """Open a bundle's folder, or a bare model file.

    `inputs` names, in order, the columns of a bare file that does not name them itself.
    `device` is auto, cpu, cuda or cuda:N.
    """
    return load_placed(Path(path), Placement(device), inputs)


def load_placed(path: Path, placement: Placement, inputs: Sequence[str] | None = None) -> Model:
    if file_status(path) is None:
        raise BundleError(f"There is no bundle or model file at {path}.")
    if path.is_dir() and inputs is not None:
        raise BundleError("--inputs is for a bare model file. A bundle already names its inputs.")
    if path.is_dir():
        with reading_bundle(path):
            model = _load_bundle(path, placement)
    else:
        model = bare_model(read_model(read_bytes(path), path.name, Setup(placement=placement)), path.name, inputs)
    model.path = path
    return model


def compile_model(file: ModelFile, recipe: Recipe, name: str, bare: bool = False) -> Model:
    try:
        with np.errstate(all="ignore"):  # a file's numbers may overflow, and its rows then have no result
            return Model(file, recipe, bare)
    except ModelError as error:
        raise type(error)(f"{name}: {error}") from None


def bare_model(file: ModelFile, name: str, inputs: Sequence[str] | None = None) -> Model:
    """A model that leaves missing values to its format's rules, checked against the file's own rows."""
    fields = spread(file, inputs)
    preprocessing = Preprocessing(features=fields.names)
    needed = fields.gathered(needed_inputs(preprocessing, file.features))
    specs = [msgspec.structs.replace(spec, optional=True) for spec in needed]
    model = compile_model(file, Recipe(tuple(specs), preprocessing), name, bare=True)
    if (own := file.verification()) is not None:
        names = dict(zip((feature.name for feature in file.features), inputs or own.rows[0], strict=True))
        rows = [{names[name]: value for name, value in row.items()} for row in own.rows]
        tolerance = max(own.tolerance, golden.DEFAULT_TOLERANCE)
        golden.check(model, golden.Golden(rows, own.expected), tolerance, f"the ModelVerification in {name}")
    return model


def _beside(folder: Path, file: str, digest: str, what: str) -> bytes:
    content = (folder / file).read_bytes() if is_file(folder / file) else b""
    if sha256(content) != digest:
        raise BundleError(f"{what} changed or removed after packing. Restore {folder / file}.")
    return content


def _load_bundle(folder: Path, placement: Placement) -> Model:
    manifest = read_manifest(folder)
    name = f"{manifest.name}:{manifest.version}"
    content = read_bytes(folder / manifest.file)
    if manifest.recipe.content_hash(content) != manifest.hash:
        raise BundleError(
            f"{name} was changed after it was packed: its files no longer give its hash. "
            f"Restore {folder}, or pack a new version."
        )
    steps = manifest.recipe.network or NetworkSteps()
    tokenizer = _beside(folder, TOKENIZER, steps.text.tokenizer, f"The tokenizer of {name} was") if steps.text else b""
    file = read_model(content, name, Setup(steps, tokenizer, placement), manifest.recipe.engine)
    model = compile_model(file, manifest.recipe, name)
    if manifest.golden is not None:
        rows = _beside(folder, GOLDEN, manifest.golden.hash, f"The golden rows of {name} were")
        golden.check(
            model,
            msgspec.json.decode(rows, type=golden.Golden),
            manifest.golden.tolerance,
            f"the golden rows of {name}",
        )
    model.manifest = manifest
    return model


def save(home: Path, describe: Callable[[int], Manifest], files: Mapping[str, bytes]) -> tuple[Path, Manifest]:
    """Write the next version under a model's folder. It appears whole, even if two are packed at once."""
    draft = home / f".{uuid.uuid4().hex}"
    disk.make_folder(draft)
    try:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        while True:
            version = 1 + max((int(entry.name) for entry in home.iterdir() if entry.name.isdecimal()), default=0)
            manifest, folder = describe(version), home / str(version)
            (draft / MANIFEST).write_bytes(_as_yaml(manifest))
            for path in draft.iterdir():
                disk.hand_over(path)
                disk.sync(path)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
            else:
                disk.sync(home)
                return folder, manifest
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _as_yaml(manifest: Manifest) -> bytes:
    import yaml

    document = msgspec.json.decode(msgspec.json.encode(manifest))
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110).encode()
