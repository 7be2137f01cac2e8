"""`shadowserve serve`: checks what can be checked at once, then becomes `bentoml serve`."""

import os
import socket
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from shadowserve import disk
from shadowserve.errors import ProjectError, ShadowserveError
from shadowserve.project import Project
from shadowserve.services.gateway.access import configured_keys, is_loopback
from shadowserve.services.releases import Planner, on_device
from shadowserve.store.bucket import shared_bucket
from shadowserve.store.catalog import Catalog


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path | None
    client_authority: Path | None

    def options(self) -> list[str]:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate, self.key, password="")
            if self.client_authority is not None:
                context.load_verify_locations(self.client_authority)
        except OSError as error:
            raise ProjectError(
                f"The TLS files cannot be used ({error}). They must be PEM, and the key must have no password."
            ) from None
        files = {"certfile": self.certificate, "keyfile": self.key, "ca-certs": self.client_authority}
        options = [f"--ssl-{name}={path.resolve()}" for name, path in files.items() if path is not None]
        return options + ([f"--ssl-cert-reqs={int(ssl.CERT_REQUIRED)}"] if self.client_authority is not None else [])


def _check_endpoints(project: Project) -> None:
    """One endpoint that can serve is enough: the gateway reports the others."""
    if not project.endpoints():
        raise ProjectError(
            f"There is no endpoint in {project.root / 'services'}. Write services/<name>.yaml with the line "
            'champion: {model: "name:1"}, or make a project with: shadowserve init'
        )
    planner = Planner(project, Catalog(project.data), on_device(project, None))
    problems = []
    for name in project.endpoints():
        try:
            planner.plan(name)
            return
        except ShadowserveError as error:
            if planner.catalog.last_good(name) is not None:
                print(f'"{name}" keeps its last good release: {error}', file=sys.stderr)
                return
            problems.append(f'"{name}": {error}')
    raise ProjectError("No endpoint can be served.\n" + "\n".join(problems))


def _address(host: str, port: int) -> str:
    try:
        family, *_, address = socket.getaddrinfo(
            "127.0.0.1" if host == "localhost" else host, port, type=socket.SOCK_STREAM
        )[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise ProjectError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    return str(address[0])


def serve(project: Project, host: str, port: int, workers: int, tls: Tls | None) -> NoReturn:
    address = _address(host, port)
    options = [] if tls is None else tls.options()
    shared_bucket()  # refuses settings that could never work
    _check_endpoints(project)
    print(
        f"Starting on {'http' if tls is None else 'https'}://{host}:{port}; Ctrl+C stops it.",
        file=sys.stderr,
        flush=True,
    )
    if not is_loopback(address) and not configured_keys():
        print(
            "No keys are set, so only programs on this machine will be answered. That includes a proxy, "
            "and whoever can reach it. See SHADOWSERVE_PREDICT_KEYS.",
            file=sys.stderr,
            flush=True,
        )
    # Start-up wipes a folder under BentoML's home, so each gateway has its own, away from the user's files.
    home = project.data / "run" / f"bentoml-{port}"
    disk.make_folder(home)
    settings = {"SHADOWSERVE_PROJECT": project.root.resolve(), "SHADOWSERVE_WORKERS": workers, "BENTOML_HOME": home}
    command = [
        "-m",
        "bentoml",
        "serve",
        "shadowserve.services.bento:Gateway",
        f"--host={address}",
        f"--port={port}",
        *options,
    ]
    os.chdir(home)
    os.execve(
        sys.executable, [sys.executable, *command], os.environ | {name: str(value) for name, value in settings.items()}
    )
