"""Erases one entity from an endpoint's log: its rows, their scores and their labels, and nothing else.

The rows are first brought out of every journal, then deleted from the tables, and then `purging` removes the
files that still hold them. Each step can be repeated, so running an erasure again finishes one that was cut short.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa

from shadowserve import times
from shadowserve.errors import DamageError, DataError, ProjectError, listing
from shadowserve.store import journal, purging, records, tombstones
from shadowserve.store.entity_search import EntitySearch
from shadowserve.store.integrity import health
from shadowserve.store.queries import endpoint_views
from shadowserve.store.recovery import set_aside_files
from shadowserve.store.replicas import replicas
from shadowserve.store.scores import delete_keys, delete_orphans, raise_fences
from shadowserve.store.sealer import seal
from shadowserve.store.tables import Store, Table
from shadowserve.store.unlisted import recover_unlisted
from shadowserve.store.upkeep import undisturbed

_PATIENCE_SECONDS = 30.0

# A label belongs to the first answer that has its id. If that is another entity's row, the label stays.
_ERASED_IDS = """
    CREATE TEMP TABLE erased AS SELECT id, received FROM predictions SEMI JOIN found USING (source, sequence);
    CREATE TEMP TABLE erased_ids AS
    SELECT id FROM (SELECT id, source, sequence, received FROM predictions SEMI JOIN erased USING (id)
                    QUALIFY row_number() OVER (PARTITION BY id ORDER BY received, source, sequence) = 1)
    SEMI JOIN found USING (source, sequence)
    UNION SELECT id FROM set_aside ANTI JOIN predictions USING (id)
"""


@dataclass(frozen=True)
class Erased:
    rows: int
    labels: int
    unreached: list[str]  # replicas whose journals may still hold rows of the entity
    problems: list[str]  # every reason why some of the entity's data may remain


def _empty_journal(store: Store) -> None:
    """Wait until every segment that holds rows now has been finished, sealed and deleted."""
    held = {segment for segment, size in journal.sizes(store.data).items() if size}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        seal(store)
        if held.isdisjoint(journal.segments(store.data)):
            return
        if time.monotonic() > deadline:
            raise ProjectError(
                "The journal cannot be emptied, so nothing was erased. Restart the gateway, and run: shadowserve verify"
            )
        time.sleep(0.2)


def _await_replicas(store: Store, since: int) -> list[str]:
    """Gives those that have not sealed what they answered before a moment."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        others = [one for one in replicas(store.bucket) if one.source != store.source and not one.stopped]
        late = [one for one in others if times.to_microseconds(one.sealed_until) < since]
        # One that has never sealed is only starting.
        is_hopeless = all(one.state == "silent" and times.to_microseconds(one.sealed_until) for one in late)
        if time.monotonic() > deadline or is_hopeless:
            return [f"{one.host} ({one.source})" for one in late]
        time.sleep(0.5)


def _erase_set_aside(store: Store, search: EntitySearch) -> tuple[list[str], list[str]]:
    """Take the entity's rows out of damaged records. Gives their ids, and the files that could not be cleared."""
    ids, uncleared = [], []
    for name in set_aside_files(store):
        if name.endswith(".parquet"):
            uncleared.append(name)
            continue
        entry, is_sound = records.salvage(piece := store.files.read(name) or b"")
        if entry is None or not entry.is_consistent():
            uncleared += [name] * search.may_be_in(piece)
        elif matches := set(search.in_entry(entry)):
            ids += [entry.ids[at] for at in matches]
            others = [at for at in range(len(entry.ids)) if at not in matches]
            store.files.write(name, records.encode(entry.take(others), trusted=is_sound))
    return ids, uncleared


def _interrupt(table: Table, mark: str) -> None:
    """Make any commit with this mark fail that another machine has begun, so that none lands unseen."""
    table.retrying(lambda: table.append(table.schema.empty_table(), {mark: table.mark(mark) or 0}))


def _delete(
    store: Store, endpoint: str, search: EntitySearch, set_aside: list[str]
) -> tuple[purging.Doomed, int, list[str]]:
    """Delete from the tables, with all their locks held. Also gives the number of labels, and any problems."""
    started = times.now()
    if store.bucket is not None:
        _interrupt(store.labels, f"labelled:{endpoint}")
        _interrupt(store.draws, f"drawn:{endpoint}")
    with endpoint_views(store, endpoint) as connection:
        matches = search.in_log(connection)
        connection.register("found", matches.keys)
        connection.register("set_aside", pa.table({"id": pa.array(set_aside, pa.string())}))
        connection.execute(_ERASED_IDS)
        rows = connection.execute("SELECT epoch_us(received), id FROM erased").fetchall()
        ids = {row_id for (row_id,) in connection.execute("FROM erased_ids").fetchall()}
        query = "SELECT source, sequence, id FROM {} SEMI JOIN erased_ids USING (id)"
        labels, draws = (connection.sql(query.format(view)).to_arrow_table() for view in ("imports", "draws"))
    tombstones.bury(store, rows)
    # Labels are found through their rows, so they go first. Scores are found by having no row, so they go last.
    for table, keys in ((store.draws, draws), (store.labels, labels), (store.predictions, matches.keys)):
        delete_keys(table, endpoint, keys)
    raise_fences(store, endpoint)
    keys = pa.concat_tables([matches.keys, delete_orphans(store, endpoint).cast(matches.keys.schema)])
    doomed = purging.Doomed(endpoint, len(rows), set(zip(*keys.to_pydict().values(), strict=True)), ids, started)
    return doomed, len(labels["id"].unique()), matches.problems


def erase(store: Store, endpoint: str, field: str, value: str) -> Erased:
    """Erase the rows in which a field has a value. The entity is gone only if the result has no `problems`."""
    if not value.strip():
        raise DataError("The value to erase is empty.")
    for file in (one.file for one in health(store).files):
        raise DamageError(f"{file.name} is missing or incomplete, so nothing was erased")
    asked = times.now()
    _empty_journal(store)
    unreached = _await_replicas(store, asked)
    store.exchange(at_once=True)
    search = EntitySearch(store, endpoint, field, value)
    with undisturbed(store):
        if store.losses.open():  # the files that no commit lists are about to go, and may have others' lost rows
            recover_unlisted(store)
        with ExitStack() as locks:
            for table in store.tables:
                locks.enter_context(table.writing())
            set_aside, uncleared = _erase_set_aside(store, search)
            doomed, labels, problems = _delete(store, endpoint, search, set_aside)
        problems += purging.purge(store, doomed)
    if uncleared:
        problems.append(
            f"These damaged files in {store.files.address} cannot be decoded, and may hold its rows: "
            f"{listing(uncleared)}. Delete them, and erase again."
        )
    if unreached:
        problems.append(
            f"These replicas are silent, and their journals may hold more of its rows: {listing(unreached)}. "
            "Start or drain them, then erase again."
        )
    return Erased(doomed.rows + len(set_aside), labels, unreached, problems)
