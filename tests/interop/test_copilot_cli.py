"""turnwatch against the real GitHub Copilot CLI."""

import re
import shlex
from pathlib import Path

from tests.interop.copilot_cli import bash, environment, start
from tests.interop.harness import Call, Fail, Gate, Reply
from tests.interop.watching import act, errors_of, is_sleeping, session_where, submit
from tests.support.commands import turnwatch
from tests.support.waiting import wait_for
from turnwatch.paths import spool_folder

PAGE = Path(__file__).parents[2] / "docs/runtimes/copilot-cli.md"
FORM = {
    "fruit": {"type": "string", "oneOf": [{"const": "f", "title": "Figs"}, {"const": "p", "title": "Pears"}]},
    "count": {"type": "integer", "title": "How many?"},
}
ASK = Reply(calls=[Call("ask_user", {"message": "Some choices", "requestedSchema": {"properties": FORM}})])


def call(tool, **arguments):
    return Reply(calls=[Call(tool, arguments)])


def delegate():
    return call(
        "task",
        name="look",
        description="Look",
        prompt="Look around",
        agent_type="general-purpose",
        mode="sync",
    )


def asking(text):
    return session_where(fits=lambda session: session["request"] and text in session["request"]["text"])


def test_with_no_set_up_it_is_found_in_its_own_home_and_controlled_by_keys(
    model, tmux, agent_env, project, home
):
    env = environment(model, agent_env | {"COPILOT_HOME": str(home / "elsewhere")}, project)
    pane = start(tmux, env, project, "--allow-tool=shell(sleep)")
    session = session_where(runtime="copilot-cli", state="idle", cwd=str(project))

    todos = "INSERT INTO todos (id, title, status) VALUES ('a', 'A', 'done'), ('b', 'B', 'pending')"
    model.script(
        call("sql", description="Plan", query=todos), call("create", path=f"{project}/a", file_text="figs\n")
    )
    model.script(delegate(), bash("touch b"), Reply("Gave up."), bash("sleep 600"))
    act("steer", session, "Make the files")
    assert "+figs" in asking(f"write {project}/a")["request"]["detail"]
    act("approve", session)
    child = asking("touch b")
    assert (child["parent"], child["title"]) == (session["id"], "look")
    act("deny", child, "--message", "Leave b alone")
    wait_for(lambda: is_sleeping(pane))
    assert any(request.ends_with("Leave b alone") for request in model.requests)
    assert [(project / name).exists() for name in "ab"] == [True, False]

    pane.type("half a thought")
    act("cancel", session)
    wait_for(lambda: not is_sleeping(pane))
    assert "draft" in act("compact", session, outcome="refused")["detail"]
    pane.press("C-u")
    pane.wait_until_gone("half a thought")
    act("compact", session)

    model.script(ASK, Reply("Never.", gate=Gate()))
    act("steer", session, "Ask me")
    asking("Some choices")
    act("cancel", session)  # the first Escape only dismisses the question

    model.clear()
    model.script(Reply("Never.", gate=(gate := Gate())))
    act("steer", session, "Think hard")
    gate.wait_until_reached()
    session_where(state="working", prompts=3)
    act("cancel", session)  # which takes the prompt out of the file
    found = session_where(id=session["id"], state="idle", prompts=2, compactions_ok=1, title="Make the files")
    assert (found["tasks"], found["unknown_records"]) == ({"done": 1, "total": 2}, 0)
    assert "takes keys in tmux pane" in turnwatch("doctor").stdout
    act("terminate", session)
    pane.wait_for_exit()


def test_the_extension_controls_it_outside_tmux_without_the_experimental_flag(
    model, tmux, agent_env, project
):
    install, uninstall = re.findall(r"^    turnwatch (.*?) *#", PAGE.read_text(), re.MULTILINE)[:2]
    assert turnwatch(*shlex.split(install), "--yes").returncode == 0
    env = environment(model, agent_env, project) | {"TMUX": "", "TMUX_PANE": ""}
    pane = start(tmux, env, project, "--allow-tool=shell(sleep)", "--plan")
    session = session_where(runtime="copilot-cli", fits=lambda session: "steer" in session["can"])

    gate = Gate()
    model.script(
        Fail(429, headers={"retry-after": 1}), Reply(calls=[Call("glob", {"pattern": "*"})], gate=gate), ASK
    )
    model.script(call("exit_plan_mode", summary="Buy pears"), bash("touch a"))
    act("steer", session, "Go shopping")
    gate.wait_until_reached()
    session_where(state="retrying")
    assert act("steer", session, "Ask me first")["detail"] == "queued"
    gate.release()
    assert asking("Some choices")["request"]["questions"][0]["options"] == ["Figs", "Pears"]
    act("answer", session, "Pears", "3")
    asking("Buy pears")
    assert model.requests[-1].ends_with("fruit=p, count=3")
    assert act("answer", session, "Accept")["detail"] == "the plan was accepted"

    # Approvals need the user's consent, and until then stay with the terminal.
    asking("touch a")
    pane.wait_for("Do you want to run")
    assert "/turnwatch" in act("approve", session, outcome="refused")["detail"]
    act("cancel", session)
    pane.wait_for("Operation cancelled")
    pane.wait_until_gone("Do you want to run")
    submit(pane, "/turnwatch")
    pane.wait_for("wants elevated permissions")
    pane.press("Enter")
    pane.wait_until_gone("wants elevated permissions")

    model.script(
        bash("sleep 600", mode="async"), delegate(), bash("touch b"), Reply("Made b."), bash("touch c")
    )
    model.script(Fail(400, "Unsupported parameter"))
    act("steer", session, "Start the server")
    pane.wait_for("touch b")  # the user's own dialog opens as ever
    act("approve", asking("touch b"))
    act("deny", asking("touch c"), "--message", "Not c")
    session_where(id=session["id"], state="failed", prompts=2, steers=1)
    assert model.requests[-1].ends_with("Not c")
    assert [(project / name).exists() for name in "abc"] == [False, True, False]
    assert errors_of(session) == [
        ("llm.rate_limit", 429, False),
        ("tool.approval_denied", None, False),
        ("llm.invalid_request", 400, True),
    ]

    model.script(delegate(), Reply("Never.", gate=(gate := Gate())))
    act("steer", session, "Think hard")
    gate.wait_until_reached()
    act("cancel", session)
    session_where(parent=session["id"], last_turn="cancelled")
    assert is_sleeping(pane)  # the earlier turn's server
    act("compact", session)

    # A session that had no prompt leaves no report.
    submit(pane, "/new")
    unused = wait_for(
        lambda: [file for file in spool_folder().glob("*.jsonl") if session["id"] not in file.name]
    )
    submit(pane, "/clear")
    wait_for(lambda: not unused[0].exists())

    assert turnwatch(*shlex.split(uninstall), "--yes").returncode == 0
    assert not Path(env["HOME"], ".copilot/extensions").exists()
