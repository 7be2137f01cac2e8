"""Bundles, status and history in the terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from shadowserve.errors import listing
from shadowserve.names import as_text
from shadowserve.report.terminal import heading, say, table

if TYPE_CHECKING:
    from shadowserve.models.model import Model
    from shadowserve.services.history import Event
    from shadowserve.services.status import Status
    from shadowserve.store.labels import Imported

_MOST_STEPS = 40
_MOST_IMPORTANT = 15


def importance_shares(importance: Mapping[str, float]) -> dict[str, float]:
    """From the largest."""
    total = sum(importance.values()) or 1.0
    return {name: weight / total for name, weight in sorted(importance.items(), key=lambda item: -item[1])}


def model_document(model: "Model") -> dict[str, Any]:
    manifest = model.manifest
    return {
        "model": model.name,
        "engine": model.engine,
        "task": model.task,
        "classes": model.classes,
        "positive": None if model.positive is None else model.classes[model.positive],
        "score_direction": model.recipe.score_direction,
        "hash": manifest and manifest.hash,
        "verified": manifest is not None and manifest.golden is not None,
        "golden": manifest and manifest.golden,
        "trained_until": manifest and manifest.trained_until,
        "device": model.site.device,
        "device_reason": model.site.reason,
        "nodes": model.site.nodes,
        "inputs": [one.document() for one in model.inputs],
        "network": model.recipe.network,
        "preprocessing": msgspec.to_builtins(model.recipe.preprocessing.steps),
        "importance": importance_shares(model.importance),
    }


def show_model(model: "Model") -> None:
    document, manifest = model_document(model), model.manifest
    say(f"{model.name}: {model.task}; {model.engine}", "bold")
    if model.classes:
        say(
            f"Classes: {listing(model.classes)}"
            + (f'; "{document["positive"]}" is positive' if model.positive is not None else "")
        )
    if manifest is not None:
        say(f"Trained until {manifest.trained_until:%Y-%m-%d %H:%M} UTC; {manifest.hash}")
    if manifest is None or manifest.golden is None:
        say("This model is unverified: it has no golden rows.", "yellow")
    else:
        golden = manifest.golden
        say(
            f"Verified: {golden.checked:,} golden rows from {golden.source} matched to {golden.tolerance:g}; "
            f"{golden.kept} are replayed at each load."
        )
    if model.site.nodes:
        say(f"Device: {model.site.device}, {model.site.reason}.")
    for place, counts in model.site.nodes.items():
        operators = listing(f"{count} {name}" for name, count in counts.items())
        say(f"{sum(counts.values()):,} nodes run on the {place}: {operators}.")
    for name, setting in msgspec.to_builtins(model.recipe.network or {}).items():
        say(f"{name.capitalize()}: {_settings(setting) if isinstance(setting, dict) else setting}")
    heading("Inputs")
    lines = [
        [
            one.name,
            one.type if one.shape is None else f"tensor [{', '.join(str(size or 'any') for size in one.shape)}]",
            "optional" if one.optional else "required",
            listing(map(as_text, one.categories), 6) if one.categories else "",
        ]
        for one in model.inputs
    ]
    table(["name", "type", "", "categories"], lines, left=4)
    if steps := document["preprocessing"]:
        heading(
            "Preprocessing: "
            f"{listing(f'{count} {step}' for step, count in Counter(step['step'] for step in steps).items())}"
        )
        table(
            ["step", "column", ""],
            [[step.pop("step"), step.pop("column"), _settings(step)] for step in steps[:_MOST_STEPS]],
            left=3,
        )
        if len(steps) > _MOST_STEPS:
            say(f"--json has the other {len(steps) - _MOST_STEPS:,} steps.")
    if document["importance"]:
        heading("Feature importance")
        table(["feature", "share"], list(document["importance"].items())[:_MOST_IMPORTANT])


def _settings(step: dict[str, Any]) -> str:
    return "; ".join(
        f"{name} {listing(value, 3) if isinstance(value, list | tuple) else value}" for name, value in step.items()
    )


def show_replicas(replicas: Sequence[Mapping[str, Any]]) -> None:
    if replicas:
        heading("Replicas")
        lines = [
            [one["host"], one["source"], one["state"], f"{one['sealed_until']:%Y-%m-%d %H:%M:%S}", one["rows"]]
            for one in replicas
        ]
        table(["host", "source", "state", "sealed until (UTC)", "rows"], lines, left=4)


def show_status(status: "Status") -> None:
    say(
        f"The gateway is running, with {status.workers} worker{'s' * (status.workers > 1)}."
        if status.running
        else f"The gateway is not running{' on this machine' * bool(status.replicas)}."
    )
    show_replicas(status.replicas)
    for problem in status.problems:
        say(problem, "red")
    if status.set_aside:
        say(f"{status.set_aside} damaged parts of the journal are kept in the data folder, under set-aside/.", "red")
    if not status.endpoints:
        say("There is no endpoint under services/.")
    for endpoint in status.endpoints:
        heading(
            f"{endpoint.name}: release {endpoint.release or 'none'}; "
            f"{endpoint.logged:,} rows logged, {endpoint.labels:,} labels"
        )
        if endpoint.problem is not None:
            kept = " The last good release still holds." * bool(endpoint.release)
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


def show_history(events: Sequence["Event"]) -> None:
    lines = [
        [
            f"{one.time:%Y-%m-%d %H:%M:%S}",
            one.action + " (forced)" * one.forced,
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


def show_import(imported: "Imported", endpoint: str, dry_run: bool) -> None:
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
