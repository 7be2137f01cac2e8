"""What an evaluation finds. As JSON, these are the documents that `evaluate` and `threshold` print."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

Verdict = Literal["promote", "reject", "wait"]


class Figure(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value with its two-sided 95% interval, or the reason why there is none."""

    value: float | None
    low: float | None
    high: float | None
    standard_error: float | None = None
    p: float | UnsetType | None = UNSET  # of a difference
    reason: str | None = None


def undefined(reason: str, is_difference: bool = False) -> Figure:
    return Figure(None, None, None, p=None if is_difference else UNSET, reason=reason)


class ModelResult(msgspec.Struct):
    rows: int
    metrics: dict[str, Figure]
    details: dict[str, Any]  # the task's own: confusion, classes, sweep, calibration
    threshold: float | None = None
    threshold_source: str | None = None
    failed: int = 0

    def document(self) -> dict[str, Any]:
        head = {
            "rows": self.rows,
            "failed": self.failed,
            "threshold": self.threshold,
            "threshold_source": self.threshold_source,
        }
        return head | {"metrics": self.metrics} | self.details


class Agreement(msgspec.Struct, frozen=True):
    """Of all rows that both models scored, labelled or not."""

    rows: int
    agreement: float | None  # the share of equal decisions
    flips: dict[str, int]  # "<champion's class> -> <challenger's>"
    mean_absolute_difference: float | None


class Bounds(msgspec.Struct, frozen=True):
    """The gain in accuracy when only one of the champion's decisions ever gets an outcome."""

    known_gain: float
    unknown_share: float  # rows without an outcome on which the challenger decides otherwise
    low: float
    high: float
    standard_error: float  # of the known gain
    break_even: float | None  # the share of positives among those rows at which the models are level


class Check(msgspec.Struct, frozen=True):
    """One inequality that the gate tested."""

    text: str
    outcome: Literal["passes", "open", "fails"]


class Comparison(msgspec.Struct):
    """Challenger minus champion, on the labelled rows that both scored."""

    rows: int
    metrics: dict[str, Figure]
    class_counts: list[int] = []
    only_champion_right: int | None = None
    only_challenger_right: int | None = None
    agreement: Agreement | None = None
    bounds: Bounds | None = None
    status: Literal["too few", "worse", "not worse"] | None = None  # in a segment
    verdict: Verdict | None = None
    checks: list[Check] = []
    reasons: list[str] = []
    rows_before_training: int | None = None
    labels_needed: int | None = None

    @property
    def rarer_class_rows(self) -> int:
        """Of a binary task."""
        return min([*self.class_counts, 0, 0][:2])

    def document(self) -> dict[str, Any]:
        fields = {
            name: value for name, value in msgspec.structs.asdict(self).items() if value is not None and value != []
        }
        del fields["metrics"]
        return {"rows": self.rows, **self.metrics, **fields}


class Findings(msgspec.Struct):
    """For all rows, or for one segment."""

    rows: int
    models: dict[str, ModelResult]
    comparisons: dict[str, Comparison]
    field: str | None = None
    value: str | None = None

    def document(self) -> dict[str, Any]:
        return {
            "models": {name: model.document() for name, model in self.models.items()},
            "comparisons": {name: comparison.document() for name, comparison in self.comparisons.items()},
        }


class Counts(msgspec.Struct):
    """logged = repeated + immature + unlabelled + unscored + evaluated."""

    logged: int = 0
    repeated: int = 0
    immature: int = 0
    unlabelled: int = 0
    unscored: int = 0
    evaluated: int = 0
    labelled: int = 0
    assumed_negative: int = 0
    conflicting: int = 0
    pending: int = 0
    picked: int = 0


class Arm(msgspec.Struct, frozen=True):
    model: str
    share: float
    entities: int
    rows: int
    answered_by_champion: int
    labelled: int
    metrics: dict[str, Figure]
    difference: dict[str, Figure]  # from the champion's arm


class SplitResult(msgspec.Struct, frozen=True):
    arms: list[Arm]
    division_p: float | None  # of the entities dividing as configured
    divided_as_configured: bool


class Report(msgspec.Struct):
    name: str
    task: str
    classes: tuple[str, ...]
    champion: str
    metric: str
    rows: Counts
    overall: Findings
    segments: list[Findings]
    warnings: list[str]
    label_sources: dict[str, int] = {}
    better: dict[str, int] = {}  # by metric: 1 if higher is, -1 if lower is, 0 if neither
    split: SplitResult | None = None
    replicas: list[dict[str, Any]] = []  # of a shared store, with how far each is sealed

    def worse_segments(self, model: str) -> list[Findings]:
        return [segment for segment in self.segments if segment.comparisons[model].status == "worse"]

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {
            "name": self.name,
            "task": self.task,
            "classes": self.classes,
            "champion": self.champion,
        }
        document |= {"metric": self.metric, "rows": self.rows, **self.overall.document()}
        for name, comparison in document["comparisons"].items():
            comparison["worse_segments"] = [
                {"field": one.field, "value": one.value} for one in self.worse_segments(name)
            ]
        document["segments"] = [
            {"field": one.field, "value": one.value, "rows": one.rows} | one.document() for one in self.segments
        ]
        document |= {"replicas": self.replicas} if self.replicas else {}
        return document | {"split": self.split, "label_sources": self.label_sources, "warnings": self.warnings}


class ThresholdResult(msgspec.Struct):
    model: str
    objective: str
    rows: int
    threshold: float | None
    naive: float | None
    reason: str | None
    at_threshold: dict[str, float | None]
    at_naive: dict[str, float | None]
    certified: bool = False
    rows_before_training: int = 0
    labels_needed: int | None = None
    flat_region: tuple[float, float] | None = None  # thresholds that come within 1% of the best
    notes: list[str] = []
