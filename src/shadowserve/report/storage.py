"""What `verify` found and repaired, in the terminal."""

from collections.abc import Sequence
from dataclasses import asdict

from shadowserve.report.terminal import heading, say
from shadowserve.store.integrity import Health, Repair
from shadowserve.store.losses import Loss


def health_document(health: Health, accepted: Sequence[Loss]) -> dict[str, object]:
    return {
        "sound": not health.problems(),
        "lost_rows": health.lost_rows,
        "broken_tables": health.broken_tables,
        "files": [{"table": one.table, "cause": one.cause, **asdict(one.file)} for one in health.files],
        "records": health.records,
        "losses": health.losses,
        "accepted": accepted,
    }


def show_health(health: Health, accepted: Sequence[Loss]) -> None:
    for line in (
        *health.broken_tables,
        *map(str, health.files),
        *health.records,
        *(loss.message for loss in health.losses),
    ):
        say(line, "red")
    if health.files or health.records or health.losses:
        say("Put back any file that a backup has. Then, to go on without the rest: shadowserve verify --repair")
    elif not health.broken_tables:
        say("Every file of the store can be read.")
    if accepted:
        heading("Losses that a repair has accepted")
        for loss in accepted:
            say(f"{loss.found:%Y-%m-%d}: {loss.message}")


def show_repair(repair: Repair) -> None:
    for line in repair.broken_tables:
        say(line, "red")
    for loss in repair.lost:
        say(loss.message, "yellow")
    if repair.recovered_rows:
        say(f"Recovered {repair.recovered_rows:,} answered rows.")
    if repair.orphaned_scores:
        say(f"Deleted the shadow scores of {repair.orphaned_scores:,} rows that are gone.")
    say("Nothing was repaired." if repair.broken_tables else "Every file of the store can be read.")
