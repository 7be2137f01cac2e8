"""Applies every kind of rule to the endpoints."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field

import duckdb
import msgspec
import numpy as np

from shadowserve.config.evaluation import Evaluation, segment_parts
from shadowserve.config.service import Service
from shadowserve.errors import DamageError, ProjectError, ShadowserveError, listing
from shadowserve.eval import decisions
from shadowserve.eval.log_views import LogOptions
from shadowserve.eval.logged_fields import has_column
from shadowserve.eval.logs import log_rows
from shadowserve.eval.rows import Filtered, Rows, present
from shadowserve.models.manifest import REFERENCE, read_manifest
from shadowserve.models.reference import Reference
from shadowserve.monitoring import drift, flow
from shadowserve.monitoring.decay import ORDER, Decay, start_of_latest
from shadowserve.monitoring.findings import LEVEL, Finding
from shadowserve.names import plain
from shadowserve.project import Project, file_status
from shadowserve.services import fleet
from shadowserve.store.alerts import Alerts, RowCounts
from shadowserve.store.survey import Scope, Survey, survey
from shadowserve.store.tables import Store
from shadowserve.workflows import log_options

_THREADS = 2
_ORDER_SQL = "(epoch_ms(answers.received) << 22) + (answers.sequence & 4194303)"


@dataclass
class Checked:
    """`unchecked` has each kind of rule that could not be applied, with the reason. Its alerts stay as they are."""

    findings: list[Finding] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    counted: RowCounts | None = None  # where the next look at refused rows starts
    problem: str | None = None  # why nothing could be checked


@dataclass(frozen=True)
class _Plan:
    service: Service
    settings: Evaluation
    options: LogOptions
    by: list[str]


class _Checker:
    def __init__(self, project: Project, store: Store, alerts: Alerts, now: int) -> None:
        self._project, self._store, self._alerts, self._now = project, store, alerts, now
        self._shadows = fleet.shadows(project.data)
        self._traffic = fleet.traffic(project.data)
        self._releases = list(store.catalog.releases().values())

    def plan(self, name: str) -> _Plan:
        settings = self._project.evaluation(name)
        by = [] if "metric" in settings.monitor.skip else [rule.by for rule in settings.metric_rules() if rule.by]
        options = log_options(self._project, name, settings, None, self._shadows)
        return _Plan(self._project.service(name), settings, options, list(dict.fromkeys(by)))

    def scope(self, name: str, plan: _Plan) -> Scope:
        releases = [release for release in self._releases if release.endpoint == name]
        in_columns = all(has_column(releases, *part) for segment in plan.by for part in segment_parts(segment))
        since = self._now - plan.settings.monitor.history - plan.settings.labels.maturity
        return Scope(since, plan.settings.monitor.window, not in_columns)

    def check(self, surveyed: Survey, name: str, plan: _Plan) -> Checked:
        checked, rules = Checked(), plan.settings.monitor
        try:
            with (
                surveyed.views(name) as connection,
                log_rows(
                    self._store,
                    plan.options,
                    plan.by,
                    views=nullcontext(connection),
                    extra={ORDER: _ORDER_SQL},
                    only=list(plan.options.thresholds),
                ) as rows,
            ):
                if "metric" not in rules.skip:
                    checked.findings += self._metrics(name, plan, rows, checked.unchecked)
                checked.findings += self._distributions(connection, plan, rows, checked.unchecked)
                checked.findings += flow.check_volume(connection, rules, self._now)
                checked.findings += flow.check_challengers(connection, rows.models[1:], self._shadows, plan.settings)
                checked.findings.append(flow.check_labels(connection, rules, self._now))
            refusal, checked.counted = flow.check_refusals(
                self._traffic.get(name), self._alerts.counted.get(name), rules
            )
            checked.findings.append(refusal)
        except (ShadowserveError, duckdb.Error, OSError, msgspec.DecodeError) as error:
            return Checked(problem=str(error))
        checked.findings = [one for one in checked.findings if one.rule not in rules.skip]
        checked.unchecked = {rule: why for rule, why in checked.unchecked.items() if rule not in rules.skip}
        return checked

    def _metrics(self, name: str, plan: _Plan, rows: Rows, unchecked: dict[str, str]) -> Iterator[Finding]:
        if not rows.counts.evaluated:
            unchecked["metric"] = "no row has a label that can be used"
        elif (covered := decisions.coverage(rows)).kind != "even":
            unchecked["metric"] = f"labels depend on the decision: {covered.describe(rows.classes)}"
        else:
            baselines = {alert.subject: alert.baseline for alert in self._alerts.open if alert.endpoint == name}
            decay = Decay(rows, plan.settings, baselines)
            for rule in plan.settings.metric_rules():
                yield from decay.check(rule)

    def _distributions(
        self, connection: duckdb.DuckDBPyConnection, plan: _Plan, rows: Rows, unchecked: dict[str, str]
    ) -> Iterator[Finding]:
        rules, champion = plan.settings.monitor, rows.models[0]
        folder = self._project.bundle(champion.name)
        requests = connection.execute("SELECT encode(features), entity FROM requests").fetchall()
        has_reference = file_status(folder / REFERENCE) is not None
        if not has_reference or len(requests) < drift.FEWEST_ROWS or rows.units is not None:
            few = f"there are under {drift.FEWEST_ROWS} rows" if rows.units is None else "its requests have candidates"
            why = few if has_reference else f"{champion.name} was packed without --sample"
            unchecked |= dict.fromkeys(("drift", "missing", "unseen", "range"), why)
            return
        reference = msgspec.json.decode((folder / REFERENCE).read_bytes(), type=Reference)
        hidden = set(map(plain, (*plan.service.redact, *rules.ignore)))
        inputs = [
            spec for spec in read_manifest(folder).recipe.inputs if spec.is_scalar and plain(spec.name) not in hidden
        ]
        known = {plain(field) for one in self._releases if one.endpoint == rows.name for field in one.fields}
        if unknown := [name for name in rules.ignore if plain(name) not in known]:
            raise ProjectError(
                f"monitor.ignore names {listing(unknown)}, which no model of the endpoint has as an input."
            )
        entities = [entity for _, entity in requests if entity is not None]
        independent = 1 - (len(entities) - len(set(entities))) / len(requests)
        window = drift.Window(rules, reference.rows, independent, LEVEL / (len(inputs) + 1))
        if inputs:
            yield from drift.check_inputs(window, inputs, [features for features, _ in requests], reference)
        scored = Filtered(rows.batches, lambda batch: present(batch[champion.column]))
        start, count = start_of_latest(scored, rules.window)
        if reference.score is not None and reference.score.edges and count >= drift.FEWEST_ROWS:
            scores = np.concatenate([batch[champion.column][batch[ORDER] >= start] for batch in scored])
            usual = msgspec.structs.replace(reference.score, missing=0)
            yield window.numbers("the score", champion.sign * scores, usual)


def check_endpoints(
    project: Project, store: Store, names: Sequence[str], alerts: Alerts, now: int
) -> Mapping[str, Checked]:
    """One endpoint that cannot be checked never stops the others."""
    checker = _Checker(project, store, alerts, now)
    plans = {}
    results = {}
    for name in names:
        try:
            plans[name] = checker.plan(name)
        except ShadowserveError as error:
            results[name] = Checked(problem=str(error))
    if plans:
        scopes = {name: checker.scope(name, plan) for name, plan in plans.items()}
        try:
            with survey(store, scopes) as surveyed, ThreadPoolExecutor(_THREADS) as pool:
                for group in surveyed.groups():
                    checked = pool.map(lambda name: checker.check(surveyed, name, plans[name]), group)
                    results |= dict(zip(group, checked, strict=True))
        except DamageError as error:  # the endpoints share the store's files
            results |= {name: Checked(problem=str(error)) for name in plans if name not in results}
    return results
