"""Failures that an earlier bridge tells in two parts.

It closes a call that ends well before the rest of its step with no result, and gives a failure's code and text in a
later notice. Such notices name no call, but come in the order in which the calls were started.
"""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from turnwatch.core.events import CallEnded, CallStarted, Event, Notice, SessionEnded, TurnEnded
from turnwatch.runtimes.decoding import cap

NO_RESULT = "No result yet: other calls of step "
MOST_CALLS = 256
_RESULT = re.compile(
    r"The call that failed earlier gave: (?:error: (internal|[a-z_]+\.[a-z_.]+): )?(.*)", re.DOTALL
)


class LateResults(msgspec.Struct):
    """Holds such a call's end back until its result is known."""

    started: list[str] = []
    held: list[CallEnded] = []

    def join(self, event: Event) -> Sequence[Event]:
        if type(event) is CallStarted:
            self.started.append(event.call)
            cap(self.started, MOST_CALLS)
        elif type(event) is CallEnded and event.call in self.started:
            if event.outcome != "ok" and event.output.startswith(NO_RESULT):
                return self._hold(event)
            self.started.remove(event.call)
        elif type(event) is Notice and self.held and (result := _RESULT.match(event.text)):
            return (replace(self.held.pop(0), code=result[1] or "", output=result[2]),)
        elif type(event) in (TurnEnded, SessionEnded) and self.held and self.held[0].session == event.session:
            held, self.held = self.held, []
            return (*held, event)
        return (event,)

    def _hold(self, end: CallEnded) -> Sequence[Event]:
        places = {call: place for place, call in enumerate(self.started)}
        self.held = sorted([*self.held, end], key=lambda held: places.get(held.call, -1))
        return (CallStarted(end.session, end.time, end.call, background=True),)  # or it would look hung
