"""Delivers alerts to a webhook: in order, and at least once."""

import html
import time
from collections.abc import Callable, Sequence

import httpx
import msgspec

from shadowserve.errors import ProjectError
from shadowserve.store.alerts import Event

_WAITS = (0.0, 1.0, 3.0)  # before each attempt
_SECONDS = 10.0


def check_address(url: str) -> None:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise ProjectError("The webhook must be a URL that begins with http:// or https://.")


def _body(event: Event) -> bytes:
    alert = event.alert
    # Chat services read `text`, and would take <...> in it for a mention or a link.
    text = html.escape(f"[{event.status}] {alert.endpoint}: {alert.message}", quote=False)
    head = {"id": event.id, "status": event.status, "time": event.time, "text": text}
    return msgspec.json.encode(head | msgspec.to_builtins(alert))


def _post(client: httpx.Client, url: str, event: Event) -> str | None:
    """The reason for a failure never has the URL in it, which is often a secret."""
    for wait in _WAITS:
        time.sleep(wait)
        try:
            reply = client.post(url, content=_body(event), headers={"Content-Type": "application/json"})
        except httpx.HTTPError as error:
            problem = f"it could not be reached ({type(error).__name__})"
            continue
        if reply.is_success:
            return None
        problem = f"it answered {reply.status_code}"
    return problem


def deliver(url: str, events: Sequence[Event], on_delivery: Callable[[Event], None]) -> str | None:
    """Stops at the first event that cannot be delivered, and says why."""
    with httpx.Client(timeout=_SECONDS) as client:
        for event in events:
            if (problem := _post(client, url, event)) is not None:
                return problem
            on_delivery(event)
    return None
