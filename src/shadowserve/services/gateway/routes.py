"""Which request goes to which handler, and who may send it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from shadowserve.services.gateway import inference, metrics, native, openapi
from shadowserve.services.gateway.access import Access, Right
from shadowserve.services.gateway.endpoint import Endpoint
from shadowserve.services.gateway.lanes import Lane
from shadowserve.services.gateway.replies import Handler, Headers, Reply, RequestError, Respond, json_reply
from shadowserve.services.gateway.scoring import Protocol, Scoring

if TYPE_CHECKING:
    from shadowserve.services.gateway.worker import Worker

_ENDPOINT = r"/v1/endpoints/(?P<name>[^/]+)"
_MODEL = r"/v2/models/(?P<name>[^/]+)(?:/versions/(?P<release>[^/]+))?"

_OPEN: tuple[Right, ...] = ()
_READ: tuple[Right, ...] = ("read",)
_DISCOVER: tuple[Right, ...] = ("read", "predict")  # clients ask for a model's metadata before they call it


@dataclass(frozen=True)
class _Route:
    method: bytes
    path: str
    rights: tuple[Right, ...]
    handle: Callable[..., Reply | None]  # a Handler that first takes the named parts of the path


class Routes:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._access = worker, Access()
        self._requests = worker.metrics.counters["requests"]
        self._scoring = Scoring(self._requests)
        self._labels, self._scrapes = Lane(patience=150), Lane()
        self._find = lru_cache(4096)(self._match)
        server = {"name": "shadowserve", "version": version("shadowserve"), "extensions": ["binary_tensor_data"]}
        self._routes = [
            _Route(b"POST", f"{_ENDPOINT}/predict", ("predict",), partial(self._score, native.predict)),
            _Route(b"POST", f"{_MODEL}/infer", ("predict",), partial(self._score, inference.infer)),
            _Route(b"POST", f"{_ENDPOINT}/labels", ("label",), self._label),
            _Route(
                b"GET",
                "/v1/endpoints",
                _READ,
                self._document(lambda: {"endpoints": list(map(native.describe, self._serving()))}),
            ),
            _Route(b"GET", _ENDPOINT, _READ, self._document(lambda *path: native.describe(self._endpoint(*path)))),
            _Route(
                b"GET",
                "/livez|/v2/health/live",
                _OPEN,
                self._document(lambda: {"live": True, "ready": self._unready() is None}),
            ),
            _Route(b"GET", "/readyz|/v2/health/ready", _OPEN, self._ready),
            _Route(b"GET", "/metrics", _READ, self._metrics),
            _Route(
                b"GET",
                r"/openapi\.json",
                _READ,
                self._document(lambda: openapi.document(self._serving(), server["version"], self._access.has_keys)),
            ),
            _Route(b"GET", "/v2", _DISCOVER, self._document(lambda: server)),
            _Route(b"GET", _MODEL, _DISCOVER, self._document(lambda *path: inference.describe(self._endpoint(*path)))),
            _Route(
                b"GET",
                f"{_MODEL}/ready",
                _DISCOVER,
                self._document(lambda *path: {"name": self._endpoint(*path).name, "ready": True}),
            ),
            _Route(b"POST", "/v2/repository/index", _DISCOVER, self._document(self._index)),
        ]

    def __call__(self, method: bytes, target: bytes, headers: Headers, peer: str) -> Handler:
        rights, handler = self._find(method, target) if len(target) < 1000 else self._match(method, target)
        if rights:
            self._access.check(rights, headers, peer)
        return handler

    def _match(self, method: bytes, target: bytes) -> tuple[tuple[Right, ...], Handler]:
        try:
            path = urlsplit(target.decode("latin-1")).path.removesuffix("/")
        except ValueError:
            path = ""
        for route in self._routes:
            if match := re.fullmatch(route.path, path):
                if route.method != (b"GET" if method == b"HEAD" else method):
                    raise RequestError(405, f"Use {route.method.decode()} here.", b"allow: %s\r\n" % route.method)
                return route.rights, partial(route.handle, tuple(part and unquote(part) for part in match.groups()))
        raise RequestError(404, "There is no such route. Predictions go to POST /v1/endpoints/<name>/predict.")

    def _document(self, make: Callable[..., Any]) -> Callable[..., Reply]:
        return lambda path, *_: json_reply(make(*path))

    def _serving(self) -> list[Endpoint]:
        return [entry.endpoint for entry in self._worker.roster.entries.values() if entry.endpoint is not None]

    def _endpoint(self, name: str, release: str | None = None) -> Endpoint:
        entry = self._worker.roster.entries.get(name)
        if entry is None and self._worker.roster.problem is not None:
            raise RequestError(503, "The endpoints cannot be listed; `shadowserve status` says why.")
        if entry is None:
            raise RequestError(404, f'There is no endpoint "{name[:100]}".')
        if entry.endpoint is None:
            raise RequestError(503, f'The endpoint "{name}" cannot be served; `shadowserve status` says why.')
        if release is not None and release != entry.endpoint.release_id:
            raise RequestError(404, f'Only the version "{entry.endpoint.release_id}" of "{name}" is being served.')
        return entry.endpoint

    def _score(
        self, protocol: Protocol, path: tuple[str, ...], headers: Headers, body: bytes, respond: Respond
    ) -> Reply | None:
        name = ""
        try:
            name = (endpoint := self._endpoint(*path)).name
            self._scoring.take(protocol, endpoint, headers, body, respond)
        except RequestError as error:
            self._requests[f"{name}\t{error.reply[0]}"] += 1
            return error.reply
        return None

    def refused(self, status: int) -> None:
        self._requests[f"\t{status}"] += 1

    def _label(self, path: tuple[str], _: Headers, body: bytes, respond: Respond) -> None:
        work = partial(self._worker.labeller.take, self._endpoint(*path).name, body)
        self._labels.add(work, respond)

    def _metrics(self, _path: object, _headers: Headers, _body: bytes, respond: Respond) -> None:
        self._scrapes.add(lambda: (200, metrics.CONTENT_TYPE, self._worker.scrape()), respond)

    def _unready(self) -> str | None:
        serving, failure = self._serving(), self._worker.journal.failure
        if not serving:
            return "No endpoint is being served."
        if failure is not None and not all(endpoint.release.best_effort for endpoint in serving):
            return f"The journal cannot be written: {failure}."
        return None

    def _ready(self, *_: object) -> Reply:
        if (problem := self._unready()) is not None:
            raise RequestError(503, problem, live=True, ready=False)
        return json_reply({"live": True, "ready": True})

    def _index(self) -> list[dict[str, str]]:
        return [
            {
                "name": name,
                "version": notice.release or "",
                "state": "READY" if notice.release else "UNAVAILABLE",
                "reason": "",
            }
            for name, notice in self._worker.roster.notices().items()
        ]
