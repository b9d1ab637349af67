"""Following a rollout's tool calls, each of which is told up to three times: call, item and output."""

import contextlib
import re

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.codex.items import Item, plain_command, text_of
from turnwatch.runtimes.codex.outputs import read_output
from turnwatch.runtimes.codex.rollout_records import Payload
from turnwatch.runtimes.decoding import call_text

MOST_OPEN = 256
_POLLED = re.compile(r'"session_id":(\d+)')
_TYPES = re.compile(r'"chars":"[^"]')
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.*)$", re.MULTILINE)


class _ShellCall(msgspec.Struct):
    command: list[str]


class Command(msgspec.Struct):
    """One that outlived its wait. The model polls it with `write_stdin`, or leaves it running."""

    call: str
    summary: str
    awaited: bool = True


class Calls(msgspec.Struct):
    open: dict[str, str] = {}  # call -> its summary
    polls: dict[str, str] = {}  # open `write_stdin` call -> the command's call
    commands: dict[str, Command] = {}  # by process id

    def start(self, thread: str, time: float, payload: Payload) -> list[ev.Event]:
        call, tool = payload.call_id or payload.id or "", payload.name or "shell"
        summary, arguments = _describe(payload)
        polled = _POLLED.search(arguments) if tool == "write_stdin" else None
        events: list[ev.Event] = []
        if polled and (command := self.commands.get(polled[1])):
            self.polls[call], summary = command.call, command.summary
            if command.awaited and not _TYPES.search(arguments):
                arguments = ""  # waiting for a quiet build is no loop; if it hangs, its own call shows that
        else:
            for command in self.commands.values():
                if command.awaited:
                    command.awaited = False
                    events.append(ev.CallStarted(thread, time, command.call, background=True))
        self.open[call] = summary[:200]
        for kept in (self.open, self.polls, self.commands):
            if len(kept) > MOST_OPEN:
                del kept[next(iter(kept))]
        return [*events, ev.CallStarted(thread, time, call, tool, summary, arguments)]

    def output(self, thread: str, time: float, payload: Payload, items_follow: bool) -> list[ev.Event]:
        call = payload.call_id or ""
        outcome, text, code, process = read_output(text_of(payload.output))
        if polled := self.polls.pop(call, None):
            # The command's own item reports its exit status.
            ended = ev.CallEnded(
                thread, time, call, "ok" if outcome == "failed" and not code else outcome, text, code
            )
            self.open.pop(call, None)
            return [ended, ev.Progress(thread, time, polled)] if text else [ended]
        if process and items_follow and call in self.open:
            self.commands[process] = Command(call, self.open[call])
            return [ev.Progress(thread, time, call)] if text else []
        self.open.pop(call, None)
        return [ev.CallEnded(thread, time, call, outcome, text, code)]

    def item(self, thread: str, time: float, item: Item, started: float, late: bool) -> list[ev.Event]:
        ended = item.ended(thread, time, item.id, late)
        if self.open.pop(item.id, None) is None:
            # Such as the user's own `!command`. One that ends late was told already, as aborted.
            return [] if late else [item.started(thread, started, item.id), ended]
        if self.commands:
            self.commands = {key: kept for key, kept in self.commands.items() if kept.call != item.id}
        return [ended]


def _describe(payload: Payload) -> tuple[str, str]:
    given = payload.arguments or payload.input or payload.action
    summary, arguments = call_text(given)
    if payload.name == "apply_patch" and (files := _PATCHED.findall(summary)):
        return ", ".join(files), arguments
    if summary.startswith("{") and '"command":[' in summary:  # the `shell` tool of older releases
        with contextlib.suppress(msgspec.DecodeError):  # the model's fault, which the call's output reports
            return plain_command(msgspec.json.decode(summary, type=_ShellCall).command), arguments
    return summary, arguments
