"""eval/<endpoint>.yaml: labels, segments, the gate, the report and monitoring."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

from shadowserve.config.checks import Behaviour
from shadowserve.config.values import (
    Age,
    Duration,
    Listed,
    ModelName,
    Number,
    Share,
    Strict,
    Text,
    checked_by,
)
from shadowserve.shares import parse_share
from shadowserve.times import DAY, MINUTE


class LabelRules(Strict):
    maturity: Duration = 0
    silence: Literal["unknown", "negative"] = "unknown"


class MetricRule(Strict):
    """A floor or ceiling on a metric, or a limit on its loss; with `by`, in every segment."""

    metric: str | None = None  # the gate's, if not given
    by: Text | None = None
    min: Number | None = None
    max: Number | None = None
    max_loss: Annotated[Number, Field(ge=0)] | None = None

    def limits(self) -> int:
        return sum(limit is not None for limit in (self.min, self.max, self.max_loss))

    @pydantic.model_validator(mode="after")
    def _at_most_one_limit(self) -> Self:
        if self.limits() > 1:
            raise ValueError("give only one of min, max and max_loss")
        return self


class Guardrail(MetricRule):
    """The metric is the challenger's, and the loss is against the champion. Or else it names a behavioural check."""

    check: Text | None = None

    @pydantic.model_validator(mode="after")
    def _a_limit(self) -> Self:
        if bool(self.limits()) == (self.check is not None) or (self.check and (self.metric or self.by)):
            raise ValueError("a guardrail needs one of min, max and max_loss, or else only a check")
        return self


class Gate(Strict):
    metric: str | None = None  # the task's usual one, if not given
    margin: Number = 0.0
    min_rows: Annotated[int, Field(ge=2)] = 1000
    min_per_class: Annotated[int, Field(ge=0)] = 30
    planned_rows: Annotated[int, Field(ge=1)] = 20_000
    max_failure_rate: Annotated[Number, Field(ge=0, le=0.001)] = 0.001
    max_latency_ms: Annotated[Number, Field(gt=0)] | None = None
    guardrails: tuple[Guardrail, ...] = ()


class Costs(Strict):
    fp: Number = 1.0
    fn: Number = 1.0


class ReportSettings(Strict):
    """Where the page's controls start."""

    certify: dict[Literal["precision", "recall", "fpr", "rate"], Annotated[Number, Field(gt=0, lt=1)]] = {}
    costs: Costs = Costs()


Rule = Literal["metric", "drift", "missing", "unseen", "range", "refused", "volume", "challenger", "labels"]


class Monitoring(Strict):
    window: Annotated[int, Field(ge=100, le=100_000)] = 2000  # rows
    history: Age = 90 * DAY
    metrics: tuple[MetricRule, ...] | None = None  # the gate's metric, overall and in each segment, if not given
    psi: Annotated[Number, Field(gt=0)] = 0.1
    ks: Share = 0.1
    missing: Share = 0.05
    unseen: Share = 0.01
    range: Share = 0.01
    refused: Share = 0.05
    volume_span: Age = 15 * MINUTE
    min_volume: Annotated[int, Field(ge=1)] | None = None
    labels_within: Age | None = None
    ignore: tuple[Text, ...] = ()  # inputs that are expected to move
    skip: tuple[Rule, ...] = ()


Error = Annotated[float, BeforeValidator(checked_by(parse_share))]


class KnownErrors(Strict):
    human: Annotated[
        tuple[Error, ...], BeforeValidator(lambda given: given if isinstance(given, list) else [given])
    ] = ()
    training: dict[ModelName, Error] = {}


class Evaluation(Strict):
    labels: LabelRules = LabelRules()
    segments: Listed[Text] = ()
    gate: Gate = Gate()
    report: ReportSettings = ReportSettings()
    monitor: Monitoring = Monitoring()
    checks: tuple[Behaviour, ...] = ()
    errors: KnownErrors = KnownErrors()

    @pydantic.model_validator(mode="after")
    def _checks_are_known(self) -> Self:
        names = [check.name for check in self.checks]
        if len(set(names)) < len(names):
            raise ValueError("two checks have one name")
        if unknown := [rail.check for rail in self.gate.guardrails if rail.check and rail.check not in names]:
            raise ValueError(f'a guardrail names the check "{unknown[0]}", which is not declared under checks')
        return self

    def guarding_checks(self) -> list[Behaviour]:
        return [check for check in self.checks if any(rail.check == check.name for rail in self.gate.guardrails)]

    def all_segments(self, further: Sequence[str] = ()) -> list[str]:
        return list(dict.fromkeys([*self.segments, *(rail.by for rail in self.gate.guardrails if rail.by), *further]))

    def metric_rules(self) -> tuple[MetricRule, ...]:
        """Those that monitoring checks."""
        usual = tuple(MetricRule(by=segment) for segment in (None, *self.segments))
        return usual if self.monitor.metrics is None else self.monitor.metrics

    def segment_fields(self) -> list[str]:
        segments = self.all_segments([rule.by for rule in self.metric_rules() if rule.by])
        return list(dict.fromkeys(field for segment in segments for field, _ in segment_parts(segment)))


def segment_parts(segment: str) -> list[tuple[str, str | None]]:
    """The fields that a segment crosses, each with how it is cut: "region+age:30,50" has two."""
    parts: list[tuple[str, str | None]] = []
    for part in segment.split("+"):
        field, colon, cut = part.strip().rpartition(":")
        is_cut = colon and re.fullmatch(r"hour|day|week|month|year|q\d{1,2}|[-\d., ]+", cut)
        parts.append((field, cut) if is_cut else (part.strip(), None))
    return parts
