"""The dashboard: a web server of its own, so that its queries never run in a gateway worker."""

import socket
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from shadowserve.errors import ProjectError, ShadowserveError
from shadowserve.project import Project
from shadowserve.report import pages
from shadowserve.report.html import report_page
from shadowserve.services import notices, status
from shadowserve.services.gateway.access import looks_local
from shadowserve.store.alerts import fetch_alerts
from shadowserve.store.integrity import health
from shadowserve.store.tables import Store
from shadowserve.times import parse_since
from shadowserve.workflows import endpoint_insights, evaluate_endpoint

_WINDOWS = {"Last hour": "1h", "24 hours": "24h", "7 days": "7d", "30 days": "30d", "All": None}
_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}
_NOT_LOCAL = "This call appears to come from another machine, a proxy or another site's page. Use an SSH tunnel."
_AT_ONCE = 2  # evaluations


def _query(since: str | None) -> str:
    return "" if since is None else "?" + urlencode({"since": since})


class _Pages:
    def __init__(self, project: Project) -> None:
        self._project, self._turns = project, threading.Semaphore(_AT_ONCE)

    def _navigation(self, path: str, since: str | None) -> dict[str, Any]:
        windows = _WINDOWS if since in _WINDOWS.values() else {f"Since {since}": since} | _WINDOWS
        return {
            "home": "/" + _query(since),
            "windows": {title: path + _query(value) for title, value in windows.items()},
            "current": next(title for title, value in windows.items() if value == since),
        }

    def overview(self, _: Request, since: str | None) -> str:
        """It lists the endpoints at once, and its script then asks for each one's line."""
        alerts = fetch_alerts(self._project.data)
        alerted = {alert.endpoint for alert in alerts.open}
        return pages.page(
            "overview.html",
            ["overview.js"],
            may_fetch=True,
            project=self._project.root.resolve().name,
            endpoints=sorted(self._project.endpoints(), key=lambda name: name not in alerted),
            workers=len(notices.live_workers(self._project.data)),
            alerts=alerts,
            damage=health(Store(self._project.data)).problems(),
            query=_query(since),
            navigation=self._navigation("/", since),
        )

    def line(self, request: Request, since: str | None) -> str:
        name = request.path_params["name"]
        with self._turns:
            state = status.endpoint_status(self._project, name)
            report = None
            problem = None
            try:
                report = evaluate_endpoint(self._project, name, parse_since(since), wait=False).report
            except ShadowserveError as error:
                problem = str(error)
        alerts = [alert for alert in fetch_alerts(self._project.data).open if alert.endpoint == name]
        return pages.fragment("line.html", state=state, report=report, problem=state.problem or problem, alerts=alerts)

    def report(self, request: Request, since: str | None) -> str:
        name = request.path_params["name"]
        by = request.query_params.getlist("by")
        with self._turns:
            evaluated = evaluate_endpoint(self._project, name, parse_since(since), by, wait=False, with_exhibits=True)
            found = endpoint_insights(self._project, evaluated)
        return report_page(evaluated, found, self._navigation(f"/endpoints/{name}", since))

    def route(self, path: str, render: Callable[[Request, str | None], str]) -> Route:
        def answer(request: Request) -> Response:
            peer = request.client.host if request.client else ""
            if not looks_local(dict(request.headers.raw), peer):
                return PlainTextResponse(_NOT_LOCAL, 403, _HEADERS)
            try:
                if (name := request.path_params.get("name")) is not None and name not in self._project.endpoints():
                    self._project.check_root()
                    return PlainTextResponse("There is no such endpoint.", 404, _HEADERS)
                parse_since(since := request.query_params.get("since") or None)
                return HTMLResponse(render(request, since), headers=_HEADERS)
            except ShadowserveError as error:
                return PlainTextResponse(str(error), 400, _HEADERS)

        return Route(path, answer)


def serve(project: Project, port: int) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ProjectError(f"Cannot listen on 127.0.0.1:{port}: {error.strerror}. Choose another --port.") from None
    views = _Pages(project)
    paths = {"/": views.overview, "/endpoints/{name}": views.report, "/endpoints/{name}/line": views.line}
    app = Starlette(routes=[views.route(path, render) for path, render in paths.items()])
    print(f"The dashboard is at http://127.0.0.1:{port}; Ctrl+C stops it.", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False)).run([listener])
