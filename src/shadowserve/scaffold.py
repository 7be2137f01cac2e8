"""Makes a new project, in the shape of Shadowserve's own repository."""

import shutil
from pathlib import Path

from shadowserve.errors import ProjectError, listing
from shadowserve.project import Project

EXAMPLE_ENDPOINT = "deposits"
EXAMPLE_DATA = "models/bank_marketing.parquet"
_EXAMPLE = (
    f"services/{EXAMPLE_ENDPOINT}.yaml",
    f"eval/{EXAMPLE_ENDPOINT}.yaml",
    EXAMPLE_DATA,
    "models/train.py",
    "models/README.md",
)
_EXAMPLE_BUNDLES = ("models/scorecard/1", "models/boosted/1", "models/network/1")


def _example() -> Path:
    """A wheel carries the example inside the package. In a checkout, it is the repository's root."""
    package = Path(__file__).resolve().parent
    return package / "example" if (package / "example").is_dir() else package.parents[1]


def make_project(root: Path, with_example: bool) -> Project:
    """Never overwrites a file."""
    source = _example()
    names = [
        *_EXAMPLE,
        *(str(path.relative_to(source)) for bundle in _EXAMPLE_BUNDLES for path in (source / bundle).iterdir()),
    ]
    names = names if with_example else []
    if taken := [name for name in names if (root / name).exists()]:
        raise ProjectError(f"{root} already has {listing(taken, 3)}. Choose another folder.")
    for folder in ("services", "models", "eval"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name in (*names, "bentofile.yaml"):
        if not (root / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, root / name)
    # Git must not change the line ends of a bundle's files, which its hash covers.
    for name, line in ((".gitignore", ".shadowserve/"), (".gitattributes", "models/** -text")):
        text = (root / name).read_bytes() if (root / name).exists() else b""
        if line.encode() not in text.splitlines():
            (root / name).write_bytes(text + (b"\n" if text[-1:] not in (b"", b"\n") else b"") + line.encode() + b"\n")
    return Project(root)
