"""What a Bento needs to serve elsewhere: this very Shadowserve as a wheel, and the versions that it runs on here."""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from shadowserve.models.manifest import MANIFEST, read_manifest

_WHEEL = "Wheel-Version: 1.0\nGenerator: shadowserve\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _write_wheel(folder: Path) -> Path:
    """It is on no index, and may have been installed from a checkout."""
    own = metadata.distribution("shadowserve")
    package = Path(__file__).resolve().parents[1]
    paths = (path for path in package.rglob("*") if path.is_file())
    named = {path.relative_to(package.parent): path for path in paths}
    files = {
        name.as_posix(): path.read_bytes()
        for name, path in named.items()
        if "__pycache__" not in name.parts and name.parts[1] != "example"
    }
    info = f"shadowserve-{own.version}.dist-info"
    files |= {f"{info}/{name}": (own.read_text(name) or "").encode() for name in ("METADATA", "entry_points.txt")}
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    digests = {name: base64.urlsafe_b64encode(hashlib.sha256(one).digest()).rstrip(b"=") for name, one in files.items()}
    record = "".join(f"{name},sha256={digest.decode()},{len(files[name])}\n" for name, digest in digests.items())
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(
        path := folder / f"shadowserve-{own.version}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED
    ) as wheel:
        for name, content in (files | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n".encode()}).items():
            wheel.writestr(name, content)
    return path


def requirements(project: Path) -> Iterator[str]:
    """Lines for pip, to be installed from the folder of a Bento's copy of the project."""
    networks = [read_manifest(path.parent).recipe.network for path in project.glob(f"models/*/*/{MANIFEST}")]
    wanted = {"text": any(one and one.text for one in networks), "vision": any(one and one.image for one in networks)}
    extras = [name for name, is_wanted in wanted.items() if is_wanted]
    yield f"./wheels/{_write_wheel(project / 'wheels').name}"
    for needed in map(Requirement, metadata.requires("shadowserve") or ()):
        is_extra = "extra ==" in str(needed.marker)
        if is_extra and not any(f'extra == "{name}"' in str(needed.marker) for name in extras):
            continue
        versions = str(needed.specifier)
        with suppress(metadata.PackageNotFoundError):
            versions = f"=={metadata.version(needed.name)}"
        yield f"{needed.name}{versions}" + ("" if is_extra or needed.marker is None else f"; {needed.marker}")
