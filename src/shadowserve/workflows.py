"""Jobs that need both the services and the evaluator, which know nothing of each other."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shadowserve import disk
from shadowserve.config.evaluation import Evaluation
from shadowserve.errors import ProjectError, ShadowserveError, listing
from shadowserve.eval import decisions, evaluation
from shadowserve.eval.job import Evaluated, evaluate_rows
from shadowserve.eval.log_views import LogOptions
from shadowserve.eval.logs import log_rows
from shadowserve.eval.rows import Rows
from shadowserve.eval.shards import Cluster
from shadowserve.eval.splits import split_result
from shadowserve.eval.tasks import TASKS
from shadowserve.project import Project, store_address
from shadowserve.services import fleet
from shadowserve.services.shadow.catching_up import catch_up
from shadowserve.store.catalog import Catalog, EndpointRecord, Release, Role
from shadowserve.store.exchange import exchange_for
from shadowserve.store.replicas import ModelNotice, replicas
from shadowserve.store.tables import Store

if TYPE_CHECKING:
    from shadowserve.insight.cases import Logbook
    from shadowserve.insight.overview import Insights
    from shadowserve.services.promotion import Change
    from shadowserve.store.erasing import Erased

_SAME_SETTINGS = "Set SHADOWSERVE_DATA and SHADOWSERVE_STORE as they are set for the gateway."


def endpoint_record(project: Project, endpoint: str) -> EndpointRecord:
    """An endpoint's task and classes: as recorded when it first served, or else as it would serve now.

    An endpoint that has served needs no file, since its log outlives that.
    """
    if not project.has_endpoint(endpoint) and not project.data_path.is_dir() and store_address() is None:
        project.service_file(endpoint)  # before a data folder is made where there is no project
    exchange_for(project.data)()
    catalog = Catalog(project.data)
    if (record := catalog.endpoint(endpoint)) is not None:
        return record
    project.service_file(endpoint)
    from shadowserve.services.releases import Planner

    return Planner(project, catalog).plan(endpoint).endpoint


def existing_store(project: Project) -> Store:
    """For a command that would seem to succeed on an empty store, if it were run in the wrong place."""
    if project.data_path.is_dir() or store_address() is not None:
        store = Store(project.data)
        store.exchange(at_once=True)
        if store.catalog.endpoints() or disk.children(store.data / "store"):
            return store
    project.check_root()
    raise ProjectError(f"Nothing has been logged in {store_address() or project.data_path}. {_SAME_SETTINGS}")


def erase_entity(project: Project, endpoint: str, value: str, field: str | None) -> Erased:
    """Erase the rows that have a value in a field; by default, in the endpoint's entity."""
    from shadowserve.store.erasing import erase

    store = existing_store(project)
    if not (releases := store.catalog.releases_of(endpoint)):
        raise ProjectError(
            f'"{endpoint}" has no log in {store.files.address}. The endpoints with one are: '
            f"{listing(store.catalog.endpoints())}. {_SAME_SETTINGS}"
        )
    if field is None:
        if project.has_endpoint(endpoint):
            field = project.service(endpoint).entity
        entities = {field} if field else {release.entity for release in releases.values() if release.entity}
        if len(entities) != 1:
            raise ProjectError(f'"{endpoint}" names no one entity. Say which field holds it with --field.')
        (field,) = entities
    erased = erase(store, endpoint, field, value)
    for other in project.data.glob(f"shared/*/catalog/endpoints/{endpoint}.json"):
        address = f"s3://{other.parents[2].name.replace('+', '/')}"
        erased.problems.append(f'"{endpoint}" has also logged to {address}. Erase with SHADOWSERVE_STORE set to that.')
    return erased


def _last_release(project: Project, endpoint: str) -> Release | None:
    catalog = Catalog(project.data)
    return catalog.last_good(endpoint) or next(iter(catalog.releases_of(endpoint).values()), None)


def log_options(
    project: Project,
    endpoint: str,
    settings: Evaluation,
    since: int | None,
    shadows: Mapping[str, ModelNotice] | None = None,
) -> LogOptions:
    # An endpoint whose file was removed is read as it last served.
    last = None if project.has_endpoint(endpoint) else _last_release(project, endpoint)
    service = last or project.service(endpoint)
    roles: list[Any] = [service.champion, *service.split, *service.challengers]
    thresholds: dict[str, float | None] = {}
    for role in roles:
        thresholds.setdefault(role.model, role.threshold)
    shadows = fleet.shadows(project.data) if shadows is None else shadows
    seconds = {model: notice.seconds for model, notice in shadows.items()}
    return LogOptions(endpoint_record(project, endpoint), thresholds, settings.labels, since, seconds, top=service.top)


@contextmanager
def endpoint_rows(
    project: Project,
    endpoint: str,
    since: int | None,
    wait: bool,
    amounts: Sequence[str],
    only: Sequence[str],
    cluster: Cluster | None = None,
) -> Iterator[Rows]:
    project.service(endpoint)
    store = catch_up(project, endpoint, score=wait)
    with log_rows(
        store,
        log_options(project, endpoint, project.evaluation(endpoint), since),
        amounts=amounts,
        only=only,
        cluster=cluster,
    ) as rows:
        yield rows


@contextmanager
def endpoint_logbook(
    project: Project,
    endpoint: str,
    since: int | None,
    only: Sequence[str] | None = None,
    settings: Evaluation | None = None,
    wait: bool = True,
) -> Iterator[Logbook]:
    from shadowserve.insight.cases import logbook

    project.service(endpoint)
    if (record := endpoint_record(project, endpoint)).has_candidates:
        raise ProjectError(f'This is for classifiers and regressions, and "{endpoint}" is {record}.')
    store = catch_up(project, endpoint, score=wait)
    with logbook(
        project, store, log_options(project, endpoint, settings or project.evaluation(endpoint), since), only
    ) as book:
        yield book


