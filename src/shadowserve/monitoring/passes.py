"""One pass of monitoring: check, fire and resolve, save, and deliver."""

import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from shadowserve import disk, times
from shadowserve.monitoring import webhook
from shadowserve.monitoring.endpoints import Checked, check_endpoints
from shadowserve.monitoring.findings import Finding
from shadowserve.project import Project
from shadowserve.services.fleet import sealed_store
from shadowserve.store.alerts import Alert, Alerts, Event, fetch_alerts, write_alerts


class Pass(msgspec.Struct, frozen=True):
    time: datetime
    endpoints: int
    alerts: list[Alert]  # all that are open
    fired: list[Alert]
    resolved: list[Alert]
    unchecked: dict[str, dict[str, str]]  # by endpoint and rule, why
    unsent: int
    webhook_problem: str | None


def _changes(name: str, before: Sequence[Alert], checked: Checked, now: datetime) -> Iterator[tuple[str, Alert]]:
    """Each of an endpoint's alerts, as "firing", "resolved" or "open" still."""
    findings = {(one.rule, one.subject): one for one in checked.findings}
    if checked.problem is not None:
        findings["monitor", "check"] = Finding("monitor", "check", "bad", f"it cannot be checked: {checked.problem}")
    for alert in before:
        finding = findings.pop((alert.rule, alert.subject), None)
        if finding is None:
            is_unknown = checked.problem is not None or alert.rule in checked.unchecked
            message = "it can be checked again" if alert.rule == "monitor" else f"{alert.subject} is no longer watched"
            yield ("open", alert) if is_unknown else ("resolved", msgspec.structs.replace(alert, message=message))
        else:
            change = "resolved" if finding.state == "good" else "open"
            yield change, msgspec.structs.replace(alert, message=finding.message or alert.message)
    for finding in findings.values():
        if finding.state == "bad":
            yield "firing", Alert(name, finding.rule, finding.subject, finding.message, now, finding.baseline)


def _deliver(project: Project, alerts: Alerts, url: str) -> str | None:
    def forget(event: Event) -> None:
        alerts.unsent.remove(event)
        write_alerts(project.data, alerts)

    return webhook.deliver(url, list(alerts.unsent), forget) if alerts.unsent else None


def run_pass(project: Project, only: Sequence[str], url: str | None, now: int | None = None) -> Pass:
    """Checks some endpoints, or all. Passes take turns, so that no alert fires twice."""
    for name in only:
        project.service_file(name)
    if url is not None:
        webhook.check_address(url)
    with disk.locked(project.data / "locks" / "monitor"):
        now = now or times.now()
        store = sealed_store(project)
        alerts = fetch_alerts(project.data)
        names = list(dict.fromkeys(only)) or project.endpoints()
        if not names:
            project.check_root()  # a missing services/ must not resolve every alert
        moment = times.to_datetime(now)
        results = dict(check_endpoints(project, store, names, alerts, now))
        results |= {} if only else {one.endpoint: Checked() for one in alerts.open if one.endpoint not in results}
        changes = [
            change
            for name, checked in sorted(results.items())
            for change in _changes(name, [one for one in alerts.open if one.endpoint == name], checked, moment)
        ]
        fired, resolved = ([alert for change, alert in changes if change == kind] for kind in ("firing", "resolved"))
        own = [alert for change, alert in changes if change != "resolved"]
        alerts.checked = moment
        alerts.open = [one for one in alerts.open if one.endpoint not in results] + own
        alerts.counted |= {name: one.counted for name, one in results.items() if one.counted is not None}
        if url is not None:
            alerts.unsent += [Event(uuid.uuid4().hex, "resolved", moment, alert) for alert in resolved]
            alerts.unsent += [Event(uuid.uuid4().hex, "firing", moment, alert) for alert in fired]
        write_alerts(project.data, alerts)
        problem = None if url is None else _deliver(project, alerts, url)
    unchecked = {name: checked.unchecked for name, checked in results.items() if checked.unchecked}
    return Pass(moment, len(names), own, fired, resolved, unchecked, len(alerts.unsent), problem)
