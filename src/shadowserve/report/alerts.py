"""A pass of monitoring in the terminal."""

from typing import TYPE_CHECKING

from shadowserve.errors import listing
from shadowserve.report.terminal import say

if TYPE_CHECKING:
    from shadowserve.monitoring.passes import Pass


def show_pass(done: Pass, changes_only: bool) -> None:
    for alert in done.alerts:
        if alert in done.fired:
            say(f"FIRING    {alert.endpoint}: {alert.rule}: {alert.message}", "bold red")
        elif not changes_only:
            say(
                f"open      {alert.endpoint}: {alert.rule}: {alert.message} (since {alert.since:%Y-%m-%d %H:%M})", "red"
            )
    for alert in done.resolved:
        say(f"RESOLVED  {alert.endpoint}: {alert.rule}: {alert.message}", "green")
    gaps: dict[tuple[str, str], list[str]] = {}
    if not changes_only:
        for endpoint, reasons in done.unchecked.items():
            for reason in dict.fromkeys(reasons.values()):
                rules = ", ".join(rule for rule, why in reasons.items() if why == reason)
                gaps.setdefault((rules, reason), []).append(endpoint)
    for (rules, reason), endpoints in gaps.items():
        say(f"Not checked ({rules}) for {listing(endpoints)}: {reason}.", "yellow")
    if done.webhook_problem is not None:
        say(
            f"The webhook failed: {done.webhook_problem}. The next pass will send {done.unsent:,} changes again.", "red"
        )
    if not changes_only or done.fired or done.resolved:
        counts = f"Endpoints checked: {done.endpoints:,}. Open alerts: {len(done.alerts):,}."
        say(f"{done.time:%Y-%m-%d %H:%M:%S} UTC. {counts}")
