"""What a model format gives to the rest of Shadowserve. `formats.py` lists the formats."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shadowserve.models.core.graph import Graph, Value
from shadowserve.models.inputs import Input
from shadowserve.models.media import NetworkSteps
from shadowserve.placement import ANYWHERE, Placement


@dataclass(frozen=True)
class Setup:
    """What a network needs besides its file."""

    steps: NetworkSteps = field(default_factory=NetworkSteps)
    tokenizer: bytes = b""
    placement: Placement = ANYWHERE


@dataclass(frozen=True)
class Site:
    """Where a model runs, and why there."""

    device: str = "cpu"
    reason: str = "as all but ONNX networks do"
    nodes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # of a graph: by CPU or GPU, and operator

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")


@dataclass(frozen=True)
class Head:
    """What a model computes. With classes, `value` is the position of the predicted one."""

    value: Value
    classes: tuple[str, ...] = ()
    probabilities: Sequence[Value] = ()  # per class, if the model has them
    margins: Sequence[Value] = ()  # per class, if it has decision scores instead
    reasons: Sequence[Value] = ()  # texts, the weightiest first
    fault: Value | None = None
    clusters: bool = False  # the classes are clusters, so none is positive
    may_stall: bool = False  # a row's values, and not just the number of rows, decide how long scoring takes
    is_heavy: bool = False  # it uses all cores or a GPU by itself, and takes its rows in batches
    embedding: Sequence[Value] = ()
    site: Site = Site()


@dataclass(frozen=True)
class Verification:
    """Rows that a file carries, and the results that its maker computed for them."""

    rows: list[dict[str, str | None]]
    expected: dict[str, list[str | None]]  # under the names of the columns that `predict` writes
    tolerance: float


class ModelFile(ABC):
    """A parsed model file."""

    engine: str  # what it is and what runs it, for people
    features: Sequence[Input]  # what the model itself reads, after any preprocessing
    named: bool = True  # whether the file names its features; if not, they are f0, f1 and so on
    tensors: Mapping[str, tuple[int, ...]] = {}  # if it takes its features as tensors: each one's shape for one row

    @abstractmethod
    def build(self, graph: Graph, features: Sequence[Value]) -> Head: ...

    def importance(self) -> Mapping[str, float]:
        """A weight per feature, on any scale; empty if the file gives no ground for one."""
        return {}

    def verification(self) -> Verification | None:
        return None
