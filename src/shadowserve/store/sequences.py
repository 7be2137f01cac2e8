"""Keeps a row's sequence number from ever being given twice, even after an older predictions table is restored.

Scores are joined to rows by that number. A new row with the number of a lost one would get the lost row's scores.
"""

from contextlib import suppress
from pathlib import Path

from shadowserve import disk
from shadowserve.store.mirror import shares_by_model
from shadowserve.store.sql import quoted
from shadowserve.store.tables import Store, scored_mark


def _count_file(store: Store) -> Path:
    return store.data / "journal" / f"sealed-{store.source}"


def remember(store: Store, sealed: int) -> None:
    """Note beside the journal how many rows the store has taken. A note that is lost or late does no harm."""
    with suppress(OSError):
        draft = _count_file(store).with_name(".sealed")
        draft.write_text(str(sealed))
        disk.hand_over(draft)
        draft.replace(_count_file(store))


def _used_by_scores(store: Store) -> int:
    store.refresh()
    marks = (scored_mark(store.source, model) for model in shares_by_model(store.catalog.releases()))
    ends = [store.scores.mark(name) or 0 for name in marks]
    # A backfill has no such mark. The files' statistics bound its numbers even if a file itself is missing.
    ahead = store.scores.data_files(f"source = {quoted(store.source)} AND sequence >= {store.sealed()}")
    ends += [file.sequences[1] + 1 for file in ahead if file.sources == (store.source, store.source)]
    if any(file.sources[0] != file.sources[1] for file in ahead):
        rows = store.scores.read(["sequence"], f"source = {quoted(store.source)} AND sequence >= {store.sealed()}")
        ends += [sequence + 1 for sequence in rows["sequence"].to_pylist()]
    return max(ends, default=0)


def floor(store: Store, is_sealing: bool) -> int:
    """A number below which all of this machine's sequence numbers have been used. Hold the predictions' lock.

    The scores are consulted once for each `Store`, before it first seals a row.
    """
    if is_sealing and store.scored_floor is None:
        store.scored_floor = _used_by_scores(store)
    noted = disk.read_if_present(_count_file(store)) or b""
    return max(int(noted) if noted.isdigit() else 0, store.scored_floor or 0)


def record_rewind(store: Store, sealed: int, used: int) -> None:
    message = (
        f"The predictions table is older than the journal or the scores, as after a restore. It lacks the last "
        f"{used - sealed:,} rows that had been stored; any that were still in the journal are stored again."
    )
    store.losses.record(f"{store.source}-{sealed}-{used}-rewind", message, used - sealed)
