import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from . import lending
from .storage import Storage
from .support import need_program

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("SHADOWSERVE_") and name != "SHADOWSERVE_REFERENCE"]:
    del os.environ[name]


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    """Makes a project that has the lending models and no endpoint."""
    template = tmp_path_factory.mktemp("template")
    lending.build(template)
    return lambda: shutil.copytree(template, tmp_path_factory.mktemp("project"), dirs_exist_ok=True)


@pytest.fixture
def project(new_project):
    return new_project()


@pytest.fixture(scope="session")
def storage(tmp_path_factory):
    need_program("weed")
    with Storage(tmp_path_factory.mktemp("storage")) as running:
        yield running
