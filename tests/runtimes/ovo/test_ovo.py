import json

import pytest

from tests.support.commands import objects
from tests.support.reading import RECORDINGS, read
from turnwatch.core.codes import look_up
from turnwatch.runtimes.ovo import RUNTIME

OVO = RECORDINGS / "ovo"
PROVIDER = "llm.provider"
# Scenario: last turn, counts, and the codes of its errors through the bridge and in the plain events.
SCENARIOS = {
    "tools": (
        "completed",
        {"tool_calls": 3, "tool_failures": 2},
        ["tool.invalid_args", "tool.not_found"],
        ["tool.execution", "tool.denied"],
    ),
    "cancel": ("cancelled", {"tool_calls": 2, "tool_cancels": 1, "tool_failures": 0}, [], []),
    "cancel_model": ("cancelled", {"tool_calls": 0}, [], []),
    "steer": ("completed", {"steers": 1}, [], []),
    "threshold": ("completed", {"compactions_ok": 1}, [], []),
    "retry": ("completed", {}, [PROVIDER] * 2, []),
    "give_up": ("failed", {}, [PROVIDER] * 3, [PROVIDER]),
    "auth": ("failed", {}, ["llm.auth"] * 2, ["llm.auth"]),
    "loop": ("failed", {"tool_failures": 0}, ["runtime.stationarity"], ["runtime.stationarity"]),
    "overflow": (
        "failed",
        {"compactions_ok": 1},
        ["llm.context_overflow", "compaction.overflow"],
        ["compaction.overflow"],
    ),
    "broken_compaction": ("completed", {}, ["compaction.failed"], []),
    "subagent": ("completed", {"tool_calls": 1}, [], []),
    "subagent_cancel": ("cancelled", {"tool_cancels": 1}, [], []),
}


@pytest.mark.parametrize("kind", ["spool", "events"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_recording(name, kind):
    last_turn, counts, bridged, plain = SCENARIOS[name]
    found = read(OVO / f"{name}.{kind}.jsonl")
    session = found.root
    assert (session.key.runtime, session.last_turn, session.counts.skipped_lines) == ("ovo", last_turn, 0)
    assert {key: getattr(session.counts, key) for key in counts} == counts
    assert [error.code for error in found.errors] == (bridged if kind == "spool" else plain)
    if last_turn == "failed":
        assert [error.fatal for error in found.errors] == [False] * (len(found.errors) - 1) + [True]


@pytest.mark.parametrize("kind", ["spool", "events"])
def test_a_sub_agent_hangs_from_the_call_that_spawned_it(kind):
    found = read(OVO / f"subagent.{kind}.jsonl")
    parent, child = found.sessions
    assert (child.parent, child.title, child.counts.tool_calls) == (parent.id, "adder", 1)
    assert child.parent_call in parent.sightings[0].view.finished_calls


@pytest.mark.parametrize(
    ("name", "attempt"),
    [
        ("compact", ("manual", "ok")),
        ("overflow", ("overflow", "ok")),
        ("broken_compaction", ("threshold", "failed")),
    ],
)
def test_the_bridge_tells_of_every_compaction(name, attempt):
    assert [(c.trigger, c.outcome) for c in read(OVO / f"{name}.spool.jsonl").root.compactions] == [attempt]


class Log:
    def __init__(self, path):
        self.path, self.seqs = path, {}

    def add(self, run, kind, envelope=(), **fields):
        seq = self.seqs[run] = self.seqs.get(run, -1) + 1
        with self.path.open("a") as file:
            print(
                json.dumps({"run_id": run, "seq": seq, **dict(envelope), "kind": {"type": kind, **fields}}),
                file=file,
            )

    def turn(self, run, *call_failures):
        self.add(run, "turn_started")
        for is_error in call_failures:
            self.add(run, "step_started", step=1)
            for kind in ("tool_call_planned", "tool_execution_start", "tool_execution_end"):
                self.add(run, kind, id="call_0", name="calc", is_error=is_error)
        self.add(run, "turn_finished", steps=1, cancelled=False)


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "events.jsonl")


def test_every_code_is_taken_in_every_spelling_and_a_new_one_still_shows(log):
    expected = []
    for code, spellings in [*RUNTIME.spellings.items(), ("unknown", ["llm.brand_new"])]:
        for spelling in spellings:
            log.add(spelling, "turn_started")
            log.add(spelling, "turn_aborted", reason=spelling)
            if code not in ("runtime.cancelled", "llm.cancelled", "host.cancelled", "workflow.cancelled"):
                expected.append((code, spelling, look_up(code).retry))
    assert len(RUNTIME.spellings) == 50
    errors = read(log.path).errors
    assert sorted((error.code, error.native_code, error.retry) for error in errors) == sorted(expected)


def test_repeated_run_and_call_ids_are_separate_turns_and_calls(log):
    log.turn("one-bus", True, True)
    log.turn("one-bus", True)
    found = read(log.path)
    assert (found.root.counts.tool_calls, len(found.errors)) == (3, 3)
    assert found.root.sightings[0].view.turn.number == 2


def test_a_run_that_goes_on_under_another_is_its_own_session(log):
    log.add("a", "turn_started")
    log.add("b", "turn_started")
    log.add("a", "turn_aborted", reason="deadline")
    assert sorted(session.last_turn for session in read(log.path).sessions) == ["failed", "running"]


def test_a_failed_call_does_not_look_hung_beside_one_that_is(log):
    log.add("a", "turn_started")
    for call in ("quick", "slow"):
        log.add("a", "tool_execution_start", id=call, name=call)
    log.add("a", "tool_execution_end", id="quick", name="quick", is_error=True)
    log.add("a", "added_upstream", text=["of", "another", "shape"])
    session = read(log.path).root
    assert [call.tool for call in session.calls] == ["slow"]
    assert (session.counts.tool_failures, session.counts.skipped_lines) == (1, 0)


def test_a_workflows_child_that_cannot_start_is_an_error(log):
    log.add("flow", "spawn_started", {"depth": 0}, child_agent_id="child", depth=0)
    log.add("flow", "spawn_finished", {"depth": 0}, child_agent_id="child", success=False, cancelled=False)
    found = read(log.path)
    assert [(session.id, session.parent) for session in found.sessions] == [("flow", ""), ("child", "flow")]
    assert [error.code for error in found.errors] == ["host.spawn"]


def test_events_are_read_from_a_pipe():
    [session] = objects("sessions", "-", stdin=(OVO / "auth.events.jsonl").read_bytes())
    assert (session["runtime"], session["state"]) == ("ovo", "failed") and "retries" in session["blind"]
