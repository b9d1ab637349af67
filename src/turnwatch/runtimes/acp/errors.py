"""Coding the errors on the wire. Most are only text, with the provider's status or answer somewhere in it."""

import re

from msgspec.structs import replace

from turnwatch.core.codes import classify_model_error
from turnwatch.core.events import Failure
from turnwatch.runtimes.acp.wire import Json, count_at, object_at, text_at, value_at
from turnwatch.runtimes.call_details import as_text
from turnwatch.runtimes.decoding import provider_error

STOP_REASONS = {
    "max_tokens": ("llm.truncated", "The model reached its limit of output tokens"),
    "max_turn_requests": ("runtime.max_steps", "The turn reached its limit of model requests"),
    "refusal": ("llm.refused", "The model refused to go on"),
}
_RPC_CODES = {-32000: "llm.auth", -32602: "types.validation"}
_ERROR_KINDS = {
    "rate_limit": "llm.rate_limit",
    "server_error": "llm.provider",
    "overloaded": "llm.provider",
    "authentication_failed": "llm.auth",
    "billing_error": "llm.quota",
    "max_output_tokens": "llm.truncated",
}
_STATUS = re.compile(
    r"""(?:^|\(|(?:status|code|HTTP|error|rethrow)["':= ]{1,3})([45]\d\d)(?=[ ,:)}]|\.?$)""", re.IGNORECASE
)
_PROVIDER_DOWN = re.compile("experiencing high demand|transient API error")


def from_text(session: str, text: str, status: int | None = None) -> Failure:
    """`status` is given where a field tells it."""
    native, message = provider_error(text[max(text.find("{"), 0) :])
    found = None if status else _STATUS.search(text[:2000])
    status = int(found[1]) if found else status
    code, inferred = classify_model_error(status, native, text)
    if code == "unknown" and _PROVIDER_DOWN.search(text):
        code, inferred = "llm.provider", True
    return Failure(
        session,
        code=code,
        message=message or text.strip(),
        native_code=native or None,
        http_status=status,
        inferred=inferred or bool(found),
    )


def from_rpc(session: str, error: Json) -> Failure:
    """A JSON-RPC error. Gemini's code is the HTTP status."""
    number, data = count_at(error, "code") or 0, value_at(error, "data")
    text = text_at(error, "message").removeprefix("Internal error: ")
    more = text_at(data) or text_at(data, "details") or text_at(data, "message") or text_at(data, "error")
    if more and more not in text:
        text = more if text in ("", "Internal error") else f"{text}: {more}"
    failure = from_text(session, text or as_text(error), number if 400 <= number < 600 else None)
    kind = text_at(data, "errorKind")
    told = _ERROR_KINDS.get(kind) or _RPC_CODES.get(number)
    # Any server may use -32000 for anything, and a spent quota is told as a rate limit.
    if told and (failure.code in ("unknown", told) or (kind and failure.code != "llm.quota")):
        return replace(failure, code=told, inferred=False, native_code=kind or str(number))
    return replace(failure, native_code=failure.native_code or (str(number) if number < 0 else None))


def from_codex(session: str, error: Json) -> Failure:
    """The error in Codex's `_meta`, whose status is under a key that names its kind."""
    statuses = (count_at(about, "httpStatusCode") for about in object_at(error, "codexErrorInfo").values())
    text = text_at(error, "additionalDetails") or text_at(error, "message")
    return from_text(session, text, next(filter(None, statuses), None))
