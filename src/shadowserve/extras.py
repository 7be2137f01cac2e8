"""Libraries that come with an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from shadowserve.errors import ProjectError


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Put the imports in this block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ProjectError(
            f'{purpose} needs the module {error.name}. Install Shadowserve with its extra: pip install ".[{name}]"'
        ) from None
