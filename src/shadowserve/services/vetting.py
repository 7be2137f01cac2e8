"""What a model must pass before it answers callers: it is verified, and it scores recent requests."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec

from shadowserve.models.inputs import RowError
from shadowserve.models.model import Model
from shadowserve.project import Project
from shadowserve.services import fit
from shadowserve.services.children import Child, ChildError, Limits
from shadowserve.store.catalog import EndpointRecord, Release

_RECENT_ROWS, _RECENT_IF_HEAVY = 1000, 100


def recent_requests(root: str, endpoint: str) -> bytes:
    """The features of the endpoint's latest requests, as a JSON array."""
    from shadowserve.store.queries import endpoint_views, rows_at_once
    from shadowserve.store.sealer import seal
    from shadowserve.store.tables import Store

    store = Store(Project(Path(root)).data)
    seal(store)
    with endpoint_views(store, endpoint) as connection:
        count = rows_at_once(connection, _RECENT_ROWS)
        rows = connection.execute(f"SELECT features FROM predictions ORDER BY received DESC LIMIT {count}").fetchall()
    return f"[{','.join(features for (features,) in rows)}]".encode()


def serve(root: str) -> Callable[[bytes], bytes]:
    return lambda endpoint: recent_requests(root, endpoint.decode())


def recent_in_child(root: str, endpoint: str) -> bytes:
    """A gateway worker never loads the store's libraries."""
    child = Child(f"{__name__}:serve", root)
    try:
        return child.call(endpoint.encode(), Limits(seconds=120, megabytes=4096))
    finally:
        child.close()


def objection_to(
    project: Project, model: Model, release: Release, endpoint: EndpointRecord, read: Callable[[str, str], bytes]
) -> str | None:
    """Why a model should not answer for an endpoint, if there is a reason. `read` gives its recent requests."""
    if model.manifest is None or model.manifest.golden is None:
        return f"{model.name} is unverified: it was packed without golden rows."
    try:
        sent = read(str(project.root.resolve()), release.endpoint)
    except ChildError:
        return f"{model.name} could not be tried on recent requests, because the store cannot be read."
    rows = msgspec.json.decode(sent, type=list[msgspec.Raw])[: _RECENT_IF_HEAVY if model.is_heavy else None]
    problems = {} if endpoint.has_candidates else model.score_json(rows, model.binder_beside(release.fields)).problems()
    ranker = fit.ranker(model, endpoint, release)
    for at, row in enumerate(rows if endpoint.has_candidates else ()):
        try:
            ranker.score(row)
        except RowError as error:
            problems[at] = error.problems
    if not problems:
        return None
    # Only the field is named: this may be logged, and a problem's text can quote a value.
    field = Counter(found[0].field for found in problems.values()).most_common(1)[0][0]
    cause = "it gives no result" if field is None else f'most often because of "{field}"'
    return f"{model.name} fails on {len(problems):,} of the last {len(rows):,} logged requests, {cause}."
