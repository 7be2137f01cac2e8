"""`model.yaml`: what a bundle says about itself."""

import hashlib
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from shadowserve.errors import BundleError, ShadowserveError
from shadowserve.models.inputs import Input
from shadowserve.models.media import NetworkSteps
from shadowserve.models.preprocessing.steps import Preprocessing
from shadowserve.project import file_status
from shadowserve.versions import VERSIONS, check_version

FORMAT = VERSIONS["bundle"]
MANIFEST = "model.yaml"
GOLDEN = "golden.json"
REFERENCE = "reference.json"
TOKENIZER = "tokenizer.json"

Direction = Literal["higher", "lower"]


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Everything but the model file that decides a score."""

    inputs: tuple[Input, ...]
    preprocessing: Preprocessing = Preprocessing()
    columns: tuple[str, ...] | None = None  # an array's, if training had some that it dropped
    classes: tuple[str, ...] | None = None  # names in place of the file's own
    positive: str | None = None
    score_direction: Direction | None = None
    logits: bool = False
    engine: Literal["core", "pypmml"] = "core"
    network: NetworkSteps | None = None

    def content_hash(self, model: bytes) -> str:
        return sha256(hashlib.sha256(model).digest() + msgspec.json.encode(self, order="sorted"))


class GoldenSummary(msgspec.Struct, frozen=True):
    source: str
    checked: int
    kept: int
    tolerance: float
    hash: str


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    name: str
    version: int
    hash: str
    file: str
    packed: datetime
    trained_until: datetime
    golden: GoldenSummary | None
    recipe: Recipe


def sha256(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@lru_cache(16)
def _document(content: bytes) -> dict[str, object]:
    """YAML is slow to read, and one command asks for the same bundles several times."""
    return msgspec.yaml.decode(content, type=dict[str, object])


@contextmanager
def reading_bundle(folder: Path) -> Iterator[None]:
    """Turns any failure into a ShadowserveError, so that callers can go on without this one model."""
    try:
        yield
    except ShadowserveError:
        raise
    except OSError as error:
        raise BundleError(f"{error.filename or folder} cannot be read: {error.strerror}.") from None
    except Exception as error:
        raise BundleError(
            f"Reading {folder} raised {type(error).__name__}. Restore the bundle, or pack a new version."
        ) from error


def is_file(path: Path) -> bool:
    """As `Path.is_file`, but an I/O error is raised."""
    return (status := file_status(path)) is not None and stat.S_ISREG(status.st_mode)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not is_file(path):
        raise BundleError(f"{folder} is not a bundle: it has no {MANIFEST}. A bundle is models/<name>/<version>.")
    with reading_bundle(folder):
        try:
            document = _document(path.read_bytes())
            check_version("bundle", document.get("format", FORMAT), folder, BundleError)
            manifest = msgspec.convert(document, Manifest)
        except msgspec.MsgspecError as error:
            raise BundleError(f"{path} is damaged: {error}") from None
    if Path(manifest.file).name != manifest.file:
        raise BundleError(f"{path} names a model file outside the bundle: {manifest.file}.")
    return manifest
