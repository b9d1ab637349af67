"""Coding a framework's exceptions by their fields and classes. Their text may lack the provider's code."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from turnwatch.core.codes import classify_model_error

# The OpenAI and Anthropic clients name these alike, and give them no status.
_CLIENT_CODES = {"APIConnectionError": "llm.provider", "APITimeoutError": "llm.provider"}
MOST_CAUSES = 8


class Coded(NamedTuple):
    """What `turn.error` takes besides the exception."""

    code: str | None = None
    http_status: int | None = None
    provider_code: str | None = None


def coded(error: BaseException, by_class: Mapping[str, str]) -> Coded:
    """`by_class` has codes by a class's name. The provider's own code is the more exact, where it is a known one."""
    chain, known = list(_causes(error)), {**_CLIENT_CODES, **by_class}
    answer = next((each for each in chain if isinstance(getattr(each, "status_code", None), int)), None)
    names = ("provider_error_code", "code", "type") if answer else ("provider_error_code",)
    given = (getattr(each, name, None) for name in names for each in chain)
    provider_code = next((value for value in given if value and isinstance(value, str)), None)
    classes = (kind.__name__ for each in chain for kind in type(each).__mro__)
    code = next((known[name] for name in classes if name in known), None)
    if code and code.startswith("llm.") and provider_code != "invalid_request_error":
        exact = classify_model_error(None, provider_code or "").code
        code = code if exact == "unknown" else exact
    return Coded(code, getattr(answer, "status_code", None), provider_code)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(MOST_CAUSES):
        if error is None:
            return
        yield error
        error = error.exceptions[-1] if isinstance(error, BaseExceptionGroup) else error.__cause__
