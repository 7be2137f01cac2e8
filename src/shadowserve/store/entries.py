"""The journal's entries as rows of the predictions table."""

from collections.abc import Callable, Sequence
from itertools import chain, starmap
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shadowserve.store.records import Entry
from shadowserve.store.tables import PREDICTIONS, TIME, Store, embeddings

_COLUMNS: dict[str, Callable[[Entry], Sequence[Any]]] = {
    "id": lambda entry: entry.ids,
    "time": lambda entry: entry.times,
    "entity": lambda entry: entry.entities,
    "segments": lambda entry: entry.segments,
    "assigned": lambda entry: entry.assigned or entry.models,
    "probability": lambda entry: entry.chances or [1.0] * len(entry.ids),
    "model": lambda entry: entry.models,
    "prediction": lambda entry: entry.predictions,
    "score": lambda entry: entry.scores,
    "probabilities": lambda entry: entry.probabilities,
    "embedding": lambda entry: entry.embeddings and embeddings(entry.embeddings),
}


def _from_json(entries: Sequence[Entry]) -> pa.Array:
    ends = np.cumsum([0, *chain.from_iterable(entry.lengths for entry in entries)])
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(entry.features for entry in entries))]
    return pa.Array.from_buffers(pa.large_string(), len(ends) - 1, buffers).cast(pa.string())


def _from_vectors(entries: Sequence[Entry], names: Sequence[str]) -> pa.Array:
    numbers = pa.array(np.frombuffer(b"".join(entry.features for entry in entries)), from_pandas=True)
    keys = pa.array([f"{msgspec.json.encode(name).decode()}:" for name in names])
    keys = keys.take(np.tile(np.arange(len(names)), len(numbers) // len(names)))
    pairs = pc.binary_join_element_wise(keys, numbers.cast(pa.string()).fill_null("null"), "")
    rows = pc.binary_join(pa.ListArray.from_arrays(np.arange(0, len(pairs) + 1, len(names)), pairs), ",")
    return pc.binary_join_element_wise("{", rows, "}", "")


def _features(entries: Sequence[Entry]) -> pa.Array:
    """Each row's features as a JSON object."""
    kinds: dict[tuple[str, ...], list[int]] = {}
    for index, entry in enumerate(entries):
        kinds.setdefault(tuple(entry.names), []).append(index)
    groups = {names: [entries[index] for index in indices] for names, indices in kinds.items()}
    parts = [_from_vectors(group, names) if names else _from_json(group) for names, group in groups.items()]
    if len(parts) == 1:
        return parts[0]
    order = list(chain.from_iterable(kinds.values()))
    owners = np.repeat(order, [len(entries[index].ids) for index in order])
    return pa.concat_arrays(parts).take(np.argsort(owners, kind="stable"))


def as_table(store: Store, entries: Sequence[Entry], first: int) -> pa.Table:
    """The rows take the sequence numbers from `first` on."""
    sizes = [len(entry.ids) for entry in entries]
    owner = pa.array(np.repeat(np.arange(len(entries)), sizes))
    columns = {"features": _features(entries)}
    for name, read in _COLUMNS.items():
        parts, kind = list(map(read, entries)), PREDICTIONS.field(name).type
        values = chain.from_iterable(part or [None] * size for part, size in zip(parts, sizes, strict=True))
        columns[name] = pa.array(list(values), kind) if any(parts) else pa.nulls(len(owner), kind)
    columns["received"] = pa.array([entry.received for entry in entries], TIME).take(owner)
    columns["release"] = pa.array([entry.release for entry in entries]).take(owner)
    columns["time"] = pc.coalesce(columns["time"], columns["received"])
    columns["source"] = pa.repeat(store.source, len(owner))
    columns["sequence"] = pa.arange(first, first + len(owner))

    # What follows from the release and the model is worked out once for each pair of them.
    def facts(key: str, model: str) -> tuple[object, ...]:
        release, record = releases[key], store.catalog.model(model)
        role = next(role for role in (release.champion, *release.split) if role.model == model)
        return (
            release.endpoint,
            "champion" if role is release.champion else "split",
            role.threshold,
            record and record.hash,
        )

    releases = store.catalog.releases()
    pairs = pc.binary_join_element_wise(columns["release"], columns["model"], " ").dictionary_encode()
    found = zip(*starmap(facts, map(str.split, pairs.dictionary.to_pylist())), strict=True)
    for name, known in zip(("endpoint", "role", "threshold", "model_hash"), found, strict=True):
        columns[name] = pa.array(known, PREDICTIONS.field(name).type).take(pairs.indices)
    return pa.table(columns)
