"""Which logged rows a model is owed. It follows from the rows alone, so every process agrees on it."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shadowserve.store.catalog import Release
from shadowserve.store.replicas import replicas
from shadowserve.store.sql import among, quoted
from shadowserve.store.tables import Store, scored_mark

COLUMNS = ("sequence", "release", "model")


def shares_by_model(releases: Mapping[str, Release]) -> dict[str, dict[str, float]]:
    """For each model, the share of rows that each release mirrors to it."""
    shares: dict[str, dict[str, float]] = {}
    for key, release in releases.items():
        for model, role in release.shadows().items():
            shares.setdefault(model, {})[key] = role.share
    return shares


def _draws(sequences: NDArray[np.int64], model: str) -> NDArray[np.float64]:
    """A number in [0, 1) per row that looks random, and differs between models (SplitMix64)."""
    state = sequences.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state += np.frombuffer(hashlib.sha256(model.encode()).digest()[:8], "<u8")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((state ^ (state >> np.uint64(31))) >> np.uint64(11), np.float64) / 2.0**53


def mirrored(rows: pa.Table | pa.RecordBatch, model: str, shares: Mapping[str, float]) -> NDArray[np.float64]:
    """For each row that is mirrored to a model, the probability that it had of that; 0 for the others."""
    position = pc.index_in(rows["release"], pa.array(list(shares), pa.string())).fill_null(len(shares))
    share = np.array([*shares.values(), 0.0])[position.to_numpy()]
    is_own = pc.equal(rows["model"], model).to_numpy(zero_copy_only=False)
    return np.where((_draws(rows["sequence"].to_numpy(), model) < share) & ~is_own, share, 0.0)


def sources(store: Store) -> set[str]:
    """The journals whose rows are in the store: this machine's, the replicas', and any that has since been removed."""
    return {store.source, *(one.source for one in replicas(store.bucket)), *store.predictions.sources()}


def scored_marks(store: Store, model: str) -> dict[str, int]:
    """For each source, the sequence number below which the scorer has finished with a model's rows."""
    return {source: store.scores.mark(scored_mark(source, model)) or 0 for source in sources(store)}


def pending_by_source(store: Store, endpoints: Collection[str]) -> dict[str, Counter[tuple[str, str]]]:
    """For each machine, how many sealed rows are yet to be scored, by endpoint and model."""
    releases = {key: release for key, release in store.catalog.releases().items() if release.endpoint in endpoints}
    shares = shares_by_model(releases)
    found = dict[str, Counter[tuple[str, str]]]()
    if shares:
        for source in sources(store):
            counts = found.setdefault(source, Counter())
            sealed = store.sealed(source)
            if sealed:
                for model, own in shares.items():
                    if (start := store.scores.mark(scored_mark(source, model)) or 0) < sealed:
                        predicate = f"source = {quoted(source)} AND sequence >= {start} AND {among('release', own)}"
                        for batch in store.predictions.scan(COLUMNS, predicate):
                            for one in (
                                batch["release"].filter(mirrored(batch, model, own) > 0).value_counts().to_pylist()
                            ):
                                counts[releases[one["values"]].endpoint, model] += one["counts"]
    return found


def pending_in_all(store: Store, endpoints: Collection[str]) -> Counter[tuple[str, str]]:
    return sum(pending_by_source(store, endpoints).values(), Counter())


def pending(store: Store, endpoint: str) -> dict[str, int]:
    return {model: count for (_, model), count in pending_in_all(store, [endpoint]).items()}
