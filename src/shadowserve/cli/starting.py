"""Settings for a process that runs one command, which a library must not make for its caller."""

import os
import sys
from dataclasses import dataclass

_WITHOUT_TABLES = ("init", "serve", "inspect", "rollback", "history")


@dataclass(frozen=True)
class _Hidden:
    """Within the block, a module that is not imported yet seems not to be installed."""

    module: str

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == self.module:
            raise ModuleNotFoundError(name)

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)


def prepare_arrow(command: str | None) -> None:
    if command in _WITHOUT_TABLES or "pyarrow" in sys.modules or "pandas" in sys.modules:
        return
    if command in ("evaluate", "threshold", "labels"):
        # Its own allocator would keep a third more memory than a large table needs.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Arrow imports pandas to see whether its first value is one of pandas', and remembers if it finds no pandas.
    with _Hidden("pandas"):
        import pyarrow

        pyarrow.array([])


def prepare_kernel() -> None:
    """Numba imports SciPy's linear algebra to see whether there is one, which the kernel never uses."""
    with _Hidden("scipy.linalg"):
        import shadowserve.models.core.kernel  # noqa: F401
