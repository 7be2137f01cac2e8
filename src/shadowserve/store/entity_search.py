"""Finds the logged rows in which one field has one value, and says where it could not look."""

import json
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from shadowserve import times
from shadowserve.jsontext import decode_features
from shadowserve.names import field_text, plain
from shadowserve.store.catalog import KeyUse, Release
from shadowserve.store.privacy import pseudonyms_at_hand
from shadowserve.store.queries import rows_at_once
from shadowserve.store.records import Entry
from shadowserve.store.sql import among
from shadowserve.store.tables import Store

_KEYS = pa.schema({"source": pa.string(), "sequence": pa.int64()})


@dataclass(frozen=True)
class Matches:
    keys: pa.Table  # source and sequence
    problems: list[str]  # why there may be more


def _value_of(features: Mapping[str, Any], field: str) -> str | None:
    """A field by its own name or, if it is nested, by a path such as `applicant.ssn`."""
    if (value := field_text(features, field)) is not None:
        return value
    parent, _, rest = field.partition(".")
    inner = (one for name, one in features.items() if isinstance(one, dict) and name.casefold() == parent.casefold())
    return _value_of(next(inner, {}), rest) if rest else None


class EntitySearch:
    """A release that had the field as its entity logged it in a column, hashed if it was redacted. Any other
    release has it among the row's features, unless it was redacted.
    """

    def __init__(self, store: Store, endpoint: str, field: str, value: str) -> None:
        self._field, self._value = field, value
        self._all_releases = store.catalog.releases()
        self._releases = store.catalog.releases_of(endpoint)
        self._key_uses = store.catalog.key_uses(endpoint)
        self._pseudonyms = pseudonyms_at_hand(store.data)
        self._hashes = [pseudonyms(value) for pseudonyms in self._pseudonyms]
        self._in_column = {
            key: release
            for key, release in self._releases.items()
            if (release.entity or "").casefold() == field.casefold()
        }

    def _stored_as(self, release: Release) -> list[str]:
        return self._hashes if release.hides_entity else [self._value]

    def in_log(self, connection: duckdb.DuckDBPyConnection) -> Matches:
        """Search the view `predictions`."""
        hashed = among("release", ["", *(key for key, release in self._in_column.items() if release.hides_entity)])
        in_column = among("release", ["", *self._in_column])
        query = f"""SELECT source, sequence, {hashed} FROM predictions WHERE {in_column}
                    AND CASE WHEN {hashed} THEN list_contains(?::TEXT[], entity) ELSE entity = ? END"""
        found = connection.execute(query, [self._hashes, self._value]).fetchall()
        problems = list(self._key_problems(connection, hashed, any(is_hashed for *_, is_hashed in found)))
        keys = [(source, sequence) for source, sequence, _ in found]

        names = {plain(part) for part in (self._field, *self._field.split("."))}
        redacting = {key for key, release in self._releases.items() if names & set(map(plain, release.redact))}
        searched = with_field = redacted = 0
        query = f"SELECT source, sequence, release, features FROM predictions WHERE NOT {in_column}"
        count = rows_at_once(connection, 20_000)
        for batch in connection.sql(query).to_arrow_reader(count):
            for source, sequence, release, sent in zip(*(one.to_pylist() for one in batch.columns), strict=True):
                value = _value_of(decode_features(sent), self._field)
                searched += 1
                with_field += value is not None
                redacted += value is None and release in redacting
                if value == self._value:
                    keys.append((source, sequence))
        if redacted:
            problems.append(
                f'{redacted:,} rows were logged with "{self._field}" redacted, so they cannot be searched by it. '
                "Erase by a field that they have."
            )
        elif searched and not with_field and not self._in_column:
            problems.append(f'No logged row has a field "{self._field}". Name a nested one by its path, such as a.b.')
        return Matches(
            pa.Table.from_pylist([dict(zip(_KEYS.names, key, strict=True)) for key in keys], _KEYS), problems
        )

    def _key_problems(self, connection: duckdb.DuckDBPyConnection, hashed: str, has_matched: bool) -> Iterator[str]:
        query = f"SELECT epoch_us(min(received)) FROM predictions WHERE {hashed} AND entity IS NOT NULL"
        if (oldest := connection.execute(query).fetchall()[0][0]) is None:
            return
        at_hand = {pseudonyms.fingerprint for pseudonyms in self._pseudonyms}
        lacking = [use for use in _in_use_since(self._key_uses, oldest) if use.fingerprint not in at_hand]
        if lacking:
            yield (
                f'The gateway has hashed "{self._field}" with a key that this command lacks, first at '
                f"{times.to_datetime(lacking[0].since):%Y-%m-%d %H:%M:%S} UTC. Set SHADOWSERVE_ENTITY_KEY as it is set "
                "for the gateway, and list any earlier keys in SHADOWSERVE_OLD_ENTITY_KEYS."
            )
        elif not self._key_uses and not has_matched:
            yield (
                f'"{self._field}" is stored as a keyed hash, and the log does not say with which key. Set '
                "SHADOWSERVE_ENTITY_KEY as it is set for the gateway, and start the gateway once, which records it."
            )

    def in_entry(self, entry: Entry) -> list[int]:
        """The positions of the matching rows of a record that was set aside, which may be damaged anywhere."""
        if entry.release in self._all_releases and entry.release not in self._releases:
            return []
        entities = entry.entities or [None] * len(entry.ids)
        release = self._in_column.get(entry.release)
        stored_as = self._hashes if release is None else self._stored_as(release)
        rows = enumerate(zip(entities, entry.features_by_row(), strict=True))
        return [
            at for at, (entity, features) in rows if entity in stored_as or self._in_features(features, entry.names)
        ]

    def _in_features(self, features: bytes, names: list[str]) -> bool:
        try:
            if names:
                fields = dict(zip(names, struct.unpack(f"<{len(names)}d", features), strict=True))
            else:
                fields = decode_features(features)
        except msgspec.DecodeError, UnicodeError, struct.error:
            return self.may_be_in(features)
        return _value_of(fields, self._field) == self._value

    def may_be_in(self, content: bytes) -> bool:
        """Whether bytes that cannot be decoded have the value anywhere."""
        spellings = (self._value, json.dumps(self._value)[1:-1], *self._hashes)
        return any(spelling.encode() in content for spelling in spellings)


def _in_use_since(uses: list[KeyUse], moment: int) -> list[KeyUse]:
    """The keys that were not yet replaced at a moment."""
    return [use for use, following in pairwise(uses) if following.since > moment] + uses[-1:]
