"""The version of each format that users keep. tests/formats/ has a project that was written in each."""

from typing import Literal

from shadowserve.errors import ProjectError, ShadowserveError

Kind = Literal["bundle", "journal", "store", "configuration"]
VERSIONS: dict[Kind, int] = {"bundle": 1, "journal": 2, "store": 1, "configuration": 1}


def stamp(kind: Kind) -> bytes:
    """The content of a file named `format`."""
    return str(VERSIONS[kind]).encode()


def check_version(kind: Kind, written: object, place: object, error: type[ShadowserveError] = ProjectError) -> None:
    text = written.strip().decode(errors="replace") if isinstance(written, bytes) else str(written)
    if not text:
        raise error(f"{place} has lost the number of its {kind} format. Restore its file `format` from a backup.")
    if text != str(VERSIONS[kind]):
        raise error(f"{place} has {kind} format {text}, and this Shadowserve reads {VERSIONS[kind]}. Upgrade it.")
