"""From an endpoint's file to a release whose live models are loaded and checked."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from shadowserve.config.service import Service
from shadowserve.errors import ProjectError, ShadowserveError
from shadowserve.models.manifest import read_manifest
from shadowserve.models.model import Model
from shadowserve.names import plain
from shadowserve.placement import Placement
from shadowserve.project import Project
from shadowserve.services import fit
from shadowserve.services.vetting import objection_to, recent_in_child
from shadowserve.store.catalog import (
    DEFAULT_THRESHOLD,
    Catalog,
    EndpointRecord,
    ModelRecord,
    Release,
    Role,
    check_unchanged,
)


@dataclass(frozen=True)
class Loaded:
    release: Release
    endpoint: EndpointRecord
    models: Mapping[str, Model]  # the champion, and those of the split
    absent: bool = False  # whether a challenger's bundle could not be read
    remotes: Sequence[ModelRecord] = ()

    def register(self, catalog: Catalog) -> None:
        """Record what rows will refer to, before the first of them is logged."""
        for model in self.models.values():
            catalog.add_model(fit.model_record(model))
        for record in self.remotes:
            with contextlib.suppress(ProjectError):  # a challenger that has changed fails by itself
                catalog.add_model(record)
        catalog.add_endpoint(self.endpoint)
        catalog.add_release(self.release)


Load = Callable[[str, Placement], Model]


def on_device(project: Project, device: str | None) -> Load:
    """Loads each model on one device or, with None, on the one that its endpoint's file gives it."""
    return lambda name, placement: fit.load_bundle(project, name, placement if device is None else Placement(device))


def _may_lack_inputs(challenger: str, redact: Sequence[str], earlier: Release | None) -> bool:
    """Whether a challenger whose bundle cannot be read might need a redacted field.

    It does not if an earlier release mirrored rows to it while redacting the same fields. Otherwise it is sent no
    rows, because it would take a redacted input for a missing value, and give a wrong score with no error.
    """
    checked: Sequence[str] = ()
    if earlier is not None and any(role.model == challenger and role.share for role in earlier.challengers):
        checked = earlier.redact
    return not set(map(plain, redact)) <= set(map(plain, checked))


class Planner:
    """Without `load`, models are checked on the CPU, which leaves a GPU to the gateway."""

    def __init__(self, project: Project, catalog: Catalog, load: Load | None = None) -> None:
        self.project = project
        self.catalog = catalog
        self._load = load or on_device(project, "cpu")

    def plan(self, name: str, service: Service | None = None) -> Loaded:
        """The release that an endpoint's file asks for. A challenger that is broken does not stop it."""
        service = service or self.project.service(name)
        models = {role.model: self._load(role.model, role.placement) for role in (service.champion, *service.split)}
        champion, threshold = models[service.champion.model], service.champion.threshold
        endpoint = self._endpoint(name, service, champion)
        if threshold is None and fit.takes_threshold(champion, endpoint) and fit.score_kind(champion) == "probability":
            threshold = DEFAULT_THRESHOLD
        inputs = {model.name: [spec.name for spec in model.inputs] for model in models.values()}
        inputs |= {model: list(remote.fields) for model, remote in service.remotes().items()}
        for challenger in (one for one in service.challengers if one.remote is None):
            with contextlib.suppress(ShadowserveError):
                inputs[challenger.model] = [
                    spec.name for spec in read_manifest(self.project.bundle(challenger.model)).recipe.inputs
                ]
        unread = [one.model for one in service.challengers if one.model not in inputs]
        earlier = self.catalog.last_good(name) if unread else None
        fields = {field for own in inputs.values() for field in own}
        if earlier is not None and any(
            role.model in unread for role in (earlier.champion, *earlier.split, *earlier.challengers)
        ):
            # Callers still send that challenger's inputs, and the champion must not take them for misspellings.
            fields.update(earlier.fields)
        paused = [model for model in unread if _may_lack_inputs(model, service.redact, earlier)]
        release = Release(
            endpoint=name,
            champion=Role(champion.name, threshold),
            challengers=tuple(
                Role(one.model, one.threshold, 0.0 if one.model in paused else one.sample)
                for one in service.challengers
            ),
            split=tuple(Role(one.model, one.threshold, one.share) for one in service.split),
            entity=service.entity,
            segments=self._segments(name),
            fields=tuple(sorted(fields)),
            redact=service.redact,
            keep_days=service.keep_days,
            best_effort=service.logging == "best-effort",
            top=service.top,
            placements=service.placements(),
        )
        for model in release.shadows():
            if needed := fit.redacted_input(inputs.get(model, ()), service.redact, endpoint):
                raise ProjectError(f'"{needed}" cannot be redacted: {model} is scored from the log, and needs it.')
        loaded = self._checked(release, endpoint, models)
        remotes = [fit.remote_record(*item) for item in service.remotes().items()]
        return replace(loaded, absent=bool(unread), remotes=remotes)

    def _segments(self, name: str) -> tuple[str, ...]:
        """Copying these fields only makes evaluation quicker, so a mistake in eval/ never stops a release."""
        try:
            return tuple(self.project.evaluation(name).segment_fields())
        except ShadowserveError:
            return ()

    def check_split(self, loaded: Loaded, serving: Release | None) -> None:
        """A model that joins a split goes live, so it must pass what `promote` asks."""
        live = {role.model for role in (serving.champion, *serving.split)} if serving else set()
        for model in (loaded.models[role.model] for role in loaded.release.split if role.model not in live):
            if objection := objection_to(self.project, model, loaded.release, loaded.endpoint, recent_in_child):
                raise ProjectError(f"{objection} It cannot be in a split.")

    def restore(self, release: Release) -> Loaded:
        """A release that has served before."""
        endpoint = self.catalog.endpoint(release.endpoint)
        assert endpoint is not None
        live = [role.model for role in (release.champion, *release.split)]
        return self._checked(release, endpoint, {name: self._load(name, release.placement(name)) for name in live})

    def _endpoint(self, name: str, service: Service, champion: Model) -> EndpointRecord:
        recorded = self.catalog.endpoint(name)
        wanted = fit.own_record(name, champion)
        if service.task is not None or (recorded is not None and recorded.has_candidates):
            wanted = wanted if service.task is None else EndpointRecord(name, service.task, ())
            check_unchanged(recorded or wanted, wanted)
        if service.classes is None:
            return recorded or wanted
        if wanted.task != "binary":
            raise ProjectError(f"`classes` is for binary endpoints, and {champion.name} is {champion.task}.")
        wanted = EndpointRecord(name, "binary", (service.classes.negative, service.classes.positive))
        check_unchanged(recorded or wanted, wanted)
        return wanted

    def _checked(self, release: Release, endpoint: EndpointRecord, models: Mapping[str, Model]) -> Loaded:
        for role in (release.champion, *release.split):
            fit.class_order(models[role.model], endpoint)
            fit.check_threshold(models[role.model], endpoint, role.threshold)
            self.catalog.check_model(fit.model_record(models[role.model]))
        return Loaded(release, endpoint, models)
