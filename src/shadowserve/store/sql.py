"""DuckDB connections, and literals for its SQL and for Delta Lake's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from shadowserve import times
from shadowserve.store.damage import naming_damage
from shadowserve.store.spill import scratch_folder

if TYPE_CHECKING:
    import duckdb

_MEMORY = "1500MB"  # beyond this, joins and sorts spill to the disk


@contextmanager
def database(data: Path | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that downloads nothing and leaves nothing behind. To read a store, give its data folder."""
    import duckdb

    with scratch_folder(data) as folder, nullcontext() if data is None else naming_damage():
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "memory_limit": _MEMORY,
            "temp_directory": str(folder),
            "preserve_insertion_order": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield connection


def spill_folder(connection: duckdb.DuckDBPyConnection) -> str:
    return str(connection.execute("SELECT current_setting('temp_directory')").fetchall()[0][0])


def quoted(text: str) -> str:
    """Text as a literal in a predicate."""
    return "'" + text.replace("'", "''") + "'"


def among(column: str, texts: Iterable[str]) -> str:
    return f"{column} IN ({', '.join(map(quoted, texts))})"


def moment(microseconds: int) -> str:
    return quoted(times.to_datetime(microseconds).isoformat())
