"""The alerts that are open, and the changes to them that a webhook has yet to take."""

from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from shadowserve import disk
from shadowserve.store.bucket import shared_bucket


class Alert(msgspec.Struct, frozen=True, omit_defaults=True):
    endpoint: str
    rule: str
    subject: str  # with the endpoint and the rule, what makes it the same alert from one pass to the next
    message: str
    since: datetime
    baseline: float | None = None  # the past that it fell from, kept so that a lasting fall never becomes the norm


class Event(msgspec.Struct, frozen=True):
    id: str  # the same in each attempt to deliver it
    status: Literal["firing", "resolved"]
    time: datetime
    alert: Alert


class RowCounts(msgspec.Struct, frozen=True):
    """An endpoint's rows since a gateway started."""

    gateway: int
    answered: int
    refused: int


class Alerts(msgspec.Struct):
    checked: datetime | None = None
    open: list[Alert] = []
    unsent: list[Event] = []
    counted: dict[str, RowCounts] = {}  # by endpoint, when its refused rows were last judged


def read_alerts(data: Path) -> Alerts:
    return msgspec.json.decode(disk.read_if_present(data / "alerts.json") or b"{}", type=Alerts)


def _keep(data: Path, content: bytes) -> None:
    disk.write(data / "alerts.json", content)


def fetch_alerts(data: Path) -> Alerts:
    """With a shared store, what `read_alerts` reads is a copy, which this renews."""
    if (bucket := shared_bucket()) is not None and (content := bucket.read("alerts.json")) is not None:
        _keep(data, content)
    return read_alerts(data)


def write_alerts(data: Path, alerts: Alerts) -> None:
    content = msgspec.json.encode(alerts)
    if (bucket := shared_bucket()) is not None:
        bucket.write("alerts.json", content)
    _keep(data, content)