def endpoint_insights(
    project: Project, evaluated: Evaluated, settings: Evaluation | None = None, with_examples: bool = False
) -> Insights | None:
    from shadowserve.insight.overview import insights

    report = evaluated.report
    if not report.rows.logged or report.task not in TASKS:
        return None
    settings = settings or project.evaluation(report.name)
    with endpoint_logbook(project, report.name, evaluated.since, None, settings, wait=False) as book:
        return insights(book, settings, report, with_examples)


def _guarded(project: Project, store: Store, options: LogOptions, settings: Evaluation, rows: Rows) -> Rows:
    """With the outcomes of the behavioural checks that the gate asks for."""
    if not settings.guarding_checks():
        return rows
    if rows.task not in TASKS:
        raise ProjectError(f"Behavioural checks are for classifiers and regressions, and not for {rows.task}.")
    from shadowserve.insight.cases import logbook
    from shadowserve.insight.checks import run_checks, with_outcomes

    with logbook(project, store, options) as book:
        return with_outcomes(rows, run_checks(book, settings.guarding_checks(), skip_champion=True))


def _importance(project: Project, models: Iterable[str]) -> dict[str, dict[str, float]]:
    from shadowserve.models.bundle import load

    found = {}
    for name in models:
        with suppress(ShadowserveError):  # its logged scores can be judged without it
            found[name] = load(project.bundle(name), device="cpu").importance
    return found


def evaluate_endpoint(
    project: Project,
    endpoint: str,
    since: int | None = None,
    by: Sequence[str] = (),
    wait: bool = True,
    settings: Evaluation | None = None,
    sweep: Path | None = None,
    with_exhibits: bool = False,
    cluster: Cluster | None = None,
) -> Evaluated:
    project.service(endpoint)
    settings = settings or project.evaluation(endpoint)
    store = catch_up(project, endpoint, score=wait)
    options = log_options(project, endpoint, settings, since)
    with log_rows(store, options, settings.all_segments(by), cluster=cluster) as rows:
        evaluated = evaluate_rows(_guarded(project, store, options, settings, rows), settings, sweep, with_exhibits)
    report = evaluated.report
    report.warnings += [
        f"{model.name} has scored no labelled row. To score past traffic: shadowserve backfill {endpoint} {model.name}"
        for model in rows.models
        if report.rows.labelled and not (report.overall.models[model.name].rows or model.pending or model.failed)
    ]
    report.split = split_result(store, options, cluster)
    report.replicas = [one.document() for one in replicas(store.bucket)]
    importance = _importance(project, report.overall.models) if with_exhibits else None
    return replace(evaluated, importance=importance, since=since)


def export_training_set(
    project: Project, store: Store, endpoint: str, path: Path, since: int | None, advance: Callable[[int], None]
) -> int:
    from shadowserve.eval.training_sets import write_training_set
    from shadowserve.models.served import AsServed, inputs_of

    options = log_options(project, endpoint, project.evaluation(endpoint), since)
    champion, *others = options.thresholds
    return write_training_set(store, options, AsServed(inputs_of(project, champion, others)), path, advance)


def promote(
    project: Project,
    endpoint: str,
    model: str,
    threshold: float | None,
    reason: str | None,
    force: bool,
    device: str | None,
) -> Change:
    """The verdict is that of the model as it would serve: at the given threshold, if there is one."""
    from shadowserve.services import fit, promotion

    if model in project.service(endpoint).remotes():
        raise ProjectError(f"{model} is served elsewhere, so it cannot answer here. Pack its file to promote it.")
    loaded = fit.load_bundle(project, model)
    champion = project.service(endpoint).champion
    settings = Evaluation() if force else project.evaluation(endpoint)
    options = log_options(project, endpoint, settings, None)
    fit.class_order(loaded, options.endpoint)
    takes_threshold = fit.takes_threshold(loaded, options.endpoint)
    if threshold is not None:
        fit.check_threshold(loaded, options.endpoint, threshold)
    threshold = options.thresholds.get(model) if threshold is None else threshold
    caution = None
    if model != champion.model and (not force or (takes_threshold and threshold is None)):
        store = catch_up(project, endpoint)
        options = replace(options, thresholds={**options.thresholds, model: threshold})
        guarded = [rail.by for rail in settings.gate.guardrails if rail.by]
        with log_rows(store, options, guarded) as rows:
            rows = evaluation.with_thresholds(_guarded(project, store, options, settings, rows))
            report = evaluation.evaluate(rows, settings.gate)
        if warning := decisions.volume_warning(next(one for one in rows.models if one.name == model)):
            raise ProjectError(f"{warning} Choose one with --threshold.")
        threshold = report.overall.models[model].threshold if takes_threshold else None
        comparison = report.overall.comparisons[model]
        if comparison.verdict == "reject" and not force:
            failures = "; ".join(check.text for check in comparison.checks if check.outcome == "fails")
            raise ProjectError(f"The gate rejects {model}: {failures}. To promote it all the same, add --force.")
        if comparison.verdict == "wait":
            caution = f'Its verdict was still "wait", on {comparison.rows:,} labelled rows that both models had scored.'
    if takes_threshold and threshold is None:
        raise ProjectError(
            f"{model} has not been judged at any threshold. Give one with --threshold, or backfill it first."
        )
    change = promotion.promote(project, endpoint, Role(model, threshold), reason, force, device)
    return replace(change, caution=caution)
