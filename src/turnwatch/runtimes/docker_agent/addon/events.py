"""What the hook does for each event: it logs it for `hook_log.py`, and passes on the operator's orders."""

import fcntl
import json
import os
import sys
import time

from turnwatch.runtimes.docker_agent.addon import launch, wording
from turnwatch.runtimes.docker_agent.addon.mailbox import (
    LOG_TYPE,
    Mailbox,
    log_name,
    mailboxes,
    remove_abandoned,
    request_name,
)
from turnwatch.runtimes.docker_agent.addon.system import terminal_of
from turnwatch.runtimes.hook_files import append, checksum, is_attended

LONGEST_TEXT = 2000
LONGEST_REQUEST = 400_000
OVERLAP = 5.0  # after Esc, the next run can begin before the last has ended
BETWEEN_REQUESTS = 0.1
_SHOW_A_RUN = ("user_prompt_submit", "turn_start", "permission_request")
_BACKGROUND = "run_background_agent"
_DELEGATING = ("transfer_task", "run_skill", _BACKGROUND)

Json = dict[str, object]


def main(state: str, config: str) -> None:
    event = json.loads(sys.stdin.buffer.read())
    if output := _own_rejection(config, event) or Hook(state, config, event).run():
        print(json.dumps(output))


def _own_rejection(config: str, event: Json) -> Json | None:
    """The agent's own can come before it listens for one, and after a hook's pause often does: then it hangs.

    So this needs no state folder, which may be what is broken.
    """
    asks, agent = event.get("hook_event_name") == "permission_request", str(event.get("agent_name") or "")
    is_certain = asks and launch.rejects_every_request(os.getppid(), config, agent)
    return _verdict("deny", wording.UNATTENDED) if is_certain else None


