"""A model and its bundle, as a document and in the terminal."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from shadowserve.errors import listing
from shadowserve.names import as_text
from shadowserve.report.terminal import heading, say, table

if TYPE_CHECKING:
    from shadowserve.models.model import Model

_MOST_STEPS = 40
_MOST_IMPORTANT = 15


def importance_shares(importance: Mapping[str, float]) -> dict[str, float]:
    """From the largest."""
    total = sum(importance.values()) or 1.0
    return {name: weight / total for name, weight in sorted(importance.items(), key=lambda item: -item[1])}


def model_document(model: Model) -> dict[str, Any]:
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


def show_model(model: Model) -> None:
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
