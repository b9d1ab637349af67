"""Ovo's error codes. The catalogue uses their dotted names, so only the other spellings are made here."""

_REASONS = {
    "types": "invalid_id validation serde",
    "tool": "not_found invalid_args execution timeout cancelled denied approval_denied stream_protocol"
    " rate_limited concurrency_limit network service_unavailable",
    "llm": "provider cancelled invalid_response auth rate_limit idle_timeout empty_response truncated",
    "agent": "invalid_definition build not_found",
    "runtime": "max_steps cancelled gate structured_output deadline stationarity",
    "host": "spawn budget depth concurrency unsupported cancelled isolation",
    "workflow": "script divergence journal budget cancelled validate",
    "state": "invariant persistence",
    "compaction": "failed overflow",
}
_CODES = [f"{domain}.{reason}" for domain, reasons in _REASONS.items() for reason in reasons.split()]

# `turn_aborted` gives these three without their domain.
SHORT_REASONS = {reason: f"runtime.{reason}" for reason in ("deadline", "max_steps", "stationarity")}
CANCELS = ("runtime.cancelled", "llm.cancelled", "host.cancelled", "workflow.cancelled")


def _spellings(code: str) -> tuple[str, ...]:
    serialised = code.replace(".", "_")
    return tuple(dict.fromkeys((code, serialised, serialised.title().replace("_", ""))))


SPELLINGS = {code: _spellings(code) for code in (*_CODES, "internal")}
