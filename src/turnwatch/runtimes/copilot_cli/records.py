"""The records of events.jsonl, with only the fields that turnwatch reads.

Copilot unpacks their schema as `schemas/session-events.schema.json`, below `~/.cache/copilot/pkg/`.
"""

from typing import Any

import msgspec


class _Data(msgspec.Struct, gc=False, rename="camel"):
    pass


class Envelope(_Data):
    """Any line. Its `data` is decoded once its type is known."""

    type: str = ""
    data: msgspec.Raw = msgspec.Raw(b"{}")
    id: str | None = None
    timestamp: Any = None
    agent_id: str | None = None  # of a sub-agent
    ephemeral: bool | None = None  # printed by `--output-format json`, and never stored


class Nothing(_Data):
    """For a type whose data is not needed."""


class Place(_Data):
    cwd: str | None = None
    branch: str | None = None
    pending_git_context: bool | None = None


class Opening(_Data):
    """`session.start` and `session.resume`."""

    session_id: str | None = None
    copilot_version: str | None = None
    start_time: Any = None
    selected_model: str | None = None
    context: Place | None = None
    session_was_active: bool | None = None  # a client has joined a session that was running
    already_in_use: bool | None = None
    continue_pending_work: bool | None = None


class ModelChange(_Data):
    new_model: str | None = None
    chosen_model: str | None = None  # by the model `auto`


class Remark(_Data):
    """`session.info`, `session.warning` and `system.notification`."""

    message: str | None = None
    content: str | None = None


class Step(_Data):
    """Part of one model call and its tools. Versions without `agentId` tell a sub-agent's by this call."""

    parent_tool_call_id: str | None = None


class UserMessage(Step):
    content: str | None = None
    delivery: str | None = None
    source: str | None = None
    is_autopilot_continuation: bool | None = None


class AssistantMessage(Step):
    content: str | None = None
    tool_requests: list[msgspec.Raw] | None = None
    model: str | None = None
    output_tokens: int | None = None
    chunk_count: int | None = None


class CallStart(Step):
    tool_call_id: str = ""
    tool_name: str = ""
    arguments: Any = None


class Output(_Data):
    """A call's `result` or its `error`."""

    content: str | None = None
    message: str | None = None
    code: str | None = None


class Exit(_Data):
    exit_code: int | None = None


class CallEnd(Step):
    tool_call_id: str = ""
    success: bool = True
    is_user_requested: bool | None = None
    result: Output | None = None
    error: Output | str | None = None
    shell_execution: Exit | None = None


class PermissionAsked(_Data):
    request_id: str = ""
    permission_request: dict[str, Any] = {}
    prompt_request: dict[str, Any] | None = None  # what the dialog asks, which may be only about a path
    resolved_by_hook: bool | None = None


class Decision(_Data):
    kind: str = ""


class PermissionAnswered(_Data):
    request_id: str = ""
    result: Decision | None = None


class Compaction(_Data):
    """Its start and its end."""

    trigger: str | None = None
    current_tokens: int | None = None
    token_limit: int | None = None
    success: bool = False
    outcome: str | None = None
    pre_compaction_tokens: int | None = None
    post_compaction_tokens: int | None = None
    error: str | None = None
    status_code: int | None = None
    failure_reason: str | None = None


class Error(_Data):
    error_type: str | None = None
    error_code: str | None = None
    provider_error_type: str | None = None
    message: str | None = None
    status_code: int | None = None


class SubAgent(_Data):
    """Its start and its end."""

    tool_call_id: str = ""
    agent_name: str | None = None
    agent_display_name: str | None = None
    model: str | None = None
    parent_id: str | None = None
    cancelled: bool | None = None
    error: str | None = None


class TaskComplete(_Data):
    summary: str | None = None
    success: bool | None = None
    outcome: str | None = None


class Allowance(_Data):
    is_unlimited_entitlement: bool | None = None
    entitlement_requests: float | None = None
    remaining_percentage: float | None = None
    reset_date: Any = None


class Usage(_Data):
    input_tokens: int | None = None  # with those from the cache
    output_tokens: int | None = None
    max_prompt_tokens: int | None = None
    finish_reason: str | None = None
    interaction_type: str | None = None
    quota_snapshots: dict[str, Allowance] | None = None


class UsageRecord(_Data):
    """One model call's usage, or one model's in `Totals`."""

    usage: Usage | None = None


class Totals(_Data):
    """`session.usage_checkpoint` and `session.shutdown`."""

    total_nano_aiu: float | None = None  # billionths of an AI credit
    model_metrics: dict[str, UsageRecord] | None = None
    current_tokens: int | None = None
    shutdown_type: str | None = None
    error_reason: str | None = None


# Stored types that tell nothing which turnwatch shows, and their families.
SKIPPED = {
    "assistant.reasoning", "human_response.recorded", "result",
    "session.autopilot_objective_changed", "session.binary_asset", "session.completion_receipt",
    "session.handoff", "session.import_legacy", "session.mode_changed", "session.mode_notice_delivered",
    "session.model_deselected", "session.permission_recovery", "session.permissions_changed",
    "session.plan_changed", "session.remote_steerable_changed", "session.request_body_compression_disabled",
    "session.session_limits_changed", "session.workspace_file_changed", "subagent.configured",
    "subagent.deselected", "subagent.selected", "system.message", "tool.user_requested",
    "tool_search.activated",
}  # fmt: skip
SKIPPED_FAMILIES = (
    *("assistant.fusion_", "external_tool.", "hook.", "mcp.", "model.", "permission.", "skill."),
    *("session.canvas.", "session.fusion_", "session.schedule_"),
)
