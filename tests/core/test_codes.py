import pytest

from turnwatch.core.catalogue import CATALOGUE
from turnwatch.core.codes import classify_model_error, look_up


@pytest.mark.parametrize(
    ("status", "provider_code", "text", "code", "inferred"),
    [
        (401, "", "", "llm.auth", False),
        (403, "", "prompt is too long", "llm.auth", False),
        (429, "", "", "llm.rate_limit", False),
        (429, "insufficient_quota", "", "llm.quota", False),
        (413, "", "", "llm.request_too_large", False),
        (529, "", "", "llm.provider", False),
        (404, "", "", "llm.invalid_request", False),
        (400, "context_length_exceeded", "", "llm.context_overflow", False),
        (400, "invalid_request_error", "prompt is too long: 210000 tokens", "llm.context_overflow", True),
        (400, "invalid_request_error", "Your credit balance is too low", "llm.quota", True),
        (None, "", "connect ECONNREFUSED", "llm.provider", True),
        (None, "", "it broke", "unknown", False),
    ],
)
def test_codes_and_statuses_come_before_text(status, provider_code, text, code, inferred):
    assert classify_model_error(status, provider_code, text) == (code, inferred)


def test_every_code_is_found_in_three_spellings():
    for name in CATALOGUE:
        snake = name.replace(".", "_")
        assert {look_up(spelling).name for spelling in (name, snake, snake.title().replace("_", ""))} == {
            name
        }
