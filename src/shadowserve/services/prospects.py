"""What a gateway would serve if it started now.

Loading a model takes most of a second, so one whose files have not changed since it last served is taken on trust.
"""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from shadowserve.errors import BundleError, ShadowserveError
from shadowserve.placement import ON_CPU
from shadowserve.project import Project, file_status
from shadowserve.store.catalog import Catalog, EndpointRecord, Release

if TYPE_CHECKING:
    from shadowserve.services.releases import Load, Planner

_CLOCK_TICK = 1_000_000_000  # nanoseconds, on the coarsest file systems


def _changed_at(files: Iterable[Path]) -> int:
    """In nanoseconds."""
    return max(max(path.lstat().st_ctime_ns, path.stat().st_ctime_ns) for path in files)


class Prospects:
    def __init__(self, project: Project, catalog: Catalog) -> None:
        self._project, self._catalog = project, catalog
        self._planned: dict[str, EndpointRecord] = {}
        self._changes: dict[str, int] = {}

    @cached_property
    def _load(self) -> Load:
        from shadowserve.services.releases import on_device

        return lru_cache(8)(on_device(self._project, "cpu"))

    @cached_property
    def _planner(self) -> Planner:
        from shadowserve.services.releases import Planner

        return Planner(self._project, self._catalog, self._load)

    def changed_at(self, model: str) -> int:
        """When a bundle last changed, in nanoseconds. Raises ShadowserveError if it cannot be read."""
        from shadowserve.models.manifest import GOLDEN, TOKENIZER, is_file, read_manifest, reading_bundle

        if model not in self._changes:
            folder = self._project.bundle(model)
            with reading_bundle(folder):
                file = folder / read_manifest(folder).file
                if not is_file(file):
                    raise BundleError(f"There is no model file {file}.")
                for path in filter(is_file, (file, folder / GOLDEN, folder / TOKENIZER)):
                    path.open("rb").close()
                self._changes[model] = _changed_at([folder.parent, folder, *folder.iterdir()])
        return self._changes[model]

    def _served_after(self, endpoint: str, moment: int) -> bool:
        return moment + _CLOCK_TICK < self._catalog.last_good_read_at(endpoint)

    def _is_current(self, release: Release) -> bool:
        root, name = self._project.root, release.endpoint
        try:
            files = [self._project.service_file(name), root / "services", *filter(file_status, [root / "eval"])]
            changes = [_changed_at([*files, *self._project.settings_files("eval").get(name, ())])]
            changes += (
                self.changed_at(role.model) for role in (release.champion, *release.split, *release.challengers)
            )
        except ShadowserveError, OSError:
            return False
        return self._served_after(name, max(changes))

    def release(self, name: str) -> tuple[Release | None, str | None]:
        """Also why the endpoint's file would not be in effect."""
        last = self._catalog.last_good(name)
        if last is not None and self._is_current(last):
            return last, None
        try:
            loaded = self._planner.plan(name)
        except ShadowserveError as error:
            problem = str(error)
        else:
            self._planned[name] = loaded.endpoint
            return loaded.release, None
        try:
            return last and self._planner.restore(last).release, problem
        except ShadowserveError:
            return None, f"{problem} The last good release cannot be loaded either, so it would not be served."

    def challenger_problem(self, endpoint: str, model: str, has_scored: bool) -> str | None:
        if has_scored and self._served_after(endpoint, self.changed_at(model)):
            return None
        from shadowserve.services import fit

        try:
            loaded = self._load(model, ON_CPU)
            self._catalog.check_model(fit.model_record(loaded))
            if record := self._planned.get(endpoint) or self._catalog.endpoint(endpoint):
                fit.class_order(loaded, record)
        except ShadowserveError as error:
            return str(error)
        return None
