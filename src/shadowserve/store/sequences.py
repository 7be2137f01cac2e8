"""Keeps a row's sequence number from ever being given twice, even after an older predictions table is restored.

Scores are joined to rows by that number. A new row with the number of a lost one would get the lost row's scores.
"""

from contextlib import suppress
from pathlib import Path

from shadowserve import disk
from shadowserve.store.mirror import shares_by_model
from shadowserve.store.sql import quoted
from shadowserve.store.tables import PREDICTIONS, Store, scored_mark, sealed_mark


def _count_file(store: Store) -> Path:
    return store.data / "journal" / f"sealed-{store.source}"


def remember(store: Store, sealed: int) -> None:
    """Note beside the journal how many rows the store has taken. A note that is lost or late does no harm."""
    with suppress(OSError):
        draft = _count_file(store).with_name(".sealed")
        draft.write_text(str(sealed))
        disk.hand_over(draft)
        draft.replace(_count_file(store))


def _used_by_scores(store: Store, source: str) -> int:
    store.refresh()
    marks = (scored_mark(source, model) for model in shares_by_model(store.catalog.releases()))
    ends = [store.scores.mark(name) or 0 for name in marks]
    store.scores.delta.version()  # opened before the predictions, which are then at least as new
    # A backfill has no such mark. The files' statistics bound its numbers even if a file itself is missing.
    beyond = f"source = {quoted(source)} AND sequence >= {store.sealed(source)}"
    ahead = store.scores.data_files(beyond)
    ends += [file.sequences[1] + 1 for file in ahead if file.sources == (source, source)]
    if any(file.sources[0] != file.sources[1] for file in ahead):
        ends += [sequence + 1 for sequence in store.scores.read(["sequence"], beyond)["sequence"].to_pylist()]
    return max(ends, default=0)


def find_rewinds(store: Store) -> None:
    """Record the rows that the scores refer to and the predictions have never had, whichever journal they came from."""
    store.refresh()
    for source in store.scores.sources():
        with store.predictions.writing():
            if (used := _used_by_scores(store, source)) > (sealed := store.sealed(source)):
                record_rewind(store, source, sealed, used)
                store.predictions.append(PREDICTIONS.empty_table(), {sealed_mark(source): used})


def floor(store: Store, is_sealing: bool) -> int:
    """A number below which all of this machine's sequence numbers have been used. Hold the predictions' lock.

    The scores are consulted once for each `Store`, before it first seals a row.
    """
    if is_sealing and store.scored_floor is None:
        store.scored_floor = _used_by_scores(store, store.source)
    noted = disk.read_if_present(_count_file(store)) or b""
    return max(int(noted) if noted.isdigit() else 0, store.scored_floor or 0)


def record_rewind(store: Store, source: str, sealed: int, used: int) -> None:
    message = (
        f"The predictions table is older than the journal or the scores, as after a restore. It lacks the last "
        f"{used - sealed:,} rows that had been stored; a repair recovers any that are still on the disk."
    )
    store.losses.record(f"{source}-{sealed}-{used}-rewind", message, used - sealed)
