import json
import random

import pytest

from tests.support.folding import at, errors, session
from turnwatch.core import events as ev
from turnwatch.core.secrets import mask
from turnwatch.core.session import Status
from turnwatch.core.text import age, clean, duration, one_line

BODY = "Ab1Cd2Ef3Gh4Ij5Kl6Mn7Op8Qr9St0Uv1Wx2"


@pytest.mark.parametrize(
    "shape",
    [
        "sk-{}",
        "sk-ant-api03-{}",
        "ghp_{}",
        "github_pat_{}",
        "xoxb-{}",
        "AIza{}",
        "glpat-{}",
        "hf_{}",
        "sk_live_{}",
        "eyJhbGciOiJIUzI1.{}.c2ln",
        "Authorization: Bearer {}",
        "authorization: Basic {}",
        "postgres://admin:{}@db/x",
        "OPENAI_API_KEY={}",
        "AWS_SECRET_ACCESS_KEY={}",
        '{{"password": "{}"}}',
        "--token={}",
        "\x1b[01;31msk-{}\x1b[0m",
        "\x1b[Kghp_{}",
        "password:\t{}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_secret_is_masked_in_text_and_inside_json(shape):
    text = "before\n" + shape.format(BODY) + " after"
    for masked in (
        mask(text),
        json.loads(mask(json.dumps(text))),
        json.loads(mask(json.dumps(json.dumps(text)))),
    ):
        assert BODY[:12] not in masked and "[masked]" in masked
        assert "before" in masked and "after" in masked


@pytest.mark.parametrize(
    "text",
    [
        "task-runner-configuration-for-the-build",
        '{"input_tokens":123456789,"token":123456789,"secret":null,"key":"msg_0123456789abcdef"}',
        "https://example.com:8080/a@b",
        "the password is wrong",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


def test_escapes_and_bidi_controls_are_removed_and_text_stays():
    hostile = "a\x1b]52;c;aGk=\x07b\x1b[2Jc\x9b\u202ed\ud83d\r[/bold 界e\u0301\n\tz"
    assert clean(hostile) == "abcd[/bold 界e\u0301\n\tz"
    assert one_line("a\n  b\u2028c" + "d" * 500, 8) == "a b cdd…"


def test_amounts_of_time():
    assert [duration(s) for s in (0.42, 41, 59.7, 130, 11100)] == ["0.4s", "41s", "1m00s", "2m10s", "3h05m"]
    assert [age(s) for s in (-3, 59, 841, 200000)] == ["0s", "59s", "14m", "2d"]


def test_the_end_of_a_long_output_does_not_keep_a_secret_whose_start_was_cut():
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + f"{BODY}\n" * 90 + "-----END RSA PRIVATE KEY-----"
    for lines in (0, 5000):
        output = "a line\n" * lines + key + "\nexit 1"
        (error,) = errors([at(0, ev.CallEnded, call="c", outcome="failed", output=output)])
        assert BODY[:12] not in mask(error.message) and error.message.endswith("exit 1")


def test_a_title_that_only_the_runtimes_status_tells_is_masked():
    assert session([], 0, Status(alive=True, title=f"try sk-{BODY}")).title == "try [masked]"


def test_masking_never_breaks_json():
    pieces = ["token", "password", "api_key", "Bearer ", "://", "sk-", "PRIVATE KEY-----", BODY, "@", "é"]
    pieces += [*":=\"'\\ \n\t\b\x1b"]
    choose = random.Random(1).choices
    for _ in range(5000):
        text = "".join(choose(pieces[:7]) + choose(pieces, k=2) + [BODY] + choose(pieces, k=2))
        json.loads(mask(json.dumps({text: text, "twice": json.dumps(text)})))
    prices = '{"cost_per_token":1.25e-06,"secret": 12345678E+3}'
    assert mask(prices) == prices
