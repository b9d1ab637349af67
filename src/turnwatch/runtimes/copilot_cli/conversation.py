"""The turns of one agent, the main one or a sub-agent. Copilot records no end of a prompt, so that is inferred.

What Copilot calls a turn is one model call with its tools. Here that is a step.
"""

from typing import Literal

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.copilot_cli.records import AssistantMessage, UserMessage

ABORT_FOLLOWS_WITHIN = 2.0  # seconds after the end of the step that it cut short
_TYPED = ("user", "command")  # how the `source` of a person's message begins, if it has one


class Conversation(msgspec.Struct, omit_defaults=True):
    """Where one agent's turn stands. A turn's id is that of the record that began it."""

    session: str = ""
    parent: str = ""
    model: str = ""
    turn: Literal["none", "unprompted", "running", "completed", "stopped"] = "none"
    ended: float = 0.0
    step: Literal["none", "asking", "answered", "calling"] = "none"
    woken_by: str = ""  # a notification since the last turn, which is the prompt of any work that follows

    @property
    def is_running(self) -> bool:
        return self.turn in ("unprompted", "running")

    def user_message(self, time: float, key: str, said: UserMessage) -> list[ev.Event]:
        text = said.content or ""
        injected = bool(said.source) and not (self.parent or (said.source or "").startswith(_TYPED))
        # Versions without `delivery` put a steer at the start of a step.
        steers = said.delivery == "steering" or (said.delivery is None and self.step == "asking")
        if injected and self.turn == "running" and said.delivery != "queued":
            return []  # such as a skill's text
        if steers and self.turn in ("running", "completed"):
            steer = [] if injected else [ev.Steer(self.session, time, text, key=key)]
            return [*self.work(time, key), *steer]
        events: list[ev.Event] = (
            [] if self.turn == "unprompted" else [ev.TurnStarted(self.session, time, key)]
        )
        self.turn, self.woken_by = "running", ""
        if said.is_autopilot_continuation:
            text, injected = text or "Autopilot goes on", True
        return [*events, ev.Prompt(self.session, time, text, key, automatic=injected)]

    def notified(self, time: float, text: str) -> list[ev.Event]:
        text = text.removeprefix("<system_notification>").removesuffix("</system_notification>").strip()
        if not self.is_running:
            self.woken_by = text[:200]
        return [ev.Notice(self.session, time, text)]

    def work(self, time: float, key: str) -> list[ev.Event]:
        """Opens a turn for work that no prompt began, or takes back an end that was only inferred."""
        if self.is_running:
            return []
        before, cause = self.turn, self.woken_by
        self.turn, self.woken_by = "running", ""
        if cause:
            return [ev.TurnStarted(self.session, time, key), ev.Prompt(self.session, time, cause, key, True)]
        if before == "completed":
            return [ev.TurnStarted(self.session, time, resumed=True)]
        self.turn = "unprompted"
        return [ev.TurnStarted(self.session, time, key)]

    def step_started(self, time: float, key: str) -> list[ev.Event]:
        self.step = "asking"
        return self.work(time, key)

    def assistant_message(self, time: float, key: str, said: AssistantMessage) -> list[ev.Event]:
        # What was under way at a cancel may be written after it.
        events = [] if self.turn == "stopped" and not self.woken_by else self.work(time, key)
        if self.turn == "unprompted":
            self.turn = "running"
        # One response may come as several messages.
        was_calling = self.step == "calling" and (said.chunk_count or 1) > 1
        self.step = "calling" if said.tool_requests or was_calling else "answered"
        events += self.uses(time, said.model)
        if said.content and said.content.strip():
            events.append(ev.Reply(self.session, time, said.content, key))
        elif not said.tool_requests and not said.chunk_count:
            events.append(ev.EmptyStep(self.session, time))
        return events

    def step_ended(self, time: float) -> list[ev.Event]:
        """After a step with no message, an error or an abort follows."""
        answered, self.step = self.step == "answered", "none"
        return self.end(time, "completed") if answered else []

    def aborted(self, time: float) -> list[ev.Event]:
        """An abort can also stop background commands, long after their turn."""
        if self.turn == "completed" and time - self.ended < ABORT_FOLLOWS_WITHIN:
            self.turn = "running"
        return self.end(time, "cancelled")

    def end(self, time: float, outcome: ev.TurnOutcome) -> list[ev.Event]:
        if not self.is_running:
            return []
        self.turn, self.ended, self.step = "completed" if outcome == "completed" else "stopped", time, "none"
        return [ev.TurnEnded(self.session, time, outcome)]

    def uses(self, time: float, model: str | None) -> list[ev.Event]:
        if not model or model == self.model:
            return []
        self.model = model
        return [ev.SessionInfo(self.session, time, model=model)]
