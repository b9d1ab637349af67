"""What became of actions."""

from collections.abc import Sequence

from textual import events

from turnwatch.core.events import Action
from turnwatch.ui.dialogs.confirm import describe_plans
from turnwatch.ui.dialogs.sheet import Box
from turnwatch.ui.lines import Line, length, wrap
from turnwatch.ui.orders import Plan, Ticket


class Receipts(Box):
    widest = 110

    def __init__(self, tickets: Sequence[Ticket]) -> None:
        super().__init__("Receipts")
        self._tickets = tickets

    def content(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for ticket in self._tickets:
            label, *rest = line = ticket.line()
            whole = "".join(text for text, _ in rest)
            lines += [line] if length(line) <= width else wrap(whole, width, "", label)
        return lines or [[("No action has been taken since turnwatch started.", "muted")]]

    def update(self) -> None:
        self.pane.refill()
        self.fit_box()


class Refusal(Box):
    def __init__(self, action: Action, plans: Sequence[Plan]) -> None:
        super().__init__(f"Cannot {action}")
        self._action, self._plans = action, plans

    def content(self, width: int) -> list[Line]:
        return describe_plans(self._action, self._plans, width)

    async def take_key(self, event: events.Key) -> None:
        if event.key in ("y", "n"):  # typed in answer to the question that was expected
            self.do_back()
        else:
            await super().take_key(event)
