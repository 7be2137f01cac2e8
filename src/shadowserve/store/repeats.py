"""Finds the ids that a view has more than once."""

import duckdb
import numpy as np
import pyarrow as pa

_BATCH_ROWS = 524_288
_SORTED_HASHES = 25_000_000  # at once


def find_repeats(connection: duckdb.DuckDBPyConnection, view: str) -> bool:
    """Few ids repeat, so they are first found by sorting their hashes, which is much quicker than grouping text.

    Those hashes become the view `<view>_suspects`. Returns whether there are any.
    """
    rounds = 1 + connection.execute(f"SELECT count(*) FROM {view}").fetchall()[0][0] // _SORTED_HASHES
    suspects = []
    for turn in range(rounds):
        share = "" if rounds == 1 else f"AND hash(id) % {rounds} = {turn}"
        parts = connection.sql(f"SELECT hash(id) FROM {view} WHERE id IS NOT NULL {share}").to_arrow_reader(_BATCH_ROWS)
        codes = np.concatenate([np.zeros(0, np.uint64), *(part[0].to_numpy() for part in parts)])
        codes.sort()
        suspects.append(codes[1:][codes[1:] == codes[:-1]])
    connection.register(f"{view}_suspects", pa.table({"code": np.concatenate(suspects)}))
    return any(map(len, suspects))
