import pytest

from ..support import Gateway, write_service

SERVICES = {
    "loans": 'champion: {model: "plain:1", threshold: 0.42}\nclasses: {positive: default, negative: repaid}',
    "regions": 'champion: {model: "piped:1"}',
    "grades": 'champion: {model: "grades:1"}',
    "amounts": 'champion: {model: "amounts:1"}',
    "points": 'champion: {model: "points:1", threshold: 620}',
    "slow": 'champion: {model: "looping:1"}',
    "broken": 'champion: {model: "absent:1"}',
}


@pytest.fixture(scope="package")
def gateway(new_project):
    """One gateway with two workers, for the tests that leave it as they found it."""
    project = new_project()
    for name, text in SERVICES.items():
        write_service(project, name, text)
    with Gateway(project, "--workers=2") as running:
        yield running
