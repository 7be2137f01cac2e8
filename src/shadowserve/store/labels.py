"""Takes labels into the store. The latest import wins, and a label may arrive before its row."""

import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve import times
from shadowserve.errors import DamageError, DataError, listing
from shadowserve.names import HIGHEST_GRADE, as_text, class_key, find_class, read_grade
from shadowserve.store.catalog import NEW, EndpointRecord
from shadowserve.store.queries import endpoint_views
from shadowserve.store.repeats import find_repeats
from shadowserve.store.sealer import seal
from shadowserve.store.sql import quoted
from shadowserve.store.tables import TIME, Store
from shadowserve.store.votes import Votes, resolve

Grade = Annotated[float, msgspec.Meta(ge=0, le=HIGHEST_GRADE)]


@dataclass(frozen=True)
class LabelCounts:
    """`joined`, `unchanged`, `not_in_log` and `conflicting` count ids; the other two count lines."""

    joined: int
    unchanged: int
    not_in_log: int
    without_id: int
    blank: int
    conflicting: int


@dataclass(frozen=True)
class Imported:
    counts: LabelCounts
    name: str | None  # of the import, if it stored anything
    lookalike: tuple[str, str] | None  # an id that is not in the log, and a logged one that it resembles
    votes: Votes | None = None


def class_names(labels: pa.ChunkedArray, endpoint: EndpointRecord, mapping: Mapping[str, str]) -> pa.ChunkedArray:
    """Labels as the endpoint's own class names, or numbers as text; null where they are blank."""
    translations = {class_key(old): new for old, new in mapping.items()}
    distinct, names, unknown = labels.unique(), [], []
    for value in distinct.to_pylist():
        text = "" if value is None or value != value else as_text(value).strip()
        text = translations.get(class_key(text), text) if text else text
        names.append(_class_name(text, endpoint) if text else None)
        if text and names[-1] is None:
            unknown.append(f'"{text[:40]}"')
    if unknown:
        wanted = f"one of the classes {listing(endpoint.classes)}" if endpoint.classes else "a number"
        wanted = "a candidate's id, a JSON list of ids or an object of grades" if endpoint.has_candidates else wanted
        raise DataError(
            f"A label must be {wanted}, and these are not: {listing(unknown, 6)}. Nothing was imported. "
            "In a file, --map OLD=NEW translates a label, and --map OLD= makes it blank."
        )
    return pa.array(names, pa.string()).take(pc.index_in(labels, distinct))


def _relevant(text: str) -> str | None:
    """One candidate's id, a list of ids, or grades by id; as the last."""
    try:
        given = msgspec.json.decode(text, type=list[str | int] | dict[str, Grade]) if text[0] in "[{" else [text]
    except msgspec.DecodeError:
        return None
    grades = given if isinstance(given, dict) else dict.fromkeys(map(str, given), 1.0)
    return msgspec.json.encode(grades, order="sorted").decode()


def _by_request(given: pa.Table) -> pa.Table:
    """From a line for each candidate, with its grade, to a line for each request."""
    grades: dict[str | None, dict[str, float]] = {}
    for request, candidate, label in zip(
        *(given[name].to_pylist() for name in ("id", "candidate", "label")), strict=True
    ):
        if label is None or candidate is None:
            continue
        try:
            grade = read_grade(label)
        except ValueError:
            raise DataError(
                f'A candidate\'s label is 0 if it is irrelevant and above 0 if not, and "{label}" is neither.'
            ) from None
        if grades.setdefault(request, {}).setdefault(candidate, grade) != grade:
            raise DataError(f'The candidate "{candidate}" of "{request}" has two different labels.')
    labels = [msgspec.json.encode(grades[one]).decode() if one in grades else None for one in given["id"].to_pylist()]
    return given.set_column(given.column_names.index("label"), "label", pa.array(labels, pa.string()))


def _class_name(text: str, endpoint: EndpointRecord) -> str | None:
    if endpoint.task == "matching":
        return NEW if text.casefold() == NEW else text
    if endpoint.task == "ranking":
        return _relevant(text)
    if endpoint.classes:
        position = find_class(text, endpoint.classes)
        return None if position is None else endpoint.classes[position]
    try:
        return as_text(number) if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


