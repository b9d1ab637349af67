"""Report a Python agent to turnwatch, and let its operator cancel, steer, compact, approve and answer.

    with emit.Session("billing", accepts=["cancel", "steer"]) as session:
        with session.turn("Make the tests pass") as turn:
            messages += turn.checkpoint()
            with turn.call("shell", {"command": "pytest"}) as call:
                call.output = run("pytest")

Where a framework owns the loop, `session.start_turn` gives the same with start and end calls.
No fault in here breaks the agent: it goes to the `turnwatch.emit` logger. The manual is docs/emit.md.
"""

from turnwatch.emit._open_turn import OpenTurn
from turnwatch.emit._orders import Approval, Steer
from turnwatch.emit._session import Session
from turnwatch.emit._turn import AsyncTurn, Turn
from turnwatch.emit._work import Call, Cancelled, Compaction

__all__ = ["Approval", "AsyncTurn", "Call", "Cancelled", "Compaction", "OpenTurn", "Session", "Steer", "Turn"]
