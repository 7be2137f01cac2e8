"""Libraries that come with an extra."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from shadowserve.errors import ProjectError


def install_command(name: str) -> str:
    """The command that, run in a clone, adds the extra `name` to the environment that is running now.

    It names the interpreter, because a bare `pip` may belong to another Python. Environments made by uv have no pip.
    """
    python = shlex.quote(sys.executable)
    installer = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    return f'{installer} ".[{name}]"'


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Put the imports in this block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ProjectError(
            f"{purpose} needs the module {error.name}, which the extra {name} brings. "
            f"In a clone of Shadowserve, run: {install_command(name)}"
        ) from None
