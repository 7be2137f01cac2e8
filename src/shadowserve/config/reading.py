"""Reads the YAML files that users write."""

from pathlib import Path
from typing import Any

import pydantic
from pydantic import BaseModel
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from shadowserve.errors import ProjectError
from shadowserve.versions import check_version


def read_yaml(path: Path) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(path.read_bytes())
    except OSError as error:
        raise ProjectError(f"{path} cannot be read: {error.strerror}.") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise ProjectError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def read_settings[Settings: BaseModel](path: Path, kind: type[Settings]) -> Settings:
    return check_settings(read_yaml(path), path, kind)


def check_settings[Settings: BaseModel](document: Any, path: Path, kind: type[Settings]) -> Settings:
    if isinstance(document, dict):
        document = dict(document)
        check_version("configuration", document.pop("format", 1), f"{path.parent.name}/{path.name}")
    try:
        return kind.model_validate(document or {})
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors():
            words = {"extra_forbidden": "not a known setting", "model_type": "expected keys and values"}
            text = words.get(problem["type"], problem["msg"].removeprefix("Value error, "))
            problems.append(": ".join(filter(None, [".".join(map(str, problem["loc"])), text])))
        raise ProjectError(f"{path.parent.name}/{path.name}: {'; '.join(problems)}.") from None
