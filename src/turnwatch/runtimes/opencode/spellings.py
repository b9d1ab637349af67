"""What OpenCode calls each error of the catalogue, for `turnwatch explain`."""

from turnwatch.runtimes.opencode.records import ERROR_CODES
from turnwatch.runtimes.opencode.v2.records import ERROR_CODES as ERROR_CODES_2

_NAMES = {
    **ERROR_CODES,
    **ERROR_CODES_2,
    "APIError 401": "llm.auth",
    "APIError 429": "llm.rate_limit",
    "provider.rate-limit": "llm.rate_limit",
    "APIError 5xx": "llm.provider",
    "provider.internal": "llm.provider",
    "APIError 400": "llm.invalid_request",
    "Model not found": "llm.invalid_request",
    "provider.invalid-request": "llm.invalid_request",
    "The user has specified a rule": "tool.denied",
    "Permission denied": "tool.denied",
    "The user rejected permission": "tool.approval_denied",
    "The user declined": "tool.approval_denied",
    "the tool `invalid`": "tool.not_found",
    "No tool named": "tool.not_found",
    "UnknownError": "unknown",
}
SPELLINGS = {code: tuple(name for name in _NAMES if _NAMES[name] == code) for code in _NAMES.values()}
