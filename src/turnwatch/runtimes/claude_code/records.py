"""The fields that are read from a transcript's records, under Claude Code's own names."""

from datetime import datetime
from typing import Annotated, Any

import msgspec

from turnwatch.runtimes.claude_code.conversation import Block, ErrorDetails, Message, Origin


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


class Line(msgspec.Struct, gc=False):
    """Any kind of record."""

    isSidechain: bool | None = None
    promptId: str | None = None
    agentId: str | None = None
    attachment: Attachment | None = None
    message: Message | None = None
    type: str = ""
    uuid: str = ""
    timestamp: Any = None
    entrypoint: str | None = None
    cwd: str | None = None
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
    isApiErrorMessage: bool | None = None
    error: str | ApiError | None = None
    apiErrorStatus: int | None = None
    apiErrorParams: ErrorDetails | None = None
    retryAttempt: int | None = None
    retryInMs: float | None = None
    compactMetadata: Compaction | None = None
    commandRun: Command | None = None
    commandOutcome: CommandOutcome | None = None
    operation: str | None = None
    reason: str | None = None
    aiTitle: str | None = None
    customTitle: str | None = None
    totalCostUSD: float | None = None
    startTime: float | None = None
    forkedFrom: Any = None
    requestSessionId: str | None = None
