"""What every runtime's interop tests share. See ../README.md."""

from pathlib import Path

from tests.interop.harness.model import FakeModel
from tests.interop.harness.script import Call, Fail, Gate, Raw, Reply, Request

INSTALLED = Path(__file__).resolve().parents[3] / ".interop"
AGENT_BIN = INSTALLED / "node_modules" / ".bin"

__all__ = ["AGENT_BIN", "INSTALLED", "Call", "Fail", "FakeModel", "Gate", "Raw", "Reply", "Request"]
