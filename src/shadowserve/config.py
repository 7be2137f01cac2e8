"""The files that users write: services/<endpoint>.yaml and eval/<endpoint>.yaml."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from shadowserve.checklist import Behaviour
from shadowserve.errors import DataError
from shadowserve.names import NAME, class_key, plain
from shadowserve.placement import BATCH_ROWS, DEVICE, Placement
from shadowserve.settings import Number, Share, Strict, Text
from shadowserve.times import parse_age, parse_time


def _model_name(text: str) -> str:
    if not re.fullmatch(rf"{NAME}:[1-9]\d{{0,8}}", text):
        raise ValueError(f'a model is written name:version, such as "boosted:1", not "{text}"')
    return text


def _device(text: str) -> str:
    if not re.fullmatch(DEVICE, text):
        raise ValueError(f'a device is auto, cpu, cuda or cuda:N, not "{text}"')
    return text


def _age(value: object) -> int:
    age = 0 if value == 0 else parse_age(str(value))
    if age is None:
        raise ValueError("an age is written like 12h or 30d")
    return age


def _time(value: object) -> int:
    try:
        return parse_time(str(value))
    except DataError as error:
        raise ValueError(str(error).rstrip(".")) from None


ModelName = Annotated[str, AfterValidator(_model_name)]


class Champion(Strict):
    model: ModelName
    threshold: Number | None = None
    device: Annotated[str, AfterValidator(_device)] = "auto"
    batch_rows: Annotated[int, Field(ge=1, le=10_000)] = BATCH_ROWS
    gpu_megabytes: Annotated[int, Field(ge=1)] | None = None

    @property
    def placement(self) -> Placement:
        return Placement(self.device, self.batch_rows, self.gpu_megabytes)


def _address(text: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?/v2/(repository/)?models/[^?#\s]+", text):
        raise ValueError("a model's URL is written like http://host:8000/v2/models/name, with no password in it")
    return text.rstrip("/").removesuffix("/infer")


class Remote(Strict):
    """A model on a server of the Open Inference Protocol."""

    url: Annotated[str, AfterValidator(_address)]
    fields: Annotated[
        dict[Text, Literal["number", "boolean", "text"]],
        BeforeValidator(lambda given: dict.fromkeys(given, "number") if isinstance(given, list) else given),
        Field(min_length=1),
    ]
    output: Text
    positive: Literal[0, 1] = 1  # which of two columns of probabilities
    tensor: Text | None = None  # all the fields as one input of this name
    datatype: Literal["FP32", "FP64"] = "FP64"
    optional: tuple[Text, ...] = ()
    deadline: Annotated[int, BeforeValidator(_age), Field(gt=0, le=10_000_000)] = 2_000_000  # microseconds
    rate: Annotated[Number, Field(ge=0.2)] = 10.0  # requests a second
    key_variable: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None
    trained_until: Annotated[int, BeforeValidator(_time)] | None = None

    @pydantic.model_validator(mode="after")
    def _numbers_in_a_tensor(self) -> Self:
        if self.tensor is not None and "text" in self.fields.values():
            raise ValueError("one tensor cannot hold text; leave tensor out to send one for each field")
        return self


class Challenger(Champion):
    sample: Annotated[Number, Field(gt=0, le=1)] = 1.0
    remote: Remote | None = None


class Split(Champion):
    share: Annotated[Number, Field(gt=0, lt=1)]


class Classes(Strict):
    positive: Text
    negative: Text

    @pydantic.model_validator(mode="after")
    def _differ(self) -> Self:
        if class_key(self.positive) == class_key(self.negative):
            raise ValueError("the two classes need different names")
        return self


class Service(Strict):
    champion: Champion
    challengers: Annotated[tuple[Challenger, ...], BeforeValidator(lambda given: given or ())] = ()
    split: Annotated[tuple[Split, ...], BeforeValidator(lambda given: given or ())] = ()
    classes: Classes | None = None
    task: Literal["ranking", "matching"] | None = None  # a request then has candidates
    top: Annotated[int, Field(ge=1, le=10_000)] = 10
    entity: Text | None = None
    redact: tuple[Text, ...] = ()
    keep_days: Annotated[Number, Field(gt=0, le=36_500)] | None = None
    logging: Literal["required", "best-effort"] = "required"

    def remotes(self) -> dict[str, Remote]:
        return {one.model: one.remote for one in self.challengers if one.remote is not None}

    def placements(self) -> dict[str, Placement]:
        """Those that are not the default. For a model that is listed twice, the split's holds."""
        placements = {role.model: role.placement for role in (*self.challengers, *self.split, self.champion)}
        return {model: placement for model, placement in placements.items() if placement != Placement()}

    @pydantic.model_validator(mode="after")
    def _each_once(self) -> Self:
        for others in (self.challengers, self.split):
            models = [self.champion.model, *(other.model for other in others)]
            if repeated := [model for model in models if models.count(model) > 1]:
                raise ValueError(f"{repeated[0]} is listed twice")
        if self.task is not None and (self.split or self.classes or self.remotes()):
            raise ValueError(f"{self.task} takes no split, classes or remote challenger")
        if self.task is not None and "candidates" in map(plain, self.redact):
            raise ValueError("the candidates cannot be redacted whole; name their fields")
        if not self.remotes().keys().isdisjoint(arm.model for arm in self.split):
            raise ValueError("a remote model can only be a challenger")
        if sum(arm.share for arm in self.split) >= 1:
            raise ValueError("the shares of a split must leave some for the champion")
        if self.split and self.entity is None:
            raise ValueError("a split needs an entity, the field that keeps each caller with one model")
        return self


class LabelRules(Strict):
    maturity: Annotated[int, BeforeValidator(_age)] = 0  # microseconds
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
Age = Annotated[int, BeforeValidator(_age), Field(gt=0)]  # microseconds


class Monitoring(Strict):
    window: Annotated[int, Field(ge=100, le=100_000)] = 2000  # rows
    history: Age = _age("90d")
    metrics: tuple[MetricRule, ...] | None = None  # the gate's metric, overall and in each segment, if not given
    psi: Annotated[Number, Field(gt=0)] = 0.1
    ks: Share = 0.1
    missing: Share = 0.05
    unseen: Share = 0.01
    range: Share = 0.01
    refused: Share = 0.05
    volume_span: Age = _age("15m")
    min_volume: Annotated[int, Field(ge=1)] | None = None
    labels_within: Age | None = None
    ignore: tuple[Text, ...] = ()  # inputs that are expected to move
    skip: tuple[Rule, ...] = ()


def parse_error(value: object) -> float:
    """Such as 0.08 or 8%."""
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) ?(%?)", str(value).strip())):
        raise ValueError(f'An error is written like 0.08 or 8%, not "{value}"')
    return float(match[1]) / (100 if match[2] else 1)


Error = Annotated[float, BeforeValidator(parse_error)]


class KnownErrors(Strict):
    human: Annotated[
        tuple[Error, ...], BeforeValidator(lambda given: given if isinstance(given, list) else [given])
    ] = ()
    training: dict[ModelName, Error] = {}


class Evaluation(Strict):
    labels: LabelRules = LabelRules()
    segments: Annotated[tuple[Text, ...], BeforeValidator(lambda given: given or ())] = ()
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
