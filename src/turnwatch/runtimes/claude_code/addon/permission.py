"""The `PermissionRequest` hook: reports the request, and passes on the operator's answer if one comes.

It runs beside Claude Code's own dialog, and whichever is answered first decides.
"""

import errno
import json
import os
import signal
import socket
import sys
import time

from turnwatch.runtimes import hook_sockets
from turnwatch.runtimes.claude_code import requests
from turnwatch.runtimes.claude_code.addon import sockets
from turnwatch.runtimes.claude_code.addon.calls import CallLog, Json
from turnwatch.runtimes.claude_code.addon.notes import Notes
from turnwatch.runtimes.hook_masking import masked

DIALOG_WITHIN = 2.0  # if none has opened by then, Claude Code is waiting for the hook instead
RECORDED_WITHIN = 3.0  # from an answer to its record in the transcript
SETTLED_AFTER = 0.5  # the registry and the transcript lag by less than this
LOOK_EVERY = 0.1
LONGEST_TEXT = 200_000


def relay_request(event: Json, state: str, notes: Notes) -> None:
    # A headless run has no dialog, and would stand still until the hook ends.
    if os.environ.get("CLAUDE_CODE_ENTRYPOINT") != "cli" or "CLAUDE_PID" not in os.environ:
        return
    transcript = event.get("transcript_path") or ""
    if event.get("agent_id"):
        stem = f"{transcript.removesuffix('.jsonl')}/subagents/agent-{event['agent_id']}"
        if not _runs_in_foreground(f"{stem}.meta.json"):
            return  # its dialog opens only once the hooks have ended, so waiting would lock the user out
        transcript = f"{stem}.jsonl"
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    _Request(event, state, notes, CallLog(transcript)).relay()


def _runs_in_foreground(meta_file: str) -> bool:
    try:
        with open(meta_file, "rb") as file:
            return bool(json.load(file).get("requestShape") == "foreground")
    except (OSError, ValueError):
        return False


class _Request:
    """One open dialog. Its id is that of its call."""

    def __init__(self, event: Json, state: str, notes: Notes, calls: CallLog) -> None:
        self._event, self._state, self._notes, self._calls = event, state, notes, calls
        self._tool, self._arguments = event["tool_name"], event["tool_input"]
        self._call = ""
        self._waiting = False  # what the registry last said
        self._gives_up = time.monotonic() + DIALOG_WITHIN

    def relay(self) -> None:
        if (listener := self._claim_call()) is None:
            return
        path, order = sockets.request_socket(self._state, self._notes.session, self._call), None
        try:
            listener.settimeout(LOOK_EVERY)
            self._notes.write("request_opened", request=self._call, call=self._call, **self._describe())
            # Claude Code does not end the hook when the user answers in the terminal.
            while order is None and self._may_be_open():
                order = self._take_order(listener)
        except BaseException:
            self._close()
            raise
        finally:
            os.unlink(path)
            listener.close()
        if order is None:
            self._close()
        else:
            self._decide(order)

    def _may_be_open(self) -> bool:
        """The registry tells only that some dialog is open, and does not change between two that queue."""
        self._calls.update()
        config = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        try:
            with open(f"{config}/sessions/{os.environ['CLAUDE_PID']}.json", "rb") as file:
                entry = json.load(file)
            os.kill(entry["pid"], 0)  # the file outlives a SIGKILL
            self._waiting = (entry.get("sessionId"), entry.get("status")) == (self._notes.session, "waiting")
        except OSError:
            self._waiting = False
        except ValueError:
            pass  # it is being rewritten, so what it last said holds
        if self._waiting:
            self._gives_up = time.monotonic() + (SETTLED_AFTER if self._call else DIALOG_WITHIN)
        return time.monotonic() < self._gives_up and not self._calls.is_decided(self._call)

    def _claim_call(self) -> socket.socket | None:
        """Listens for the request's call, once the dialog is open and the transcript shows that call."""
        loosely_from = time.monotonic() + SETTLED_AFTER
        while self._may_be_open():
            loosely = time.monotonic() > loosely_from
            for call in self._calls.matching(self._tool, self._arguments, loosely) if self._waiting else ():
                try:
                    listener = hook_sockets.listen(
                        sockets.request_socket(self._state, self._notes.session, call)
                    )
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:  # another hook has this call
                        raise
                else:
                    self._call = call
                    return listener
            time.sleep(LOOK_EVERY / 4)
        return None

    def _describe(self) -> Json:
        suggestions = self._event.get("permission_suggestions")
        fields = requests.request_fields(self._tool, self._arguments, suggestions, read=requests.read_file)
        shown: Json = masked({**fields, "cwd": self._event.get("cwd") or ""})
        for name in ("text", "detail"):
            if len(shown.get(name, "")) > LONGEST_TEXT:
                shown |= {name: shown[name][:LONGEST_TEXT], "complete": False}
        return shown

    def _take_order(self, listener: socket.socket) -> Json | None:
        try:
            link, _ = listener.accept()
            with link:
                order = hook_sockets.read_order(link)
                refusal = self._refusal(order)
                hook_sockets.reply(link, refusal)
        except (OSError, ValueError):
            return None  # none came, or its sender has given up on it
        return None if refusal else order

    def _refusal(self, order: Json) -> str:
        is_ours = (order.get("session"), order.get("request")) == (self._notes.session, self._call)
        if not (is_ours and self._may_be_open() and self._waiting):
            return "that request is not waiting"
        if self._tool not in requests.QUESTION_TOOLS:
            return "" if order.get("action") in ("approve", "deny") else "it takes only approve and deny"
        asked = requests.request_fields(self._tool, self._arguments).get("questions", ())
        answers = order.get("answers") if order.get("action") == "answer" else None
        if isinstance(answers, list) and len(answers) == len(asked) and all(map(_is_answer, answers)):
            return ""
        return "it takes one answer for each of its questions"

    def _decide(self, order: Json) -> None:
        action, message, answers = order["action"], str(order.get("text") or ""), order.get("answers") or ()
        decision = requests.decision(self._tool, self._arguments, action, message, answers)
        output = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}
        print(json.dumps(output), flush=True)
        # Claude Code takes the decision once this process has ended, and ignores it if the user was quicker.
        if os.fork():
            return
        os.setsid()
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        deadline, dialog_closed = time.monotonic() + RECORDED_WITHIN, False
        while self._calls.answer(self._tool, self._call) is None and time.monotonic() < deadline:
            time.sleep(LOOK_EVERY / 2)
            self._may_be_open()
            dialog_closed |= not self._waiting
        # A refusal is recorded at once, while some calls that run leave no record until they end.
        self._close({"answer": "approved"} if action == "approve" and dialog_closed else None)

    def _close(self, unless_recorded: Json | None = None) -> None:
        recorded = self._calls.answer(self._tool, self._call)
        fields = (unless_recorded or {}) if recorded is None else recorded
        self._notes.write("request_closed", request=self._call, **masked(fields))


def _is_answer(answer: object) -> bool:
    return isinstance(answer, list) and bool(answer) and all(isinstance(text, str) for text in answer)
