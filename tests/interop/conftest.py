"""Fixtures for tests that run real agents. See README.md."""

import contextlib
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.interop.harness import AGENT_BIN, FakeModel
from tests.support.terminal import Tmux


@pytest.fixture(scope="session", autouse=True)
def _sandbox():
    """Some agents phone home whatever their settings say, so none runs outside the sandbox."""
    networks = {name for name, state in psutil.net_if_stats().items() if "up" in state.flags}
    first_process = " ".join(psutil.Process(1).cmdline())
    if networks != {"lo"} or "tests/interop/run --inside" not in first_process:
        pytest.exit("These tests start real agents. Run them with tests/interop/run.", returncode=2)


@pytest.fixture
def model():
    with FakeModel() as fake:
        yield fake


@pytest.fixture
def tmux():
    with Tmux() as server:
        yield server


@pytest.fixture
def project(home):
    """An empty git repository for an agent to work in."""
    folder = Path(home, "project")
    subprocess.run(["git", "init", "--quiet", folder], check=True, capture_output=True)
    return folder


@pytest.fixture
def agent_env(home):
    """The test's clean environment, with the agents on its PATH. Ends what is left running."""
    assert AGENT_BIN.is_dir(), "The agents are not installed. Run tests/interop/install."
    yield {**os.environ, "PATH": f"{AGENT_BIN}{os.pathsep}{os.environ['PATH']}"}
    # Daemons leave the process tree, so they are known by this test's HOME. Only processes of
    # the sandbox can be seen from here.
    for process in psutil.process_iter(["environ", "name"]):
        ours = (process.info["environ"] or {}).get("HOME") == str(home)
        if ours and not process.info["name"].startswith("tmux"):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
