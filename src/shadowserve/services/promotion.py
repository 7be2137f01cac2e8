"""Changes an endpoint's champion by rewriting its file in one step, with its comments kept."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.util import load_yaml_guess_indent

from shadowserve import disk
from shadowserve.config.reading import check_settings
from shadowserve.config.service import Service
from shadowserve.errors import ProjectError, ShadowserveError
from shadowserve.placement import Placement
from shadowserve.project import Project
from shadowserve.services import history
from shadowserve.services.history import Action, Event
from shadowserve.services.releases import Loaded, Planner, on_device
from shadowserve.services.vetting import objection_to, recent_requests
from shadowserve.store.catalog import Catalog, Role
from shadowserve.store.exchange import exchange_for


@dataclass(frozen=True)
class Change:
    event: Event
    previous: Role
    caution: str | None = None


def _current(planner: Planner, endpoint: str) -> Role:
    """The champion in the file, which is noted in the history unless it cannot be loaded."""
    champion = planner.project.service(endpoint).champion
    try:
        loaded = planner.plan(endpoint)
    except ShadowserveError:
        return Role(champion.model, champion.threshold)
    planner.catalog.add_endpoint(loaded.endpoint)
    history.note_champion(planner.project, loaded.release)
    return loaded.release.champion


def _set_role(entry: Any, role: Role) -> None:
    entry["model"] = role.model
    if role.threshold is None:
        entry.pop("threshold", None)
    else:
        entry["threshold"] = role.threshold


def _flow(**items: object) -> CommentedMap:
    entry = CommentedMap({key: value for key, value in items.items() if value is not None})
    entry.fa.set_flow_style()
    return entry


def _place(entry: Any, placement: Mapping[str, object]) -> None:
    for key in Placement.__struct_fields__:
        entry.pop(key, None)
    entry.update(placement)


def _swap(document: Any, old: Role, new: Role) -> None:
    """The old champion takes the new one's place among the challengers. Each keeps its own device."""
    champion = document["champion"]
    challengers = document.get("challengers") or []
    placements = {
        entry["model"]: {key: entry[key] for key in Placement.__struct_fields__ if key in entry}
        for entry in (*challengers, *(document.get("split") or ()), champion)
    }
    _set_role(champion, new)
    for index, entry in reversed(list(enumerate(document.get("split") or ()))):
        if entry["model"] == new.model:
            _remove(document, "split", index)
    if old.model == new.model:
        return
    _place(champion, placements.get(new.model, {}))
    if not (own := [entry for entry in challengers if entry["model"] == new.model]):
        own = [_flow()]
        challengers.append(own[0])
        document["challengers"] = challengers
    _set_role(own[0], old)
    _place(own[0], placements[old.model])
    own[0].pop("sample", None)


def _remove(document: Any, key: str, index: int) -> None:
    del document[key][index]
    if not document[key]:
        document[key].fa.set_flow_style()


def _rewrite(planner: Planner, endpoint: str, old: Role, new: Role) -> tuple[str, Loaded]:
    path = planner.project.service_file(endpoint)
    before = path.read_text(encoding="utf-8-sig")
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    _, indent, offset = load_yaml_guess_indent(before)
    yaml.indent(sequence=max(indent or 4, (offset or 0) + 2), offset=2 if offset is None else offset)
    document = yaml.load(before)
    _swap(document, old, new)
    record = planner.catalog.endpoint(endpoint)
    if record is not None and record.task == "binary" and not document.get("classes"):
        document["classes"] = _flow(positive=record.classes[1], negative=record.classes[0])
    yaml.dump(document, text := io.StringIO())
    # Comments that belonged to a removed entry are kept at the end.
    after = text.getvalue()
    comments = [
        line[line.index("#") :].rstrip()
        for line in before.splitlines()
        if line.lstrip().startswith("#") or " #" in line
    ]
    after += "".join(f"{comment}\n" for comment in comments if comment not in after)
    return after, planner.plan(endpoint, check_settings(YAML(typ="safe", pure=True).load(after), path, Service))


def _apply(planner: Planner, action: Action, text: str, loaded: Loaded, reason: str | None, forced: bool) -> Event:
    path = planner.project.service_file(loaded.release.endpoint).resolve()
    with disk.replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
        disk.copy_access(path, draft)
    return history.record(planner.project, action, loaded.release, reason, forced)


def promote(
    project: Project, endpoint: str, new: Role, reason: str | None, force: bool, device: str | None = None
) -> Change:
    """The model is checked on the device that it will serve on, unless `device` names another."""
    planner = Planner(project, Catalog(project.data), on_device(project, device))
    with history.changing(project, endpoint):
        old = _current(Planner(project, planner.catalog), endpoint)
        if old == new:
            raise ProjectError(f'{new.model} is already the champion of "{endpoint}", at that threshold.')
        text, loaded = _rewrite(planner, endpoint, old, new)
        if not force and old.model != new.model:
            model = loaded.models[new.model]
            if objection := objection_to(project, model, loaded.release, loaded.endpoint, recent_requests):
                raise ProjectError(f"{objection} To promote it all the same, add --force.")
        return Change(_apply(planner, "promote", text, loaded, reason, force), old)


def rollback(project: Project, endpoint: str, reason: str | None) -> Change:
    """Return to the champion and threshold before the present ones. Doing it again goes further back."""
    exchange_for(project.data)()
    planner = Planner(project, Catalog(project.data))
    with history.changing(project, endpoint):
        old = _current(planner, endpoint)
        roles = history.lineage(history.events(project, endpoint))
        # If the file's champion never loaded, it is not in the history, and the last one that did comes back.
        is_known = bool(roles) and roles[-1].model == old.model and old.threshold in (None, roles[-1].threshold)
        earlier = roles[:-1] if is_known else roles
        if not earlier:
            raise ProjectError(f'"{endpoint}" has had no earlier champion to return to.')
        text, loaded = _rewrite(planner, endpoint, old, earlier[-1])
        return Change(_apply(planner, "rollback" if is_known else "edit", text, loaded, reason, False), old)
