"""Serve a model with its training normalization, shadow it with challengers, and compare them."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from shadowserve.errors import (
    BundleError,
    DataError,
    DeviceError,
    ModelError,
    ProjectError,
    ShadowserveError,
    StoreError,
)

if TYPE_CHECKING:
    from shadowserve.api import backfill, evaluate, threshold
    from shadowserve.models.bundle import load
    from shadowserve.models.model import Model
    from shadowserve.models.packing import pack
    from shadowserve.models.preprocessing.features import make_features
    from shadowserve.models.result import Result

__all__ = [
    "BundleError",
    "DataError",
    "DeviceError",
    "Model",
    "ModelError",
    "ProjectError",
    "Result",
    "ShadowserveError",
    "StoreError",
    "backfill",
    "evaluate",
    "load",
    "make_features",
    "pack",
    "threshold",
]

# These libraries report home unless told otherwise before they are imported.
os.environ["BENTOML_DO_NOT_TRACK"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "Model": "models.model",
    "Result": "models.result",
    "backfill": "api",
    "evaluate": "api",
    "load": "models.bundle",
    "make_features": "models.preprocessing.features",
    "pack": "models.packing",
    "threshold": "api",
}


def __getattr__(name: str) -> Any:
    """Import the scoring core on first use, so that commands that score nothing start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'shadowserve' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shadowserve.{_HOMES[name]}"), name)
