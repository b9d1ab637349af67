"""The JSON objects that scripts rely on. Keys may be added, but never removed or renamed."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from turnwatch.core.actions import Receipt
from turnwatch.core.alerts import Alert
from turnwatch.core.answers import questions_of
from turnwatch.core.events import RequestOpened
from turnwatch.core.requests import kind_of
from turnwatch.core.session import Session
from turnwatch.core.text import clean, one_line, visible

if TYPE_CHECKING:
    from turnwatch.monitor.queries import Group, StoredError

Object = dict[str, Any]


def timestamp(seconds: float) -> str | None:
    if not seconds:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def cleaned(value: Any) -> Any:
    """JSON escapes would carry a terminal escape through `jq -r`, so agent text is cleaned here too."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {key: cleaned(item) if item else item for key, item in value.items()}
    return [cleaned(item) for item in value] if isinstance(value, list | tuple) else value


def session_object(session: Session) -> Object:
    counts = session.counts
    return {
        "id": session.id,
        "runtime": session.key.runtime,
        "host": session.key.host or None,
        "parent": session.parent or None,
        "title": one_line(session.title) or None,
        "cwd": session.cwd or None,
        "branch": session.branch or None,
        "model": session.model or None,
        "state": session.state,
        "activity": session.activity or None,
        "updated": timestamp(session.updated),
        "findings": [
            {
                "kind": f.kind,
                "evidence": f.evidence,
                "advice": f.advice,
                "action": f.action,
                "snoozed": f.snoozed,
            }
            for f in session.findings
        ],
        "can": session.can,
        "turn": session.turn if session.alive is not False else None,
        "pending": session.pending.request if session.pending else None,
        "last_turn": session.last_turn,
        "prompts": counts.prompts,
        "tool_calls": counts.tool_calls,
        "tool_failures": counts.tool_failures,
        "tool_cancels": counts.tool_cancels,
        "steers": counts.steers,
        "compactions_ok": counts.compactions_ok,
        "compactions_failed": counts.compactions_failed,
        "context_tokens": session.context_tokens,
        "context_limit": session.context_limit,
        "input_tokens": session.input_tokens,
        "output_tokens": session.output_tokens,
        "cost": None if session.cost is None else round(session.cost, 6),
        "tasks": {"done": session.tasks[0], "total": session.tasks[1]} if session.tasks else None,
        "quota": [
            {"window": quota.window, "used": quota.used, "resets": timestamp(quota.resets or 0)}
            for quota in session.quota
        ],
        "limit_resets": timestamp(session.limit_resets or 0),
        "skipped_lines": counts.skipped_lines,
        "unknown_records": counts.unknown_records,
        "blind": session.blind,
        "request": request_object(session.pending) if session.pending else None,
        "queued_requests": [request_object(request) for request in session.requests[1:]],
    }


def request_object(request: RequestOpened) -> Object:
    """Hidden characters are spelled out, not removed: a script may approve by this text."""
    questions = [
        {
            "text": visible(question.text),
            "options": [visible(label) for label in question.options],
            "multiple": question.multiple,
            "free_text": question.free_text,
        }
        for question in questions_of(request)
    ]
    return {
        "id": request.request,
        "kind": kind_of(request),
        "text": visible(request.text),
        "detail": visible(request.detail) or None,
        "cwd": visible(request.cwd) or None,
        "options": questions[0]["options"] if questions else [],
        "questions": questions,
        "complete": request.complete,
    }


def error_object(error: "StoredError") -> Object:
    return {
        "id": error.id,
        "time": timestamp(error.time),
        "session": error.session,
        "runtime": error.runtime,
        "host": error.host or None,
        "project": error.project or None,
        "code": error.code,
        "native_code": error.native_code,
        "http_status": error.http_status,
        "retry": error.retry,
        "fatal": bool(error.fatal),
        "inferred": bool(error.inferred),
        "message": error.message or None,
        "tool": error.tool,
    }


def group_object(by: str, group: "Group") -> Object:
    return {
        by: group.value or None,
        "count": group.errors,
        "first": timestamp(group.first),
        "last": timestamp(group.last),
    }


def receipt_object(receipt: Receipt) -> Object:
    return {
        "action": receipt.action,
        "session": receipt.key.id,
        "via": receipt.via,
        "outcome": receipt.outcome,
        "detail": receipt.detail,
    }


def alert_object(alert: Alert) -> Object:
    return {
        "type": "alert",
        "kind": alert.kind,
        "reason": alert.reason or None,
        "text": alert.text,
        "since": timestamp(alert.since),
        "session": session_object(alert.session),
    }