_SORT = """
    CREATE TEMP VIEW usable AS FROM given WHERE id <> '' AND label IS NOT NULL;
    CREATE TEMP TABLE sorted AS
    WITH own AS NOT MATERIALIZED (
        SELECT id, label, false AS conflicting, time, probability FROM usable
        WHERE hash(id) NOT IN (FROM given_suspects)
        UNION ALL
        SELECT id, min(label), min(label) <> max(label), max(time), max(probability) FROM usable
        WHERE hash(id) IN (FROM given_suspects) GROUP BY id
    ), earlier AS (
        SELECT id, arg_max(label, received) AS label FROM imports SEMI JOIN usable USING (id) GROUP BY id
    )
    SELECT own.*, own.label IS NOT DISTINCT FROM earlier.label AS known FROM own LEFT JOIN earlier USING (id);
    CREATE TEMP TABLE unlogged AS SELECT id, known FROM sorted ANTI JOIN predictions USING (id) WHERE NOT conflicting
"""
_COUNT = """
    SELECT count(*) FILTER (NOT known AND NOT conflicting) - (SELECT count(*) FROM unlogged WHERE NOT known),
           count(*) FILTER (known AND NOT conflicting) - (SELECT count(*) FROM unlogged WHERE known),
           (SELECT count(*) FROM unlogged),
           (SELECT count(*) FROM given WHERE coalesce(id, '') = ''),
           (SELECT count(*) FROM given WHERE id <> '' AND label IS NULL),
           count(*) FILTER (conflicting)
    FROM sorted
"""
_LOOKALIKE = r"""
    SELECT unlogged.id, predictions.id FROM unlogged JOIN predictions
    ON regexp_replace(ltrim(trim(unlogged.id), '0'), '\.0$', '') = ltrim(predictions.id, '0') LIMIT 1
"""


def import_labels(
    store: Store,
    endpoint: EndpointRecord,
    given: pa.Table,
    origin: str,
    mapping: Mapping[str, str],
    dry_run: bool = False,
) -> Imported:
    """`given` has id (text), label, time, probability and perhaps voter. The labels are durable on return."""
    if "candidate" in given.column_names and endpoint.has_candidates:
        if endpoint.task == "matching":
            raise DataError(
                f'A label for matching is the true entity\'s id, or "{NEW}". Leave the column candidate out.'
            )
        given = _by_request(given)
    given = given.set_column(given.column_names.index("label"), "label", class_names(given["label"], endpoint, mapping))
    given, votes = (
        resolve(given, endpoint.task == "regression", store.data) if "voter" in given.column_names else (given, None)
    )
    seal(store)
    with store.labels.writing():
        attempt = partial(_import, store, endpoint, given, origin, dry_run)
        try:
            imported = store.labels.retrying(attempt)
        except DamageError:  # the log is read only to count, so a lost file must not cost these labels too
            imported = store.labels.retrying(partial(attempt, skip_missing=True))
    return replace(imported, votes=votes)


def _import(
    store: Store, endpoint: EndpointRecord, given: pa.Table, origin: str, dry_run: bool, skip_missing: bool = False
) -> Imported:
    with endpoint_views(store, endpoint.name, skip_missing=skip_missing) as connection:
        connection.register("given", given)
        find_repeats(connection, "given")
        connection.execute(_SORT)
        counts = LabelCounts(*connection.execute(_COUNT).fetchall()[0])
        lookalike = next(iter(connection.execute(_LOOKALIKE).fetchall()), None) if counts.not_in_log else None
        # A label that repeats an earlier one is stored too: it has its own source and probability, and it must
        # outlive the undoing of the earlier import.
        fresh: pa.Table = connection.sql(
            "SELECT id, label, time, probability FROM sorted WHERE NOT conflicting"
        ).to_arrow_table()
        if dry_run or not len(fresh):
            return Imported(counts, None, lookalike)
        # An import is later than the one before it, whatever the clock says.
        latest = connection.execute("SELECT coalesce(epoch_us(max(received)), 0) FROM imports").fetchall()[0][0]
        name = uuid.uuid4().hex[:8]
        now = pa.scalar(max(times.now(), latest + 1), TIME)
        columns = {"source": name, "endpoint": endpoint.name, "origin": origin, "received": now}
        rows = {column: pa.repeat(value, len(fresh)) for column, value in columns.items()}
        rows |= {"sequence": pa.arange(0, len(fresh)), "id": fresh["id"], "label": fresh["label"]}
        rows |= {"time": fresh["time"].fill_null(now), "probability": fresh["probability"].fill_null(1.0)}
        store.labels.append(pa.table(rows), {f"labelled:{endpoint.name}": now.value})
    return Imported(counts, name, lookalike)


def list_imports(store: Store, endpoint: str) -> pa.Table:
    with endpoint_views(store, endpoint) as connection:
        query = (
            'SELECT source AS "import", min(received) AS time, min(origin) AS source, '
            "count(*) AS labels FROM imports GROUP BY 1 ORDER BY 2"
        )
        return connection.sql(query).to_arrow_table()


def undo_import(store: Store, endpoint: str, name: str) -> int:
    """Remove one import's labels, so that earlier ones hold again."""
    known = list_imports(store, endpoint)["import"].to_pylist()
    if name not in known:
        raise DataError(f'"{endpoint}" has no import "{name}". Its imports are: {listing(known)}.')
    with store.labels.writing():
        return store.labels.retrying(
            lambda: store.labels.delete(f"source = {quoted(name)} AND endpoint = {quoted(endpoint)}")
        )
