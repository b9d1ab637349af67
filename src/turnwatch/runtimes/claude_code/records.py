"""Claude Code's kinds of record, and the fields that are read from a transcript's, under its own names."""

from datetime import datetime
from typing import Annotated, Any

import msgspec

from turnwatch.runtimes.claude_code.conversation import Block, Decision, Message, Origin
from turnwatch.runtimes.claude_code.errors import Details, Limit


class Attachment(msgspec.Struct, gc=False):
    type: str = ""
    prompt: str | list[Block] | None = None
    commandMode: str | None = "prompt"


class ApiError(msgspec.Struct, gc=False):
    status: int | None = None
    message: str | None = None
    formatted: str | None = None
    error: Any = None  # older versions: the provider's answer


class Compaction(msgspec.Struct, gc=False):
    trigger: str | None = None
    preTokens: int | None = None
    postTokens: int | None = None
    durationMs: float | None = None


class Command(msgspec.Struct, gc=False):
    command: str = ""


class CommandOutcome(msgspec.Struct, gc=False):
    kind: str = ""


class Activity(msgspec.Struct, gc=False):
    type: str = ""
    hookEvent: str | None = None
    totalLines: int | None = None


class PluginRow(msgspec.Struct, gc=False):
    name: Any = None


class CallBegun(msgspec.Struct, gc=False):
    """A `call-started` record, which is written once the call has been allowed."""

    toolUseId: str = ""


class Bookkeeping(msgspec.Struct, gc=False):
    """A title or the cost so far. These have no time, and are written again and again."""

    type: str = ""
    sessionId: str | None = None
    aiTitle: str | None = None
    customTitle: str | None = None
    totalCostUSD: float | None = None
    startTime: float | None = None


class CommonLine(msgspec.Struct, gc=False):
    """Enough for the nine lines in ten that are a reply, a result or a note. Every field slows every line.

    Not a tagged union, which would scan a line twice, since `type` comes late in it.
    """

    isSidechain: bool = False
    agentId: str = ""
    attachment: Attachment | None = None
    message: Message | None = None
    type: str = ""
    uuid: str = ""
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    sessionId: str = ""
    isApiErrorMessage: bool = False
    forkedFrom: Any = None
    requestSessionId: str | None = None
    gitBranch: str | None = None
    subtype: str | None = None


class Line(msgspec.Struct, gc=False):
    """Any kind of record but bookkeeping."""

    parentUuid: str | None = None
    isSidechain: bool | None = None
    promptId: str | None = None
    agentId: str | None = None
    attachment: Attachment | None = None
    message: Message | None = None
    type: str = ""
    uuid: str = ""
    timestamp: Any = None
    entrypoint: str | None = None
    version: str | None = None
    cwd: str | None = None
    gitBranch: str | None = None
    sessionId: str | None = None
    subtype: str | None = None
    content: str | list[Block] | None = None
    origin: Origin | None = None
    promptSource: str | None = None
    turnPromptId: str | None = None
    isMeta: bool | None = None
    isCompactSummary: bool | None = None
    toolCallEnded: str | None = None
    toolDenialKind: str | None = None
    permissionDecision: Decision | None = None
    data: Activity | None = None
    parentToolUseID: str | None = None
    isApiErrorMessage: bool | None = None
    error: str | ApiError | None = None
    apiErrorStatus: int | None = None
    apiError: str | None = None
    apiErrorParams: Details | None = None
    quotaLimits: Limit | None = None
    retryAttempt: int | None = None
    retryInMs: float | None = None
    compactMetadata: Compaction | None = None
    commandRun: Command | None = None
    commandOutcome: CommandOutcome | None = None
    operation: str | None = None
    reason: str | None = None
    pluginRow: PluginRow | None = None
    forkedFrom: Any = None
    requestSessionId: str | None = None

    @property
    def has_results(self) -> bool:
        content = self.message.content if self.message else None
        return type(content) is list and any(block.type == "tool_result" for block in content)


def _kinds(types: str, subtypes: str) -> frozenset[str]:
    return frozenset([*types.split(), *(f"system/{subtype}" for subtype in subtypes.split())])


TRANSCRIPT_READ = _kinds(
    "user assistant attachment progress queue-operation ai-title custom-title cost-state",
    "turn_duration stop_hook_summary away_summary api_error compact_boundary local_command informational",
)
TRANSCRIPT_SKIPPED = _kinds(
    """agent-color agent-name agent-setting api-request api-request-blob api-request-route api-request-shape
    atis-latch attribution-snapshot bridge-session call-started content-replacement curious-sprout
    data-flow-incomplete data-flow-records declined-call derived-from ended-by-model file-history-delta
    file-history-snapshot fork-context-ref frame-link history-suppression host-row hybrid-organization
    isolation-latch last-prompt marble-origami-commit marble-origami-snapshot memory-mode mode permission-mode
    pr-link relocated session-owner speculation-accept summary tag task-summary tools-used worktree-state"""
    " started result",  # of a workflow's journal, which lies beside its sub-agents' transcripts
    # The oldest versions give a system record no subtype.
    """None agents_killed api_metrics bridge_status memory_saved microcompact_boundary
    model_fallback model_refusal_fallback model_refusal_no_fallback permission_retry scheduled_task_fire
    voice_call_talk""",
)
STREAM_READ = _kinds(
    """user assistant result stream_event command_lifecycle rate_limit_event
    control_request control_response control_cancel_request""",
    "init status api_retry compact_boundary task_started task_notification",
)
STREAM_SKIPPED = _kinds(
    "active_goal auth_status conversation_reset keep_alive prompt_suggestion tool_progress tool_use_summary",
    """background_tasks_changed commands_changed control_request_progress elicitation_complete files_persisted
    hook_progress hook_response hook_started informational local_command_output memory_recall mirror_error
    model_fallback model_refusal_fallback model_refusal_no_fallback notification permission_denied
    plugin_install post_turn_summary session_state_changed session_writes_lost task_progress task_summary
    task_updated thinking_tokens turn_duration worker_shutting_down""",
)
