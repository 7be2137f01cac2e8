"""Settings for a process that runs one command, which a library must not make for its caller."""

import os
import sys

_WITHOUT_TABLES = ("init", "serve", "inspect", "rollback", "history")


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def prepare_arrow(command: str | None) -> None:
    if command in _WITHOUT_TABLES or "pyarrow" in sys.modules or "pandas" in sys.modules:
        return
    if command in ("evaluate", "threshold", "labels"):
        # Its own allocator would keep a third more memory than a large table needs.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Arrow imports pandas to see whether its first value is one of pandas', and remembers if it finds no pandas.
    sys.meta_path.insert(0, hiding := _NoPandas())
    import pyarrow

    pyarrow.array([])
    sys.meta_path.remove(hiding)
