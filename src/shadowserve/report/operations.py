"""Status, history and imports of labels in the terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shadowserve.errors import listing
from shadowserve.report.terminal import heading, say, table

if TYPE_CHECKING:
    from shadowserve.services.history import Event
    from shadowserve.services.status import Status
    from shadowserve.store.labels import Imported


def show_replicas(replicas: Sequence[Mapping[str, Any]]) -> None:
    if replicas:
        heading("Replicas")
        lines = [
            [one["host"], one["source"], one["state"], f"{one['sealed_until']:%Y-%m-%d %H:%M:%S}", one["rows"]]
            for one in replicas
        ]
        table(["host", "source", "state", "sealed until (UTC)", "rows"], lines, left=4)


def show_status(status: Status) -> None:
    say(
        f"The gateway is running, with {status.workers} worker{'s' * (status.workers > 1)}."
        if status.running
        else f"The gateway is not running{' on this machine' * bool(status.replicas)}."
    )
    show_replicas(status.replicas)
    for problem in status.problems:
        say(problem, "red")
    if status.set_aside:
        say(f"Damaged files or parts of the journal that are kept under set-aside/: {status.set_aside}.", "yellow")
    if status.removed:
        say(f"These endpoints have no file any more, and their logs are kept: {listing(status.removed)}.")
    if not status.endpoints:
        say("There is no endpoint under services/.")
    for endpoint in status.endpoints:
        heading(
            f"{endpoint.name}: release {endpoint.release or 'none'}; "
            f"{endpoint.logged:,} rows logged, {endpoint.labels:,} labels"
        )
        if endpoint.problem is not None:
            kept = " The last good release still holds." if endpoint.release else ""
            say(f"Its file is not in effect: {endpoint.problem}{kept}", "red")
        lines = [
            [
                one.model,
                one.role,
                one.device or "-",
                "-" if one.threshold is None else f"{one.threshold:.6g}",
                one.rows,
                one.failed,
                one.pending,
                one.row_seconds and one.row_seconds * 1000,
            ]
            for one in endpoint.models
        ]
        if lines:
            table(["model", "role", "device", "threshold", "rows", "failed", "pending", "ms a row"], lines, left=3)
        for one in endpoint.models:
            if one.failure is not None:
                say(f"{one.model} is failing: {one.failure}", "red")
            if one.last_error is not None:
                say(f"{one.model} last failed on a row with: {one.last_error}", "yellow")


def show_history(events: Sequence[Event]) -> None:
    lines = [
        [
            f"{one.time:%Y-%m-%d %H:%M:%S}",
            one.action + (" (forced)" if one.forced else ""),
            one.model,
            "-" if one.threshold is None else repr(one.threshold),
            one.release,
            one.reason or "",
        ]
        for one in events
    ]
    table(["time (UTC)", "action", "champion", "threshold", "release", "reason"], lines, left=6)


def show_imports(imports: Sequence[dict[str, Any]]) -> None:
    lines = [[one["import"], f"{one['time']:%Y-%m-%d %H:%M:%S}", one["source"], one["labels"]] for one in imports]
    table(["import", "time (UTC)", "source", "labels"], lines, left=3)


def show_import(imported: Imported, endpoint: str, dry_run: bool) -> None:
    counts = imported.counts
    others = {
        "unchanged": counts.unchanged,
        "not in the log (kept, to join later)": counts.not_in_log,
        "without an id": counts.without_id,
        "blank": counts.blank,
        "conflicting (left out)": counts.conflicting,
    }
    say(
        ", ".join([f"{counts.joined:,} joined", *(f"{count:,} {title}" for title, count in others.items() if count)])
        + "."
    )
    if (votes := imported.votes) is not None and votes.agreement is not None:
        alpha = "" if votes.alpha is None else f" (Krippendorff's alpha {votes.alpha:.2f})"
        say(
            f"{votes.rows:,} rows have several votes, from {votes.voters:,} voters; {votes.unanimous:,} are unanimous. "
            f"Two votes on a row agree {votes.agreement:.1%} of the time{alpha}."
        )
    if imported.lookalike is not None:
        given, logged = imported.lookalike
        say(f'Warning: "{given}" is not in the log, but "{logged}" is. Save the column of ids as text.', "yellow")
    if dry_run:
        say("This was a dry run: nothing was stored.")
    elif imported.name is not None:
        say(f"To take this back: shadowserve labels {endpoint} --undo {imported.name}")
