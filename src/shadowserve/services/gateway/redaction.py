"""Takes the fields that an endpoint redacts out of a request, at any depth, before it is logged."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from shadowserve.jsontext import raw_fields
from shadowserve.models.candidates import FIELD
from shadowserve.models.json_rows import Json
from shadowserve.names import plain
from shadowserve.services.gateway.replies import encode

_raw_items = msgspec.json.Decoder(list[Raw]).decode


class Redactor:
    """Names match ignoring case and punctuation. `ssn` matches anywhere, and `applicant.ssn` in any `applicant`.

    Values that are kept stay as the caller wrote them.
    """

    def __init__(self, entries: Sequence[str], has_candidates: bool) -> None:
        self._hidden = set(map(plain, entries))
        paths = [entry.split(".") for entry in entries]
        self._beginnings = {plain("".join(path[:end])) for path in paths for end in range(1, len(path))}
        self._subject, self._candidate = (tuple(self._beginnings & {side}) for side in ("subject", "candidate"))
        self._has_candidates = has_candidates
        self._last: tuple[tuple[str, ...], list[str]] = (), []

    def hides(self, field: str) -> bool:
        return plain(field) in self._hidden

    def _hidden_among(self, names: tuple[str, ...]) -> list[str]:
        """A caller sends the same names in each request, so the last answer is kept."""
        known, hidden = self._last
        if names != known:
            self._last = names, (hidden := list(filter(self.hides, names)))
        return hidden

    def redact(self, features: Json, matched: set[str]) -> bytes:
        """A JSON object without the redacted fields. The entries that matched are added to `matched`."""
        fields = raw_fields(features)
        if not self._has_candidates and bytes(features).count(b"{") == 1:  # nothing is nested, as is usual
            for name in self._hidden_among(tuple(fields)):
                matched.add(plain(name))
                del fields[name]
            return encode(fields)
        if not self._has_candidates:
            return encode(self._object(fields, (), matched))
        # A candidate's `id` and `features` are the request's own structure, and no fields.
        candidates = [
            {"id": one["id"], "features": self._value(one["features"], self._candidate, matched)}
            for one in map(raw_fields, _raw_items(fields.pop(FIELD)))
        ]
        return encode(self._object(fields, self._subject, matched) | {FIELD: candidates})

    def _object(self, fields: dict[str, Raw], parents: tuple[str, ...], matched: set[str]) -> dict[str, Any]:
        """`parents` are the paths to this object with which a dotted entry begins."""
        kept = {}
        for name, value in fields.items():
            own = plain(name)
            paths = (own, *(parent + own for parent in parents)) if parents else (own,)
            if self._hidden.isdisjoint(paths):
                kept[name] = self._value(value, paths, matched)
            else:
                matched.update(self._hidden.intersection(paths))
        return kept

    def _value(self, value: Raw, paths: tuple[str, ...], matched: set[str]) -> Any:
        text = bytes(value)
        if text[0] == ord("{"):
            return self._object(raw_fields(value), tuple(self._beginnings.intersection(paths)), matched)
        if text[0] == ord("[") and b"{" in text:
            return [self._value(item, paths, matched) for item in _raw_items(value)]
        return value
