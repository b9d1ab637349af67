"""What a run asks of a person, and what they answered. A hook may shape either payload as it likes."""

from typing import Any, NamedTuple

from turnwatch.core import events as ev
from turnwatch.runtimes.agent_factory.records import Body
from turnwatch.runtimes.call_details import argument_lines, as_text
from turnwatch.runtimes.decoding import call_text

_BOOKKEEPING = ("call_id", "source_event_seq", "action_id")
_ANSWERS: dict[str, ev.Answer] = {"confirmed": "approved", "rejected": "denied"}


class Call(NamedTuple):
    """A call that has not begun to run, and so may yet be put to a person."""

    tool: str
    arguments: Any
    complete: bool


def opened(session: str, time: float, body: Body, call: Call | None) -> ev.RequestOpened:
    """`call` is the one that the payload names, if this source has shown it."""
    payload = body.payload if isinstance(body.payload, dict) else {}
    complete = body.complete
    questions: tuple[ev.Question, ...] = ()
    if body.kind == "action":
        action = payload.get("action")
        if isinstance(action, dict) and "payload" in action:
            call = Call(as_text(action.get("kind", "")), action["payload"], True)
            payload = _without(action, "kind", "payload") | _without(payload, "action")
        text, lines = _describe(call) if call else (call_text(body.payload)[0], [])
        complete = complete and call is not None and call.complete
        lines += argument_lines(payload, _BOOKKEEPING)
        if not isinstance(body.payload, dict | None):
            lines.append(as_text(body.payload))
    else:
        text = body.payload_text("question") or call_text(body.payload)[0]
        questions = _questions(text, payload.get("options"))
        shown = ("question", "options") if questions else ("question",)
        lines = argument_lines(payload, (*_BOOKKEEPING, *shown))
    return ev.RequestOpened(
        session,
        time,
        body.interaction_id,
        text,
        "approval" if body.kind == "action" else "question",
        body.payload_text("call_id"),
        detail="\n".join(lines),
        questions=questions,
        complete=complete,
    )


def closed(session: str, time: float, body: Body) -> ev.RequestClosed:
    if body.resolution == "answered":
        answer = body.payload_text("answer") or as_text(body.payload)
        return ev.RequestClosed(session, time, body.interaction_id, answers=((answer,),))
    if body.payload_text("reason") == "run_cancelled":  # the platform logs a cancel as a rejection
        return ev.RequestClosed(session, time, body.interaction_id)
    return ev.RequestClosed(session, time, body.interaction_id, _ANSWERS.get(body.resolution, ""))


def _describe(call: Call) -> tuple[str, list[str]]:
    summary, whole = call_text(call.arguments)
    lines = argument_lines(call.arguments) if isinstance(call.arguments, dict) and summary != whole else []
    return f"{call.tool} {summary}", lines


def _questions(text: str, options: object) -> tuple[ev.Question, ...]:
    if isinstance(options, list) and options and all(isinstance(option, str) for option in options):
        return (ev.Question(text, tuple(options)),)
    return ()


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
