import pytest

from tests.runtimes.docker_agent.server import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running
