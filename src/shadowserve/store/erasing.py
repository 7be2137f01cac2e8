"""Erases one entity: its rows, their scores and their labels, from every file that held them."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from shadowserve import times
from shadowserve.errors import ProjectError
from shadowserve.jsontext import decode_features
from shadowserve.names import field_text
from shadowserve.store import journal
from shadowserve.store.privacy import Pseudonyms
from shadowserve.store.queries import endpoint_views, rows_at_once
from shadowserve.store.replicas import replicas
from shadowserve.store.sealer import seal, set_aside
from shadowserve.store.sql import among, quoted
from shadowserve.store.tables import Store, Table
from shadowserve.store.upkeep import undisturbed

_KEYS_AT_ONCE = 5000
_PATIENCE = 30.0


@dataclass(frozen=True)
class Erased:
    rows: int
    labels: int
    unreached: list[str]  # replicas whose journals may still hold rows of the entity


def _empty_journal(store: Store) -> None:
    """Wait until every segment that holds rows now has been finished, sealed and deleted."""
    with store.predictions.writing():
        held = [path for slot in journal.slots(store.data) for path in journal.segments(slot) if path.stat().st_size]
    deadline = time.monotonic() + _PATIENCE
    while True:
        seal(store)
        if not any(path.exists() for path in held):
            return
        if time.monotonic() > deadline:
            raise ProjectError(
                "A gateway worker is not letting go of its journal, so nothing was erased. Restart the gateway."
            )
        time.sleep(0.2)


def _await_replicas(store: Store, since: int) -> list[str]:
    """Gives those that have not sealed what they answered before a moment."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        others = [one for one in replicas(store.bucket) if one.source != store.source and not one.stopped]
        late = [one for one in others if times.to_microseconds(one.sealed_until) < since]
        if time.monotonic() > deadline or all(one.state == "silent" for one in late):
            return [f"{one.host} ({one.source})" for one in late]
        time.sleep(0.5)


def _delete(table: Table, keys: pa.Table) -> None:
    for group in keys.group_by("source").aggregate([("sequence", "list")]).to_pylist():
        sequences = group["sequence_list"]
        for start in range(0, len(sequences), _KEYS_AT_ONCE):
            numbers = ", ".join(map(str, sequences[start : start + _KEYS_AT_ONCE]))
            table.retrying(partial(table.delete, f"source = {quoted(group['source'])} AND sequence IN ({numbers})"))


def erase(store: Store, endpoint: str, field: str, entity: str) -> Erased:
    asked = times.now()
    _empty_journal(store)
    unreached = _await_replicas(store, asked)
    with ExitStack() as held:
        # With every writer paused, files can be deleted at once without taking one that is being committed.
        held.enter_context(undisturbed(store))
        for table in store.tables:
            held.enter_context(table.writing())
        connection = held.enter_context(endpoint_views(store, endpoint))
        names = [entity]
        if any(one.hides_entity for one in store.catalog.releases_of(endpoint).values()):
            names.append(Pseudonyms(store.data)(entity))
        keys = connection.execute("SELECT source, sequence FROM predictions WHERE entity IN ?", [names]).fetchall()
        # Rows that were logged before the endpoint named this entity have it among their features only.
        earlier = [key for key, release in store.catalog.releases().items() if release.entity != field]
        query = f"SELECT source, sequence, features FROM predictions WHERE {among('release', ['', *earlier])}"
        count = rows_at_once(connection, 20_000)
        for batch in connection.sql(query).to_arrow_reader(count):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            keys += [
                (source, sequence)
                for source, sequence, sent in rows
                if field_text(decode_features(sent), field) == entity
            ]
        schema = pa.schema({"source": pa.string(), "sequence": pa.int64()})
        found = pa.Table.from_pylist([dict(zip(schema.names, key, strict=True)) for key in set(keys)], schema)
        connection.register("found", found)
        query = """SELECT source, sequence FROM {}
                   WHERE id IN (SELECT id FROM predictions JOIN found USING (source, sequence))"""
        labels, draws = (connection.sql(query.format(view)).to_arrow_table() for view in ("imports", "draws"))
        # The rows go last, so that running this again after a crash finds the rest.
        for table, doomed in (
            (store.draws, draws),
            (store.labels, labels),
            (store.scores, found),
            (store.predictions, found),
        ):
            _delete(table, doomed)
        for table in store.tables:
            # Other machines cannot be paused, so there only files that the log has let go of are deleted.
            table.delta.vacuum(0, dry_run=False, enforce_retention_duration=False, full=store.bucket is None)
            for leftover in table.path.rglob("*.parquet#*"):
                leftover.unlink()
        for path in set_aside(store.data):
            if any(name.encode() in path.read_bytes() for name in names):
                path.unlink()
    return Erased(len(found), len(labels), unreached)
