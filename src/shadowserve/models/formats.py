"""The model formats, recognised by their first bytes."""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shadowserve.errors import DeviceError, ModelError
from shadowserve.models.front_end import ModelFile, Setup
from shadowserve.models.media import NetworkSteps

MOST_BYTES = 1 << 30
_PYPMML = "shadowserve.models.pmml.fallback"


@dataclass(frozen=True)
class Format:
    suffix: str
    start: bytes  # a pattern
    module: str  # has `read(content: bytes) -> ModelFile`
    is_network: bool = False  # its `read` takes a Setup too


FORMATS = (
    Format(".pmml", rb"(\xef\xbb\xbf)?\s*<|\xff\xfe|\xfe\xff", "shadowserve.models.pmml"),
    Format(".ubj", rb"\{[LliUI$#]", "shadowserve.models.xgboost"),
    Format(".json", rb"(\xef\xbb\xbf)?\s*\{", "shadowserve.models.xgboost"),
    Format(".onnx", rb"\x08", "shadowserve.models.onnx", is_network=True),
)

_MISTAKES = {
    rb"\x80[\x02-\x05]": "is a pickle, which can run code and is never opened. Load it yourself and pass "
    "the model to shadowserve.pack()",
    rb"PK|\x1f\x8b": "is an archive. Unpack it, and give the model file inside",
    rb"version https://git-lfs": "is a Git LFS pointer, not the model. Run: git lfs pull",
    rb"binf|\0\0\0\?": "is in XGBoost's old binary format. Save it again with a name that ends in .json",
    rb"tree\r?\nversion=": "is a LightGBM text model. Export it as PMML or ONNX",
    rb"\Z": "is empty",
}


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise ModelError(f"There is no model file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise ModelError(f"{path.name} is larger than the limit of 1 GB.")
    return path.read_bytes()


def recognise(content: bytes, name: str) -> Format:
    for known in FORMATS:
        if re.match(known.start, content):
            return known
    for start, mistake in _MISTAKES.items():
        if re.match(start, content):
            raise ModelError(f"{name} {mistake}.")
    raise ModelError(f"{name} is not PMML, XGBoost (JSON or UBJSON) or ONNX.")


def read_model(content: bytes, name: str, setup: Setup, engine: str = "core") -> ModelFile:
    known = recognise(content, name)
    if not known.is_network and setup.placement.needs_gpu:
        raise DeviceError(f"{name} cannot run on {setup.placement.device}: only ONNX networks run on a GPU.")
    if not known.is_network and setup.steps != NetworkSteps():
        raise ModelError(f"{name} is not ONNX, so it takes no images, tokenizer, --embedding or --precision.")
    module = importlib.import_module(known.module if engine == "core" else _PYPMML)
    try:
        with np.errstate(all="ignore"):
            file: ModelFile = module.read(content, setup) if known.is_network else module.read(content)
    except ModelError as error:
        raise type(error)(f"{name}: {error}") from None
    return file
