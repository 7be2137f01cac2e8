"""How to read a table of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shadowserve.errors import DataError
from shadowserve.files.dates import DateOrder


@dataclass(frozen=True)
class TableOptions:
    label: str | Sequence[str] = ()  # several only for references, or for people's labels of each model
    scores: Sequence[str] = ()
    positive: str | None = None
    task: str = "binary"
    thresholds: Sequence[float] = ()
    labels: Path | None = None
    id: str | None = None
    entity: str | None = None
    weight: str | None = None
    time: str | None = None
    dates: DateOrder | None = None
    encoding: str | None = None
    group: str | None = None
    top: int = 10
    iou: float = 0.5
    metrics: Sequence[str] = ()
    bertscore: str | None = None
    judge: Path | None = None
    good: str | None = None

    def __post_init__(self) -> None:
        if len(set(self.scores)) < len(self.scores):
            raise DataError("A column is given twice with --score.")
        if len(self.thresholds) not in (0, 1, len(self.scores)):
            raise DataError(f"Give --threshold once, or once for each of the {len(self.scores)} scores.")

    @property
    def label_columns(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else list(self.label)

    @property
    def label_column(self) -> str:
        if len(self.label_columns) > 1:
            raise DataError(f"--task {self.task} takes one --label.")
        return next(iter(self.label_columns), "label")

    def threshold_by_score(self) -> dict[str, float]:
        return dict(zip(self.scores, list(self.thresholds or [0.5]) * len(self.scores), strict=False))
