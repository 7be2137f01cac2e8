"""Finds the logged rows in which one field has one value, and says where it could not look."""

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from shadowserve import times
from shadowserve.jsontext import decode_features
from shadowserve.names import as_text, plain
from shadowserve.store.catalog import KeyUse
from shadowserve.store.losses import ADVICE
from shadowserve.store.privacy import pseudonyms_at_hand, vouches_for
from shadowserve.store.queries import rows_at_once
from shadowserve.store.records import Entry
from shadowserve.store.sql import among, moment
from shadowserve.store.tables import Store

_KEYS = pa.schema({"source": pa.string(), "sequence": pa.int64()})


@dataclass(frozen=True)
class Matches:
    keys: pa.Table  # source and sequence
    problems: list[str]  # why there may be more


def _values_of(item: Any, path: Sequence[str]) -> Iterator[str]:
    """The values at a path such as applicant.ssn, through any lists. Names match as those of `redact` do."""
    if isinstance(item, list):
        for one in item:
            yield from _values_of(one, path)
    elif not path:
        if item is not None:
            yield item if isinstance(item, str) else as_text(item)
    elif isinstance(item, dict):
        for length in range(len(path), 0, -1):  # a field's own name may have dots in it
            name = ".".join(path[:length])
            for key in [name] if name in item else _spellings(tuple(item), name):
                yield from _values_of(item[key], path[length:])


@lru_cache(1024)
def _spellings(keys: tuple[str, ...], name: str) -> list[str]:
    return [key for key in keys if plain(key) == plain(name)]


