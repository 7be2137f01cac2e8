"""The S3 bucket that SHADOWSERVE_STORE names, for the small files that lie beside the tables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache

from shadowserve.errors import StoreError
from shadowserve.project import store_address
from shadowserve.store.damage import naming_damage

_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
)
_RETRIES, _RETRY_SECONDS, _CONNECT_SECONDS, _REQUEST_SECONDS = 3, 10, 3, 30


def _settings() -> dict[str, str]:
    """Both S3 clients read the rest from the usual AWS_ variables."""
    # Without credentials they would ask the cloud's metadata service, which must be the user's own choice.
    if os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true") != "false" and not any(map(os.getenv, _CREDENTIALS)):
        raise StoreError(
            "SHADOWSERVE_STORE needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, "
            "to use an instance's role, AWS_EC2_METADATA_DISABLED=false."
        )
    settings = {"region": os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or "us-east-1"}
    endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    return settings | ({"endpoint": endpoint} if endpoint else {})


class Bucket:
    """Names are relative to the store's address."""

    def __init__(self, address: str) -> None:
        from obstore.store import S3Store

        settings = _settings()
        is_plain = settings.get("endpoint", "").startswith("http://")
        self.address, self.settings = address, settings
        self.delta_options = {f"aws_{name}": value for name, value in settings.items()} | {
            "allow_http": str(is_plain).lower(),
            "connect_timeout": f"{_CONNECT_SECONDS}s",
            "max_retries": str(_RETRIES),
            "retry_timeout": f"{_RETRY_SECONDS}s",
        }
        with self.reaching():
            self.objects = S3Store.from_url(
                address,
                config=settings,  # type: ignore[arg-type]
                client_options={
                    "allow_http": is_plain,
                    "connect_timeout": timedelta(seconds=_CONNECT_SECONDS),
                    "timeout": timedelta(seconds=_REQUEST_SECONDS),
                },
                retry_config={"max_retries": _RETRIES, "retry_timeout": timedelta(seconds=_RETRY_SECONDS)},
            )

    @contextmanager
    def reaching(self) -> Iterator[None]:
        from deltalake.exceptions import DeltaError
        from obstore.exceptions import BaseError

        try:
            with naming_damage():
                yield
        except (BaseError, DeltaError, OSError) as error:
            cause = " ".join(str(error).partition("Debug source")[0].split())[:400]
            raise StoreError(f"The store {self.address} cannot be used: {cause}") from None

    def sizes(self, folder: str) -> dict[str, int]:
        """Every file under a folder, at any depth, with its size in bytes."""
        with self.reaching():
            return {item["path"]: item["size"] for item in self.objects.list(folder).collect()}

    def names(self, folder: str) -> list[str]:
        return list(self.sizes(folder))

    def delete(self, name: str) -> None:
        with self.reaching(), suppress(FileNotFoundError):
            self.objects.delete(name)

    def read(self, name: str) -> bytes | None:
        with self.reaching(), suppress(FileNotFoundError):
            return bytes(self.objects.get(name).bytes())
        return None

    def write(self, name: str, content: bytes) -> None:
        with self.reaching():
            self.objects.put(name, content)

    def keeps_versions(self) -> bool:
        """Whether versioning is on, or has been. This writes an empty file, which needs no further rights."""
        with self.reaching():
            return self.objects.put("version-probe", b"")["version"] is not None

    def write_once(self, name: str, content: bytes) -> bytes:
        """Returns what the file holds, whoever wrote it."""
        from obstore.exceptions import AlreadyExistsError

        with self.reaching():
            with suppress(AlreadyExistsError):
                self.objects.put(name, content, mode="create")
                return content
            return bytes(self.objects.get(name).bytes())


@cache
def open_bucket(address: str) -> Bucket:
    return Bucket(address)


def shared_bucket() -> Bucket | None:
    """None if the store is the local folder."""
    address = store_address()
    return None if address is None else open_bucket(address)