class Hook:
    """One run of the hook. Docker Agent calls a whole run a session, and each model call a turn."""

    def __init__(self, state: str, config: str, event: Json) -> None:
        self._state, self._config, self._event, self._pid = state, config, event, os.getppid()
        self._name, self._session = self._text("hook_event_name"), self._text("session_id")
        self._boxes = mailboxes(state, self._pid, self._session)

    def run(self) -> Json | None:
        """Returns what the agent is told."""
        # A run is followed even if the hook at its start failed or timed out.
        if self._name == "session_start" or (self._name in _SHOW_A_RUN and not self._boxes):
            self._begin()
        if self._name in ("before_compaction", "after_compaction"):  # a manual one is in no run
            for box in self._boxes:
                box.take("between-steps")
            sizes = ("input_tokens", "output_tokens", "context_limit")
            self._log(**{name: self._event.get(name, 0) for name in ("compaction_reason", *sizes)})
        elif self._boxes:
            return self._in_run(self._boxes[-1])
        return None

    def _in_run(self, box: Mailbox) -> Json | None:
        match self._name:
            case "user_prompt_submit":
                self._log(self._text("prompt"))
                if box.get("about")["route"] == launch.HELD and is_attended(self._state):
                    return {"system_message": wording.HOLDING}
            case "turn_start":
                box.take("between-steps")
                return self._steer(box)
            case "before_llm_call" if box.is_cancelled:
                self._log()
                return {"decision": "block", "reason": wording.CANCELLED}
            case "permission_request":
                return self._ask(box)
            case "on_tool_approval_decision":
                self._decided(box)
            case "post_tool_use":
                failed = bool(self._event.get("tool_error"))
                self._log(self._text("tool_response"), **self._call(), failed=failed)
            case "on_error":
                self._log(error=_masked(self._text("notification_message")))
            case "session_end":
                self._end()
            case "stop":
                self._log(self._text("stop_response"))
            case "turn_end":
                box.put("between-steps", since=str(time.time()))
                self._log(reason=self._text("reason"))
        return None

    # Runs

    def _begin(self) -> None:
        remove_abandoned(self._state)
        task = self._claim_task()
        route = task.get("route") or launch.approval_route(self._pid, self._config)
        box = Mailbox.create(self._state, self._pid, self._session)
        box.put("about", route=route, root=task.get("root", ""))
        self._boxes.append(box)
        self._log(
            task.get("text", ""),
            type=LOG_TYPE + "session_start",
            turn=box.turn,
            route=route,
            cwd=self._text("cwd"),
            agent=self._text("agent_name"),
            parent=task.get("session", ""),
            call=task.get("call", ""),
        )

    def _claim_task(self) -> dict[str, str]:
        """No event names a sub-session's parent until it ends, so the call that starts it leaves word."""
        for box in [] if self._boxes else mailboxes(self._state, self._pid):
            for name in box.names(f"task-{checksum(self._text('agent_name'))}-"):
                if time.time() - float(box.get(name).get("time", 0)) < OVERLAP and (task := box.take(name)):
                    return task
        return {}

    def _end(self) -> None:
        overlaps = time.time() - int(self._boxes[-1].turn) / 1000 < OVERLAP
        for box in self._boxes[:1] if overlaps else self._boxes:
            self._log(turn=box.turn, steers=[_masked(steer["text"]) for steer in box.close()])

    def _steer(self, box: Mailbox) -> Json | None:
        """The agent stores none of this context, so each model call gets all of the turn's steers again."""
        taken = [] if box.is_cancelled else box.names("steer-")
        steers = [box.get(name) for name in taken]
        self._log(steers=[_masked(steer["text"]) for steer in steers])
        for name, steer in zip(taken, steers, strict=True):
            box.put(f"told-{name}", **steer)
            box.take(name)
        told = "\n\n".join(wording.STEER + box.get(name)["text"] for name in box.names("told-"))
        return {"hook_specific_output": {"additional_context": told}} if told else None

    # Calls

    def _ask(self, box: Mailbox) -> Json | None:
        route, call, tag = box.get("about")["route"], self._text("tool_use_id"), os.urandom(3).hex()
        box.put(request_name(call), call=call, tag=tag)  # first, so that a cancel either sees it or is seen
        if box.is_cancelled:
            return _verdict("deny", wording.CANCELLED)
        # The stream alone knows which of several requests its route would answer.
        if route == launch.STREAMED:
            return None
        if route == launch.HELD and is_attended(self._state):
            return self._hold(box, call)
        _await_turn_to_ask(box)
        self._log_request()
        return {"hook_specific_output": {"metadata": {wording.TAG: tag}}} if route == launch.KEYS else None

    def _hold(self, box: Mailbox, call: str) -> Json | None:
        from turnwatch.runtimes.docker_agent.addon.holding import Hold

        hold = Hold(self._state, box, call, terminal_of(self._pid))
        self._log_request()
        if not (order := hold.wait()):
            return _verdict("deny", wording.CANCELLED) if box.is_cancelled else None
        if order["action"] == "approve":
            return _verdict("allow", "")
        return _verdict("deny", f"{wording.DENIED} {order.get('text') or ''}".strip())

    def _log_request(self) -> None:
        # The agent leaves out arguments that it cannot parse, though it may yet repair and run them.
        arguments = json.dumps(self._arguments(), ensure_ascii=False)
        complete = isinstance(self._event.get("tool_input"), dict) and len(arguments) <= LONGEST_REQUEST
        self._log(**self._call(), arguments=arguments[:LONGEST_REQUEST], complete=complete)

    def _decided(self, box: Mailbox) -> None:
        call, decision = self._text("tool_use_id"), self._text("approval_decision")
        box.take(request_name(call))
        if decision == "allow" and self._text("tool_name") in _DELEGATING:
            self._leave_task(box)
        if decision == "deny" and box.is_cancelled:
            decision = "canceled"
        source = self._text("approval_source")
        self._log(**self._call(), decision=decision, source=source, arguments=_brief(self._arguments()))

    def _leave_task(self, box: Mailbox) -> None:
        given = self._event.get("tool_input")
        given = given if isinstance(given, dict) else {}
        agent, route = str(given.get("agent") or self._text("agent_name")), box.get("about")["route"]
        task = {"session": self._session, "text": str(given.get("task", "")), "time": str(time.time())}
        if self._text("tool_name") == _BACKGROUND:  # it outlives the turn, and has no dialog
            task["route"] = route if route == launch.STREAMED else launch.SHOWN
        else:
            task |= {"route": route, "root": box.root.path, "call": self._text("tool_use_id")}
        box.put(f"task-{checksum(agent)}-{time.time_ns()}", **task)

    # The event and the log

    def _text(self, name: str) -> str:
        return str(self._event.get(name) or "")

    def _call(self) -> dict[str, str]:
        return {"call": self._text("tool_use_id"), "tool": self._text("tool_name")}

    def _arguments(self) -> Json:
        from turnwatch.runtimes.hook_masking import masked

        given = self._event.get("tool_input")
        return dict(masked(given)) if isinstance(given, dict) else {}

    def _log(self, text: str = "", /, **fields: object) -> None:
        fields["text"] = text and _masked(text)
        record = {"type": LOG_TYPE + self._name, "session": self._session, "time": time.time()}
        told = {name: value for name, value in fields.items() if value}
        append(f"{self._state}/spool/{log_name(self._pid)}", [record | told])


def _masked(text: str) -> str:
    from turnwatch.core.secrets import mask

    return mask(text)[:LONGEST_TEXT]


def _brief(arguments: Json) -> str:
    """Enough to name a call. The database has all of it."""
    kept = {name: value for name, value in arguments.items() if not isinstance(value, list | dict)}
    return json.dumps({name: v[:LONGEST_TEXT] if isinstance(v, str) else v for name, v in kept.items()})


def _verdict(decision: str, reason: str) -> Json:
    return {"hook_specific_output": {"permission_decision": decision, "permission_decision_reason": reason}}


def _await_turn_to_ask(box: Mailbox) -> None:
    """A reply's calls ask at once, and get their dialogs in the order in which these hooks end.

    Spaced out, that is the order of the log, so the first request shown is the one on screen.
    """
    lock = os.open(box.path, os.O_RDONLY)  # freed as this process ends
    fcntl.flock(lock, fcntl.LOCK_EX)
    if len(box.names("asked-")) > 1:
        time.sleep(BETWEEN_REQUESTS)
