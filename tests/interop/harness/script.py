"""The steps of a fake model's script, the same for every model API."""

import json
import threading
from dataclasses import dataclass, field


class Gate:
    """Holds a step's answer back until the test releases it."""

    def __init__(self):
        self.reached = threading.Event()
        self.released = threading.Event()

    def wait_until_reached(self, timeout=60):
        assert self.reached.wait(timeout), "The agent never asked for the gated step."

    def release(self):
        self.released.set()


@dataclass(frozen=True)
class Call:
    """A tool call, under the runtime's own name for the tool."""

    name: str
    arguments: dict | str = field(default_factory=dict)  # text for a free-form tool: Responses API only
    namespace: str | None = None  # Responses API only


@dataclass(frozen=True)
class Reply:
    """Text, tool calls, or both."""

    text: str = ""
    calls: tuple[Call, ...] | list[Call] = ()
    input_tokens: int = 1000
    output_tokens: int = 40
    gate: Gate | None = None


@dataclass(frozen=True)
class Fail:
    """An HTTP error. `type` defaults to what the API gives for the status."""

    status: int
    message: str = "The fake model failed as scripted."
    code: str | None = None
    type: str | None = None
    headers: dict = field(default_factory=dict)
    gate: Gate | None = None


@dataclass(frozen=True)
class Raw:
    """These stream events and no others, for faults in the middle of a stream."""

    events: list
    gate: Gate | None = None


@dataclass(frozen=True)
class Request:
    """What an agent asked. `api` is `responses`, `messages`, `chat` or `gemini`."""

    api: str
    body: dict

    @property
    def has_tools(self):
        return bool(self.body.get("tools"))

    @property
    def messages(self):
        return self.body.get("input") or self.body.get("messages") or self.body.get("contents") or []

    def mentions(self, text):
        """Whether `text` is anywhere in the request."""
        return _holds(self.body, text)

    def ends_with(self, text):
        """Whether `text` is in the request's last message, but for the system messages that may trail it."""
        said = [message for message in self.messages if message.get("role") != "system"]
        return _holds(said[-1:], text)


def _holds(value, text):
    return json.dumps(text)[1:-1] in json.dumps(value)
