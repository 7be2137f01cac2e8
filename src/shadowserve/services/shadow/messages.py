"""What passes between the scorer and the processes that hold the challengers."""

import msgspec

from shadowserve.store.catalog import ModelRecord


class Request(msgspec.Struct, frozen=True):
    model: str
    release: str  # says which endpoint the rows are from, and which other names it uses
    features: bytes  # a JSON array of the rows


class Reply(msgspec.Struct, frozen=True):
    """Results for as many of the first rows as there was time for, or why the model cannot score any."""

    refusal: str | None = None
    crash: str | None = None  # an exception that one of the rows may have caused
    record: ModelRecord | None = None
    seconds: float | None = None  # for one row
    device: str | None = None
    predictions: list[str | None] = []
    scores: list[float | None] = []
    probabilities: list[list[float] | None] = []
    embeddings: list[bytes | None] = []  # float32; empty if the model has none
    errors: list[str | None] = []
