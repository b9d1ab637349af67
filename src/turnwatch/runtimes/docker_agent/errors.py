"""Docker Agent's errors and tool results, in turnwatch's codes."""

import re

from turnwatch.core.codes import classify_model_error
from turnwatch.core.events import CallEnded, CallOutcome, Failure
from turnwatch.runtimes.docker_agent.addon.wording import CANCELLED, DENIED, UNATTENDED

CODES = {
    "request_too_large": "llm.request_too_large",
    "media_too_large": "llm.request_too_large",
    "context_exceeded": "llm.context_overflow",
    "rate_limited": "llm.rate_limit",
    "model_error": "llm.provider",
    "tool_failed": "agent.build",  # the list of tools could not be loaded
    "hook_blocked": "hook.blocked",
    "loop_detected": "runtime.stationarity",
    "structured_output_failed": "runtime.structured_output",
    "routing_failed": "agent.not_found",
    "budget_exceeded": "host.budget",
}
OVERFLOW = "The conversation has exceeded the model's context window"
CALL_ERROR = "Error calling tool: "

LIMIT_REACHED = "max_iterations"

# What the runtime stores, as if the model had said it, when it gives up.
_GAVE_UP = re.compile(r"Execution stopped after reaching the configured (max_iterations limit|budgets?\.)")
_STATUS = re.compile(r"\bHTTP ([45]\d\d)\b")
_COMPACTION_ERRORS = ("run compaction agent: ", "Failed to get model definition")
_WORDINGS = (
    (OVERFLOW, "context_exceeded"),
    ("Agent terminated: detected", "loop_detected"),
    ("failed to get tools", "tool_failed"),
    ("model failed", "model_error"),
)
_FINISHES = {
    "length": ("llm.truncated", "The reply was cut off at the output limit"),
    "refusal": ("llm.refused", "The model refused to respond"),
}
_BY_HOOK = r"The tool call was rejected by a permission_request hook\. Reason: "
_BY_USER = r"The user rejected the tool call\. Reason: "
# A result has no code, so its fixed wording is all that tells these apart.
_CALL_ERRORS: tuple[tuple[re.Pattern[str], CallOutcome, str], ...] = (
    (re.compile(r"The tool call was canceled"), "cancelled", ""),
    (re.compile(f"({_BY_HOOK}|{_BY_USER}|{CALL_ERROR}){re.escape(CANCELLED)}"), "cancelled", ""),
    (
        re.compile(f"{_BY_HOOK}({re.escape(DENIED)}|{re.escape(UNATTENDED)})"),
        "denied",
        "tool.approval_denied",
    ),
    (re.compile(r"The user rejected|Tool '.*' requires user confirmation"), "denied", "tool.approval_denied"),
    (re.compile(r"Tool '.*' is denied|Tool call blocked by hook|The tool call was rejected"), "denied", ""),
    (re.compile(r"Tool '.*' is not available"), "failed", "tool.not_found"),
)
# The shell tool reports these as successes.
_SHELL_ERRORS: tuple[tuple[re.Pattern[str], CallOutcome, str], ...] = (
    (re.compile(r"Error executing command: "), "failed", ""),
    (re.compile(r"Command timed out after "), "failed", "tool.timeout"),
    (re.compile(r"Command cancelled\Z"), "cancelled", ""),
)


def is_cancel(message: str) -> bool:
    """Whether an error is only turnwatch's hook ending the run, which the runtime reports as `hook_blocked`."""
    return CANCELLED in message


def is_compaction_error(native: str, message: str) -> bool:
    return not native and message.startswith(_COMPACTION_ERRORS)


def failure(session: str, time: float, native: str, message: str, fatal: bool) -> Failure:
    """`model_error` covers a bad key as well as an outage: the HTTP status in its text tells which."""
    found = _STATUS.search(message[:2000])
    status = int(found[1]) if found else None
    stated = CODES.get(native, "unknown")
    meant = native or next((name for words, name in _WORDINGS if message.startswith(words)), "")
    code = CODES.get(meant, "unknown")
    if not meant or (status and meant in ("model_error", "rate_limited")):
        code = classify_model_error(status, text=message).code
    inferred = code != stated
    return Failure(session, time, code, message, "", fatal, native or None, status, inferred)


def compaction_failure(session: str, time: float, message: str) -> Failure:
    cause = failure(session, time, "", message, fatal=False)
    return Failure(session, time, "compaction.failed", message) if cause.code == "unknown" else cause


def bad_finish(session: str, time: float, reason: str | None, fatal: bool = False) -> list[Failure]:
    if reason not in _FINISHES:
        return []
    return [Failure(session, time, *_FINISHES[reason], fatal=fatal, native_code=reason)]


def iteration_limit(
    session: str, time: float, message: str = "The turn stopped at its iteration limit"
) -> Failure:
    return Failure(session, time, "runtime.max_steps", message, fatal=True, native_code=LIMIT_REACHED)


def limit_in(session: str, time: float, message: str) -> Failure | None:
    """The limit or budget that a stored message of the runtime's own tells of."""
    if (found := _GAVE_UP.match(message)) is None:
        return None
    if found[1].startswith(LIMIT_REACHED):
        return iteration_limit(session, time, message)
    return failure(session, time, "budget_exceeded", message, fatal=True)


def call_ended(session: str, time: float, call: str, tool: str, output: str, is_error: bool) -> CallEnded:
    for wording, outcome, code in _CALL_ERRORS if is_error else _SHELL_ERRORS if tool == "shell" else ():
        if wording.match(output):
            return CallEnded(session, time, call, outcome, output, code, tool)
    return CallEnded(session, time, call, "failed" if is_error else "ok", output, "", tool)


def spellings() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for native, code in CODES.items():
        found.setdefault(code, []).append(native)
    return found
