"""A local folder with the methods of `Bucket`, so that the store's small files are handled alike in both."""

from pathlib import Path

from shadowserve import disk


class Folder:
    """Names are relative to the folder."""

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._path = path

    def sizes(self, folder: str) -> dict[str, int]:
        """Every file under a subfolder, at any depth, with its size in bytes."""
        found: dict[str, int] = {}
        for path in disk.children(self._path / folder):
            name = f"{folder}/{path.name}"
            try:
                found |= self.sizes(name) if path.is_dir() else {name: path.stat().st_size}
            except FileNotFoundError:
                continue
        return found

    def names(self, folder: str) -> list[str]:
        return list(self.sizes(folder))

    def read(self, name: str) -> bytes | None:
        return disk.read_if_present(self._path / name)

    def write(self, name: str, content: bytes) -> None:
        disk.write(self._path / name, content)

    def write_once(self, name: str, content: bytes) -> bytes:
        return disk.write_once(self._path / name, content)

    def delete(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)
