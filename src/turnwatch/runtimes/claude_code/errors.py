"""Claude Code's errors, in turnwatch's codes."""

import re

from turnwatch.core.codes import Verdict, classify_model_error
from turnwatch.core.events import CompactionEnded, Event, Failure, Trigger
from turnwatch.core.text import clean

# `invalid_request` and `unknown` are left out: they cover too much, so the status and the text decide.
SPELLINGS = {
    "llm.auth": (
        "authentication_failed",
        "oauth_org_not_allowed",
        "account_on_hold",
        "verification_required",
        "cloud_credential_error",
    ),
    "llm.rate_limit": ("rate_limit",),
    "llm.provider": ("server_error", "overloaded"),
    "llm.quota": ("billing_error",),
    "llm.invalid_request": ("model_not_found",),
    "llm.truncated": ("max_output_tokens",),
    "llm.context_overflow": ("prompt_too_long", "blocking_limit"),
    "llm.invalid_response": ("malformed_tool_use_exhausted",),
    "compaction.overflow": ("rapid_refill_breaker",),
    "runtime.max_steps": ("max_turns", "error_max_turns"),
    "runtime.structured_output": ("structured_output_retry_exhausted", "error_max_structured_output_retries"),
}
_CODES = {name: code for code, names in SPELLINGS.items() for name in names}


def _verdict(name: str, status: int | None, text: str) -> Verdict:
    return Verdict(_CODES[name], False) if name in _CODES else classify_model_error(status, name, text)


def _status_in(text: str) -> int | None:
    found = re.search(r"API Error:? (?:Request rejected )?\(?([45]\d\d)\b", text[:300])
    return int(found[1]) if found else None


def fatal_error(session: str, time: float, key: str, name: str, status: int | None, text: str) -> Failure:
    told = status or _status_in(text)  # older versions keep the status only in the text
    code, inferred = _verdict(name, told, text)
    if code == "unknown" and name == "invalid_request":
        code = "llm.invalid_request"
    inferred = inferred or (told != status and name not in _CODES)
    return Failure(session, time, code, text, key, True, name or None, told, inferred)


def retried_error(
    session: str,
    time: float,
    key: str,
    name: str,
    status: int | None,
    text: str,
    attempt: int,
    wait_ms: float,
) -> Failure:
    code, inferred = _verdict(name, status, text)
    if code == "unknown" and status is None:  # only network faults are retried with no status
        code = "llm.provider"
    retry_at = time + wait_ms / 1000 if time else None
    return Failure(
        session,
        time,
        code,
        text,
        key,
        False,
        name or None,
        status,
        inferred,
        attempt=attempt,
        retry_at=retry_at,
    )


def failed_compaction(session: str, time: float, key: str, text: str, trigger: Trigger = "") -> list[Event]:
    """Its cause is recorded only as text."""
    text = clean(re.sub(r"</?local-command-\w+>", "", text))
    if re.search(r"(Not enough|No) messages to compact", text):
        return [CompactionEnded(session, time, "skipped", trigger)]
    if re.search(r"Compaction cancell?ed|Request was aborted", text):
        return [CompactionEnded(session, time, "cancelled", trigger)]
    status = _status_in(text)
    code = classify_model_error(status, "", text).code
    known = code != "unknown"
    code = code if known else "compaction.failed"
    return [
        Failure(session, time, code, text, f"{key}/compaction", False, "compaction_failed", status, known),
        CompactionEnded(session, time, "failed", trigger),
    ]


def tool_error_code(output: str) -> str:
    if output.startswith("<tool_use_error>InputValidationError"):
        return "tool.invalid_args"
    return "tool.not_found" if output.startswith("<tool_use_error>Error: No such tool") else ""
