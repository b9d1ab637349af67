"""The parts of a `SessionEvent` that are read. Whole model requests and the like are skipped unparsed."""

from collections.abc import Sequence
from typing import Any

import msgspec

from turnwatch.runtimes.decoding import record_decoder, unread_kind

# fmt: off
EVENT_TYPES = frozenset({
    "session_created", "session_forked", "session_metadata_updated", "session_deleted",
    "input_queued", "input_claimed", "input_cancelled", "user_message", "context_injected",
    "run_started", "run_waiting", "run_resumed", "run_finished",
    "turn_started", "turn_finished", "step_started", "step_finished",
    "model_request_prepared", "model_attempt_failed", "retry_scheduled", "usage_recorded", "usage_corrected",
    "assistant_delta", "assistant_message", "assistant_tool_calls",
    "tool_call", "tool_authorization", "tool_execution_started", "tool_result",
    "compaction_started", "tool_results_pruned", "summary_replaced", "compaction_finished",
    "interaction_requested", "interaction_resolved", "child_session_linked", "extension",
})
# fmt: on


class Metering(msgspec.Struct):
    model: str = ""
    outcome: str = "completed"


class Metadata(msgspec.Struct):
    title: str = ""


class Body(msgspec.Struct):
    """The fields of all event types together."""

    type: str
    run_id: str = ""
    step: int = 0
    attempt: int = 0
    content: Any = None  # blocks, or a string
    status: str = ""
    reason: str | None = None
    error: str | None = None  # the bridge adds it to `run_finished` too
    error_code: str | None = None
    input_id: str = ""
    mode: str = ""
    call_id: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    is_error: bool = False
    cancelling: bool = False  # added by the bridge to a result that follows a cancel
    complete: bool = True  # false if the bridge cut a text in it
    delay_ms: int = 0
    operation_id: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    metering: Metering | None = None
    compaction_id: str = ""
    interaction_id: str = ""
    kind: str = ""
    resolution: str = ""
    metadata: Metadata | None = None
    parent_session_id: str = ""
    child_session_id: str = ""
    plugin_id: str = ""
    event_type: str = ""
    payload: Any = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            texts = (block.get("text") for block in self.content if isinstance(block, dict))
            return "\n".join(text for text in texts if isinstance(text, str))
        return self.content if isinstance(self.content, str) else ""

    def payload_text(self, name: str) -> str:
        """A text field of the payload, which any plug-in may shape as it likes."""
        value = self.payload.get(name) if isinstance(self.payload, dict) else None
        return value if isinstance(value, str) else ""

    def payload_int(self, name: str) -> int | None:
        value = self.payload.get(name) if isinstance(self.payload, dict) else None
        return value if type(value) is int else None


class SessionEvent(msgspec.Struct):
    """One line: an event and its envelope."""

    session_id: str
    event: Body
    seq: int = 0  # 0 until it is stored
    occurred_at: Any = None
    complete: bool = True

    def __post_init__(self) -> None:
        self.event.complete = self.complete


class _Tag(msgspec.Struct):
    type: str


class _Outline(msgspec.Struct):
    session_id: str
    event: _Tag
    occurred_at: Any = None


def _unread(outline: _Outline) -> SessionEvent | None:
    """An event of an unknown type, without its fields."""
    if unread_kind(outline.event.type, EVENT_TYPES) is None:
        return None
    return SessionEvent(outline.session_id, Body(outline.event.type), 0, outline.occurred_at)


# Not strict: an export through protobuf or a database may write 64-bit numbers as text.
parse = record_decoder(msgspec.json.Decoder(SessionEvent, strict=False).decode, _unread, _Outline)


def recognise(records: Sequence[dict[str, Any]]) -> bool:
    return any(
        "session_id" in record
        and record.get("type") != "session_event"  # the bridge's
        and "occurred_at" in record
        and isinstance(event := record.get("event"), dict)
        and "type" in event
        for record in records
    )
