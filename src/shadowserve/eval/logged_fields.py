"""SQL for the fields that callers sent, as segments and amounts read them."""

from collections.abc import Sequence

import duckdb

from shadowserve.errors import DataError, listing
from shadowserve.eval import segments
from shadowserve.eval.shards import Shards
from shadowserve.jsontext import decode_features
from shadowserve.store.catalog import Release
from shadowserve.store.sql import quoted

_SAMPLED_ROWS = 2000


def has_column(releases: Sequence[Release], field: str, cut: str | None) -> bool:
    """Whether a field can be read without parsing every request."""
    if field == "time" and cut in segments.PERIODS:
        return True
    return bool(releases) and all(field in release.segments and not release.redact for release in releases)


def _field_names(connection: duckdb.DuckDBPyConnection) -> set[str]:
    query = "SELECT features FROM predictions WHERE features IS NOT NULL ORDER BY received {} LIMIT {}"
    lines = (
        line for way in ("ASC", "DESC") for line in connection.execute(query.format(way, _SAMPLED_ROWS)).fetchall()
    )
    return {name for (document,) in lines for name in decode_features(document)}


class LoggedFields:
    """SQL for the fields that callers sent."""

    def __init__(self, shards: Shards, releases: Sequence[Release]) -> None:
        self._shards, self._releases = shards, releases
        self._known: set[str] | None = None

    def known(self) -> set[str]:
        if self._known is None:
            self._known = set().union(*self._shards.each(_field_names))
        return self._known

    def is_name(self, text: str) -> bool:
        return ("+" in text or ":" in text) and text in self.known()

    def __call__(self, field: str, cut: str | None = None) -> str:
        if field == "time" and cut in segments.PERIODS:
            return "answers.time"
        if has_column(self._releases, field, cut):
            text = f"answers.segments[{quoted(field)}]"
        else:
            names = sorted(
                (name for name in self.known() if name.casefold() == field.casefold()), key=lambda name: name != field
            )
            pointers = [quoted("/" + name.replace("~", "~0").replace("/", "~1")) for name in names or [field]]
            text = f"coalesce({', '.join(f'json_extract_string(answers.features, {pointer})' for pointer in pointers)})"
            if (
                not names
                and self.known()
                and not self._shards.gather(f"SELECT 1 FROM answers WHERE {text} IS NOT NULL LIMIT 1")
            ):
                raise DataError(
                    f'No logged row has the field "{field}". The fields are: {listing(sorted(self.known()), 30)}.'
                )
            text = rf"regexp_replace({text}, '^(-?\d+)\.0$', '\1')"
        return f"TRY_CAST({text} AS TIMESTAMPTZ)" if cut in segments.PERIODS else text
