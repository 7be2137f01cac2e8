"""The BentoML service: the one module that touches BentoML.

BentoML supervises the workers, runs their start-up and shutdown, and builds images. Requests never enter
its middleware: each worker hands uvicorn the gateway's own connection class.
"""

import os
from pathlib import Path
from typing import Any

import bentoml
import uvicorn.config
from bentoml._internal.utils.analytics.usage_stats import do_not_track

from shadowserve.errors import StoreError
from shadowserve.project import Project
from shadowserve.services import logs, notices
from shadowserve.store.exchange import exchange_for

# `bentoml serve` has already read the setting that importing Shadowserve changes.
do_not_track.cache_clear()

_worker: Any = None


def _project() -> Project:
    return Project(Path(os.environ.get("SHADOWSERVE_PROJECT") or Path.cwd()))


def connect(**uvicorn_arguments: Any) -> Any:
    from shadowserve.services.gateway.connection import Connection

    return Connection(_worker.traffic, **uvicorn_arguments)


class _FrontDoor(bentoml.Service[Any]):
    def to_asgi(self, is_main: bool = True) -> Any:
        """The app that is returned gets only the start-up and shutdown events."""
        logs.configure()
        uvicorn.config.HTTP_PROTOCOLS["auto"] = f"{__name__}:connect"
        return super().to_asgi(is_main)


class _Image(bentoml.images.Image):
    def freeze(self, bento_fs: Path, *arguments: Any, **options: Any) -> Any:
        """`bentoml build` calls this once it has copied the project."""
        from shadowserve.services.shipping import requirements

        self.python_packages(*requirements(bento_fs / "src")).build_include("wheels")
        return super().freeze(bento_fs, *arguments, **options)


@bentoml.service(
    name="shadowserve",
    image=_Image(lock_python_packages=False),
    service_class=_FrontDoor,
    workers=int(os.environ.get("SHADOWSERVE_WORKERS") or 1),
    http={"host": "127.0.0.1"},
    metrics={"enabled": False},
)
class Gateway:
    @bentoml.on_deployment
    def prepare() -> None:
        """Compile the kernel once, before the workers and scorers would each do so."""
        if not os.environ.get("SHADOWSERVE_PROJECT"):  # `shadowserve serve` has done so
            import shadowserve.models.core.kernel  # noqa: F401
        logs.configure()
        notices.forget_workers(_project().data)
        try:
            exchange_for(_project().data)()
        except StoreError as error:
            logs.log.warning("starting without the store", reason=str(error))

    @bentoml.on_startup
    def start(self) -> None:
        from shadowserve.services.gateway.worker import Worker

        global _worker
        _worker = Worker(_project())

    @bentoml.on_shutdown
    def stop(self) -> None:
        _worker.close()
