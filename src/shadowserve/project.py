"""A project's folder: where its endpoints, bundles and logged data are."""

import difflib
import os
import re
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shadowserve import disk
from shadowserve.errors import ProjectError, listing
from shadowserve.names import NAME

if TYPE_CHECKING:
    from shadowserve.config.evaluation import Evaluation
    from shadowserve.config.service import Service

_YAML = (".yaml", ".yml")


def store_address() -> str | None:
    """Of the shared store; None if the store is in the data folder."""
    address = os.environ.get("SHADOWSERVE_STORE", "").strip().rstrip("/")
    if address and not re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]+(/[\w=-][\w.=-]*)*", address, re.ASCII):
        raise ProjectError(
            f'SHADOWSERVE_STORE is written s3://bucket/prefix, in letters, digits, ".", "_" and "-", not "{address}". '
            "For a local folder, set SHADOWSERVE_DATA."
        )
    return address or None


def file_status(path: Path) -> os.stat_result | None:
    """None only if nothing has this name.

    `Path.exists`, `is_dir` and `glob` also take a denied permission, a failing disk and a broken link for an
    absence. Here they raise ProjectError.
    """
    try:
        try:
            path.lstat()
        except FileNotFoundError, NotADirectoryError:
            return None
        return path.stat()
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> ProjectError:
    return ProjectError(f"{path} cannot be read: {error.strerror}.")


def _is_folder(path: Path) -> bool:
    return (status := file_status(path)) is not None and stat.S_ISDIR(status.st_mode)


@dataclass(frozen=True)
class Project:
    root: Path
    own_data: Path | None = None  # in place of what the environment says

    def __post_init__(self) -> None:
        if not _is_folder(self.root):
            raise ProjectError(f"There is no project folder {self.root}. Make one with: shadowserve init")

    @property
    def data_path(self) -> Path:
        return (self.root / (os.environ.get("SHADOWSERVE_DATA") or ".shadowserve")).resolve()

    @cached_property
    def data(self) -> Path:
        """The folder of the journal and the store, made on first use, private to its owner and hidden from git."""
        if self.own_data is not None:
            return self.own_data
        folder = self.data_path
        if "[" in str(folder) or "]" in str(folder):
            raise ProjectError(
                f"Delta Lake cannot use {folder}, which has brackets in it. Set SHADOWSERVE_DATA to another folder."
            )
        if not (folder / ".gitignore").exists():
            disk.make_folder(folder)
            folder.chmod(0o700)
            for name in (".bentoignore", ".gitignore"):
                disk.write(folder / name, b"*\n")
        if (address := store_address()) is not None:
            # Each store has its own journal, so that a forgotten variable never seals rows into another.
            folder = folder / "shared" / address.removeprefix("s3://").replace("/", "+")
            disk.make_folder(folder)
        return folder

    def settings_files(self, folder: str) -> dict[str, list[Path]]:
        """The YAML files in services/ or eval/, by endpoint. Raises ProjectError if the folder cannot be listed."""
        try:
            paths = disk.children(self.root / folder) if _is_folder(self.root / folder) else []
        except OSError as error:
            raise _unreadable(self.root / folder, error) from None
        files: dict[str, list[Path]] = {}
        for path in paths:
            if path.suffix in _YAML:
                files.setdefault(path.stem, []).append(path)
        return files

    def endpoints(self) -> list[str]:
        return list(self.settings_files("services"))

    def has_endpoint(self, name: str) -> bool:
        """Whether services/ has a file for it. Raises ProjectError if this could not be an endpoint's name."""
        return self._settings_file("services", name) is not None

    def _settings_file(self, folder: str, endpoint: str) -> Path | None:
        _check_name(endpoint, "An endpoint")
        paths = [path for suffix in _YAML if file_status(path := self.root / folder / f"{endpoint}{suffix}")]
        if len(paths) > 1:
            raise ProjectError(f"{folder}/ has both {endpoint}.yaml and {endpoint}.yml. Keep one.")
        return next(iter(paths), None)

    def check_root(self, lead: str = "") -> None:
        if not _is_folder(self.root / "services"):
            raise ProjectError(
                f"{lead}{self.root.resolve()} has no services/. Run this in your project's folder, "
                "or name that with --project. To make one: shadowserve init"
            )

    def service_file(self, endpoint: str) -> Path:
        path = self._settings_file("services", endpoint)
        if path is None:
            self.check_root(f'There is no endpoint "{endpoint}" here. ')
            raise ProjectError(
                f'There is no endpoint "{endpoint}" in {self.root / "services"}. The endpoints are: '
                f"{listing(self.endpoints())}."
            )
        return path

    def service(self, endpoint: str) -> Service:
        from shadowserve.config.reading import read_settings
        from shadowserve.config.service import Service

        return read_settings(self.service_file(endpoint), Service)

    def evaluation(self, endpoint: str) -> Evaluation:
        from shadowserve.config.evaluation import Evaluation
        from shadowserve.config.reading import read_settings

        if (path := self._settings_file("eval", endpoint)) is not None:
            return read_settings(path, Evaluation)
        unused = self.settings_files("eval")
        if unused:
            for name in self.endpoints():
                unused.pop(name, None)
        others = [name for name in unused if re.sub(r"\d", "", name) != re.sub(r"\d", "", endpoint)]  # not of a series
        swapped = [name for name in others if sorted(name) == sorted(endpoint)]
        for name in swapped or difflib.get_close_matches(endpoint, others, n=1, cutoff=0.85):
            raise ProjectError(
                f"eval/{unused[name][0].name} belongs to no endpoint. If it is meant for this one, rename it to "
                f"{endpoint}.yaml. If not, move it, or make an empty eval/{endpoint}.yaml."
            )
        return Evaluation()

    def model_folder(self, name: str) -> Path:
        _check_name(name, "A model")
        return self.root / "models" / name

    def bundle(self, model: str) -> Path:
        """The folder of `name:version`."""
        name, _, version = model.partition(":")
        if re.fullmatch(NAME, name) and version.isdecimal() and _is_folder(self.model_folder(name) / version):
            return self.model_folder(name) / version
        known = [f"{path.parts[-3]}:{path.parts[-2]}" for path in sorted(self.root.glob("models/*/[0-9]*/model.yaml"))]
        raise ProjectError(f'There is no model "{model}" in {self.root / "models"}. The models are: {listing(known)}.')


def _check_name(name: str, what: str) -> None:
    if not re.fullmatch(NAME, name):
        raise ProjectError(
            f'{what}\'s name has up to 100 letters, digits, "_", "." and "-", and starts with a letter or digit: '
            f'"{name}" does not.'
        )
