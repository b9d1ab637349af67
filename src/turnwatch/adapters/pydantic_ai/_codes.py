"""Pydantic AI's name in the list, and the codes of its exceptions."""

from turnwatch.adapters._runs import Framework

FRAMEWORK = Framework(
    "pydantic-ai",
    warnings={"cancel": "The run raises RunCancelled, which ends a program that does not catch it."},
    codes={
        "ModelRateLimitError": "llm.rate_limit",
        "ModelQuotaExceededError": "llm.quota",
        "ModelAuthenticationError": "llm.auth",
        "ModelContextWindowExceededError": "llm.context_overflow",
        "ModelNotFoundError": "llm.invalid_request",
        "ModelSchemaTooComplexError": "llm.invalid_request",
        "ModelFeatureUnsupportedError": "llm.invalid_request",
        "ModelUnavailableError": "llm.provider",
        "ModelServerError": "llm.provider",
        "ModelConnectionError": "llm.provider",
        "ModelRequestTimeout": "llm.provider",
        "ModelEmptyResponseError": "llm.empty_response",
        "ModelInvalidResponseError": "llm.invalid_response",
        "ContentFilterError": "llm.refused",
        "OutputTokenLimitExceeded": "llm.truncated",
        "OutputRetriesExceeded": "runtime.structured_output",
        "ToolRetriesExceeded": "tool.execution",
        "UnexpectedModelBehavior": "llm.invalid_response",
        "UsageLimitExceeded": "runtime.max_steps",
        "RunTimedOut": "runtime.deadline",
        "ConcurrencyLimitExceeded": "host.concurrency",
        "UserError": "agent.invalid_definition",
    },
)
