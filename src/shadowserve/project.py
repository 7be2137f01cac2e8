"""A project's folder: where its endpoints, bundles and logged data are."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shadowserve.errors import ProjectError, listing
from shadowserve.names import NAME

if TYPE_CHECKING:
    from shadowserve.config import Evaluation, Service

_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Project:
    root: Path

    def __post_init__(self) -> None:
        if not self.root.is_dir():
            raise ProjectError(f"There is no project folder {self.root}. Make one with: shadowserve init")

    @property
    def data_path(self) -> Path:
        return (self.root / (os.environ.get("SHADOWSERVE_DATA") or ".shadowserve")).resolve()

    @cached_property
    def data(self) -> Path:
        """The folder of the journal and the store, made on first use, private to its owner and hidden from git."""
        folder = self.data_path
        if "[" in str(folder) or "]" in str(folder):
            raise ProjectError(f"Delta Lake cannot use {folder}, which has brackets in it. Set SHADOWSERVE_DATA to another folder.")
        if not (folder / ".gitignore").exists():
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
            for name in (".bentoignore", ".gitignore"):
                (folder / name).write_text("*\n")
        return folder

    def _files(self, folder: str) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for path in sorted((self.root / folder).glob("[!.]*")):
            if path.suffix in _YAML and files.setdefault(path.stem, path) != path:
                raise ProjectError(f"{folder}/ has both {path.stem}.yaml and {path.stem}.yml. Keep one.")
        return files

    def endpoints(self) -> list[str]:
        return list(self._files("services"))

    def service(self, endpoint: str) -> "Service":
        from shadowserve.config import Service, read_settings

        files = self._files("services")
        if endpoint not in files:
            raise ProjectError(f'There is no endpoint "{endpoint}" in {self.root / "services"}. The endpoints are: {listing(files)}.')
        _check_name(endpoint, "An endpoint")
        return read_settings(files[endpoint], Service)

    def evaluation(self, endpoint: str) -> "Evaluation":
        from shadowserve.config import Evaluation, read_settings

        path = self._files("eval").get(endpoint)
        return Evaluation() if path is None else read_settings(path, Evaluation)

    def model_folder(self, name: str) -> Path:
        _check_name(name, "A model")
        return self.root / "models" / name

    def bundle(self, model: str) -> Path:
        """The folder of `name:version`."""
        name, _, version = model.partition(":")
        if re.fullmatch(NAME, name) and version.isdecimal() and (self.model_folder(name) / version).is_dir():
            return self.model_folder(name) / version
        known = [f"{path.parts[-3]}:{path.parts[-2]}" for path in sorted(self.root.glob("models/*/[0-9]*/model.yaml"))]
        raise ProjectError(f'There is no model "{model}" in {self.root / "models"}. The models are: {listing(known)}.')


def _check_name(name: str, what: str) -> None:
    if not re.fullmatch(NAME, name):
        raise ProjectError(f'{what}\'s name has up to 100 letters, digits, "_", "." and "-", and starts with a letter or digit: "{name}" does not.')
