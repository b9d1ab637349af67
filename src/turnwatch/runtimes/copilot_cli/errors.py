"""Coding the errors of Copilot's model requests."""

import re

from turnwatch.core import events as ev
from turnwatch.core.codes import classify_model_error
from turnwatch.runtimes.copilot_cli.records import Compaction, Error

# By `errorType`. Its other type for a model request, `query`, says nothing of the cause.
_CODES = {
    "authentication": "llm.auth",
    "authorization": "llm.auth",
    "policy": "llm.refused",
    "quota": "llm.quota",
    "rate_limit": "llm.rate_limit",
    "context_limit": "llm.context_overflow",
}
_USED_UP = ("user_weekly_rate_limited",)  # an allowance, though it is sent as a rate limit
_STATUS = re.compile(r"(?:^|(?:error|rethrow): |\(HTTP )([45]\d\d)\b", re.IGNORECASE)
_OWN_WORDS = (
    (
        "llm.provider",
        re.compile(r"could not connect|failed to get response from the AI model", re.IGNORECASE),
    ),
    ("llm.context_overflow", re.compile(r"prompt token count of \d+ exceeds")),
)
_CUT_SHORT = {
    "length": ("llm.truncated", "The reply was cut off at the limit for output tokens"),
    "content_filter": ("llm.refused", "A content filter stopped the reply"),
}


def is_of_model(error: Error) -> bool:
    return error.error_type == "query" or error.error_type in _CODES


def failure(session: str, time: float, key: str, error: Error, fatal: bool = False) -> ev.Failure:
    message, kind = error.message or "", error.error_type or ""
    status = error.status_code or (int(found[1]) if (found := _STATUS.search(message[:2000])) else None)
    code, inferred = classify_model_error(
        status, error.error_code or error.provider_error_type or "", message
    )
    if error.error_code in _USED_UP:
        code, inferred = "llm.quota", False
    elif kind in _CODES and (kind, code) != ("rate_limit", "llm.quota"):
        code, inferred = _CODES[kind], False
    elif code in ("unknown", "llm.invalid_request"):
        for own, words in _OWN_WORDS[code != "unknown" :]:
            if words.search(message[:2000]):
                code, inferred = own, True
    native = error.error_code or kind or None
    return ev.Failure(session, time, code, message, key, fatal, native, status, inferred)


def compaction_failure(session: str, time: float, key: str, ended: Compaction) -> ev.Failure:
    message = (ended.error or "The compaction failed").removeprefix("host-rethrow: ")
    error = Error(error_code=ended.failure_reason, message=message, status_code=ended.status_code)
    found = failure(session, time, key, error)
    if found.code != "unknown":
        return found
    return ev.Failure(session, time, "compaction.failed", message, key, native_code=ended.failure_reason)


def cut_short(session: str, time: float, key: str, finish_reason: str | None) -> list[ev.Failure]:
    """The error of a reply that the provider ended early, if it did."""
    if finish_reason not in _CUT_SHORT:
        return []
    return [ev.Failure(session, time, *_CUT_SHORT[finish_reason], key, native_code=finish_reason)]
