"""Which keys reach a terminal that shows one of Copilot's recorded screens."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.runtimes.copilot_cli.test_copilot_screens import REQUESTS, SCREENS, request
from turnwatch.runtimes.api import Refused
from turnwatch.runtimes.copilot_cli import key_controls
from turnwatch.runtimes.copilot_cli.owners import OpenSessions
from turnwatch.runtimes.keys import Keyboard


@pytest.fixture
def typed():
    return []


@pytest.fixture
def keys_at(monkeypatch, tmp_path, typed):
    monkeypatch.setattr(key_controls, "open_sessions", lambda _: OpenSessions(frozenset(), tmp_path.name))
    monkeypatch.setattr(key_controls, "_SETTLES_WITHIN", 0)

    def keys(screen):
        pane = SimpleNamespace(
            name="pane", capture=lambda: SCREENS[screen], press=typed.append, paste=typed.append
        )
        return key_controls.Keys(Keyboard(pane, None, pause=0), None, tmp_path)

    return keys


def answer(keys, action, asked, *waiting):
    order = SimpleNamespace(action=action, text="")
    keys.for_approval([asked, *waiting])[action].send(order, SimpleNamespace(pending=asked))


@pytest.mark.parametrize(
    "text", ["exit", " Quit ", "help", "!ls", "/clear", "$", "& do it", "?", "see @a", "go\\"]
)
def test_a_steer_that_copilot_would_not_send_to_the_model_is_not_typed(keys_at, typed, text):
    with pytest.raises(Refused):
        keys_at("idle").for_session(False)["steer"].send(
            SimpleNamespace(text=text), SimpleNamespace(state="idle")
        )
    assert typed == []


@pytest.mark.parametrize("action", ["approve", "deny"])
def test_a_dialog_that_fits_two_requests_is_answered_for_neither(keys_at, typed, action):
    calls = [request(kind="mcp", serverName="forms", toolName="forms-ask", args={"n": n}) for n in (1, 2)]
    with pytest.raises(Refused, match="could also be that of another"):
        answer(keys_at("mcp"), action, calls[0], replace(calls[1], request="later"))
    assert typed == []


def test_the_request_that_copilot_shows_is_answered_even_if_it_is_not_the_oldest(keys_at, typed):
    older, shown = REQUESTS["path"], replace(REQUESTS["write"], request="later")
    with pytest.raises(Refused, match="asks about request later first"):
        answer(keys_at("write"), "approve", older, shown)
    assert typed == []
    answer(keys_at("write"), "approve", shown, older)
    assert typed == ["1"]