class EntitySearch:
    """A release whose entity is that field has logged it in a column, as a keyed hash if it was redacted.

    Where that column is empty, and under any other release, the field is looked for among the row's features.
    """

    def __init__(self, store: Store, endpoint: str, field: str, value: str) -> None:
        self._field, self._path, self._value = field, field.split("."), value
        self._data = store.data
        self._all_releases = store.catalog.releases()
        self._releases = store.catalog.releases_of(endpoint)
        self._key_uses = store.catalog.key_uses(endpoint)
        self._pseudonyms = pseudonyms_at_hand(store.data)
        self._hashes = [pseudonyms(value) for pseudonyms in self._pseudonyms]
        self._in_column = {
            key: release for key, release in self._releases.items() if plain(release.entity or "") == plain(field)
        }
        # A release that the catalog has lost is taken to be like the others, if those all agree.
        self._is_the_only_entity = len(self._in_column) == sum(bool(one.entity) for one in self._releases.values()) > 0

    def _stored_as(self, release: str) -> list[str]:
        """What the entity column of a release's rows would hold, if they are the ones that are sought."""
        if release in self._in_column:
            return self._hashes if self._in_column[release].hides_entity else [self._value]
        return [self._value, *self._hashes] if release not in self._all_releases and self._is_the_only_entity else []

    def in_log(self, connection: duckdb.DuckDBPyConnection) -> Matches:
        """Search the view `predictions`."""
        query = "SELECT release, count(*) FROM predictions WHERE entity IS NOT NULL GROUP BY release"
        with_entity = dict(connection.execute(query).fetchall())
        searchable = [release for release in with_entity if release in self._in_column or self._stored_as(release)]
        query = "SELECT source, sequence, release, entity, epoch_us(received) FROM predictions WHERE entity IN ?"
        candidates = connection.execute(query, [[self._value, *self._hashes]]).fetchall()
        found = [row for row in candidates if row[3] in self._stored_as(row[2])]
        keys = [(source, sequence) for source, sequence, *_ in found]
        first_hashed = min((received for *_, entity, received in found if entity != self._value), default=None)
        problems = list(self._key_problems(connection, first_hashed))
        if unknown := sum(rows for key, rows in with_entity.items() if key not in (*self._all_releases, *searchable)):
            problems.append(f"The catalog lacks the release of {unknown:,} rows, so their entity is unknown. {ADVICE}")
        others = f"entity IS NULL OR NOT {among('release', ['', *searchable])}"
        problems += self._in_features_of_log(connection, others, keys, is_known_field=bool(searchable))
        return Matches(
            pa.Table.from_pylist([dict(zip(_KEYS.names, key, strict=True)) for key in keys], _KEYS), problems
        )

    def _in_features_of_log(
        self, connection: duckdb.DuckDBPyConnection, condition: str, keys: list[tuple[str, int]], is_known_field: bool
    ) -> list[str]:
        """Adds the matching rows to `keys`, and returns any problem."""
        names = {plain(part) for part in (self._field, *self._path)}
        redacting = {key for key, release in self._releases.items() if names & set(map(plain, release.redact))}
        # Where it is the entity, a row without it is one that was sent without it.
        redacting -= self._in_column.keys()
        searched = with_field = redacted = 0
        count = rows_at_once(connection, 20_000)
        query = f"SELECT source, sequence, release, features FROM predictions WHERE {condition}"
        for batch in connection.sql(query).to_arrow_reader(count):
            for source, sequence, release, sent in zip(*(one.to_pylist() for one in batch.columns), strict=True):
                values = list(_values_of(decode_features(sent), self._path))
                searched += 1
                with_field += bool(values)
                redacted += not values and release in redacting
                if self._value in values:
                    keys.append((source, sequence))
        if redacted:
            return [
                f'{redacted:,} rows were logged with "{self._field}" redacted, so they cannot be searched by it. '
                "Erase by a field that they have."
            ]
        if searched and not with_field and not is_known_field:
            return [f'No logged row has a field "{self._field}". Name one with --field; a nested one is written a.b.']
        return []

    def _key_problems(self, connection: duckdb.DuckDBPyConnection, first_match: int | None) -> Iterator[str]:
        """`first_match` is when the earliest row was received whose hash has matched."""
        hiding = among("release", ["", *(key for key, release in self._in_column.items() if release.hides_entity)])
        hashed = f"FROM predictions WHERE {hiding} AND entity IS NOT NULL"
        if (oldest := connection.execute(f"SELECT epoch_us(min(received)) {hashed}").fetchall()[0][0]) is None:
            return
        at_hand = {pseudonyms.fingerprint for pseudonyms in self._pseudonyms}
        if lacking := [use for use in _in_use_since(self._key_uses, oldest) if use.fingerprint not in at_hand]:
            yield (
                f'The gateway has hashed "{self._field}" with a key that this command lacks, first at '
                f"{times.to_datetime(lacking[0].since):%Y-%m-%d %H:%M:%S} UTC. Set SHADOWSERVE_ENTITY_KEY as it is set "
                "for the gateway, and list any earlier keys in SHADOWSERVE_OLD_ENTITY_KEYS."
            )
            return
        # Rows from before the first record of a key need other evidence that theirs is at hand.
        recorded = self._key_uses[0].since if self._key_uses else times.now()
        if oldest >= recorded or (first_match or recorded) < recorded or vouches_for(self._data, oldest):
            return
        on_both_sides = f"min(received) < {moment(recorded)} AND max(received) >= {moment(recorded)}"
        if not connection.execute(f"SELECT 1 {hashed} GROUP BY entity HAVING {on_both_sides} LIMIT 1").fetchall():
            yield (
                f'The log does not say with which key "{self._field}" was hashed in its earliest rows. Name that key '
                "in SHADOWSERVE_OLD_ENTITY_KEYS, even if it is still the gateway's SHADOWSERVE_ENTITY_KEY."
            )

    def in_entry(self, entry: Entry) -> list[int]:
        """The positions of the matching rows of a record that was set aside, which may be damaged anywhere."""
        if entry.release in self._all_releases and entry.release not in self._releases:
            return []
        stored_as = self._stored_as(entry.release)
        rows = enumerate(zip(entry.entities or [None] * len(entry.ids), entry.features_by_row(), strict=True))
        return [at for at, (entity, sent) in rows if entity in stored_as or self._in_features(sent, entry.names)]

    def _in_features(self, features: bytes, names: list[str]) -> bool:
        try:
            if names:
                fields = dict(zip(names, struct.unpack(f"<{len(names)}d", features), strict=True))
            else:
                fields = decode_features(features)
        except msgspec.DecodeError, UnicodeError, struct.error:
            return self.may_be_in(features)
        return self._value in _values_of(fields, self._path)

    def may_be_in(self, content: bytes) -> bool:
        """Whether bytes that cannot be decoded have the value anywhere."""
        spellings = (self._value, json.dumps(self._value)[1:-1], *self._hashes)
        return any(spelling.encode() in content for spelling in spellings)


def _in_use_since(uses: list[KeyUse], start: int) -> list[KeyUse]:
    """The keys that were not yet replaced at a moment."""
    return [use for use, following in pairwise(uses) if following.since > start] + uses[-1:]
