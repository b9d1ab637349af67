"""Reading the native protocol: a header, then events as they are."""

from collections.abc import Sequence
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from turnwatch.core.codes import classify_model_error
from turnwatch.core.events import (
    Agent,
    Event,
    Failure,
    Prompt,
    RequestOpened,
    SessionInfo,
    TurnEnded,
    TurnStarted,
    UnknownRecord,
)
from turnwatch.protocol.messages import VERSION, Header
from turnwatch.protocol.spool_file import was_shortened
from turnwatch.runtimes.api import Decoder, Format, Unreadable
from turnwatch.runtimes.decoding import call_text, parse_time

IN_MILLISECONDS = 1e11  # as seconds, this is past the year 5000
MOST_INTRODUCED = 64  # introducing a session again is harmless
RESTARTED = "The agent's process ended during this turn, and another took the session over"


_decode_line = msgspec.json.Decoder(Event | Header).decode
_TEXT_KEYS = {
    kind.__struct_config__.tag: {
        name for name, hint in kind.__annotations__.items() if hint in (str, str | None)
    }
    | {"session"}
    for kind in get_args(Event | Header)
}
_TIME_KEYS = ("time", "retry_at", "started")
_TURN_EDGES = (TurnStarted, Prompt, TurnEnded)


class NativeDecoder(Decoder):
    """Decodes a spool file. Its latest header applies to every session in it."""

    header: Header = msgspec.field(default_factory=lambda: Header(VERSION))
    introduced: list[str] = []
    in_turn: bool = False  # of the header's session
    restart_key: str = ""  # of the error that ended an interrupted turn, until the next turn begins or ends

    def decode(self, record: bytes) -> Sequence[Event]:
        try:
            line: Event | Header = _decode_line(record)
        except msgspec.ValidationError:
            line = self._loosely(record)
        if type(line) is UnknownRecord:
            return (UnknownRecord(kind=line.kind),)
        if line.time > IN_MILLISECONDS:
            line = replace(line, time=line.time / 1000)
        if isinstance(line, Header):
            if line.version > VERSION:
                raise Unreadable(f"it speaks protocol version {line.version}: upgrade turnwatch to read it")
            earlier, self.header, self.introduced = self.header, line, []
            events: list[Event] = (
                [self._introduce(SessionInfo(line.session, line.time))] if line.session else []
            )
            other_process = (earlier.pid, earlier.pid_start) != (line.pid, line.pid_start)
            if other_process and earlier.pid and line.role == "record" and earlier.session == line.session:
                events += self.end_interrupted(line.session or self.fallback_id, line.time)
            return events
        if isinstance(line, Failure) and line.code == "unknown" and line.http_status:
            code, inferred = classify_model_error(line.http_status, line.native_code or "", line.message)
            line = replace(line, code=code, inferred=inferred)
        if type(line) is RequestOpened and was_shortened(line.text):  # by an earlier version of `emit`
            line = replace(line, complete=False)
        if not line.session:
            line = replace(line, session=self.header.session or self.fallback_id)
        if type(line) in _TURN_EDGES and line.session == (self.header.session or self.fallback_id):
            self.in_turn, self.restart_key = type(line) is not TurnEnded, ""
        if self.restart_key and isinstance(line, Failure) and line.fatal:
            line = replace(line, key=self.restart_key)  # the agent's own word on the same end
        if isinstance(line, SessionInfo) and (line.agent or line.session not in self.introduced):
            return (self._introduce(line),)
        if line.session in self.introduced:
            return (line,)
        return (self._introduce(SessionInfo(line.session, line.time)), line)

    def _loosely(self, record: bytes) -> Event | Header:
        """As other languages write it: null for what is absent, a date for a time, and any value for a text."""
        fields = msgspec.json.decode(record, type=dict[str, Any])
        kind = msgspec.convert(fields.get("type"), str)
        if kind not in _TEXT_KEYS:
            return UnknownRecord(kind=kind)
        given = {key: value for key, value in fields.items() if value is not None}
        if kind == "call_started" and isinstance(given.get("arguments"), dict):
            given.setdefault("summary", call_text(given["arguments"])[0])
        for key in _TEXT_KEYS[kind].intersection(given):
            if not isinstance(given[key], str):
                given[key] = msgspec.json.encode(given[key], order="deterministic").decode()
        for key in _TIME_KEYS:
            if isinstance(stamp := given.get(key), str) and ":" in stamp:
                given[key] = parse_time(stamp) or stamp
        for window in given["quota"] if isinstance(given.get("quota"), list) else ():
            if isinstance(window, dict) and isinstance(stamp := window.get("resets"), str) and ":" in stamp:
                window["resets"] = parse_time(stamp) or stamp
        try:
            line: Event | Header = msgspec.convert(given, Event | Header, strict=False)
        except msgspec.ValidationError as error:
            if kind == "turnwatch" and not self.introduced and self.header == Header(VERSION):
                raise Unreadable(f"its header is wrong: {error}") from error
            raise
        return line

    def end_interrupted(self, session: str, time: float) -> Sequence[Event]:
        """Fails the turn that a dead process left open, which would look alive again under the new one."""
        if not self.in_turn:
            return ()
        self.in_turn, self.restart_key = False, f"restart@{self.header.pid}.{time}"
        failure = Failure(session, time, "internal", RESTARTED, self.restart_key, fatal=True)
        return failure, TurnEnded(session, time, "failed")

    def _introduce(self, info: SessionInfo) -> SessionInfo:
        """Adds what the header says of every session in the file."""
        header = self.header
        self.introduced = [*self.introduced[1 - MOST_INTRODUCED :], info.session]
        agent = None
        if header.pid or header.socket:
            own = info.agent or Agent(actions=header.actions)
            reach = (header.socket, own.actions, header.warnings | own.warnings)
            agent = Agent(header.pid, header.pid_start, *reach, header.time, header.pid_namespace)
            agent = replace(agent, hint=own.hint, barred=own.barred, unreachable=own.unreachable)
        return replace(
            info,
            agent=agent,
            runtime=info.runtime or header.runtime,
            role=info.role or header.role,
            blind=(header.blind or None) if info.blind is None else info.blind,
        )


def _has_own_format(header: dict[str, Any]) -> bool:
    """An `extension` names a format that builds on this one. Ovo's bridge has such a format, but writes no name."""
    return "extension" in header or header.get("runtime") == "ovo"


PROTOCOL = Format(
    "native/protocol",
    version=2,
    decoder=NativeDecoder,
    role="record",
    recognise=lambda records: any(r.get("type") == "turnwatch" and not _has_own_format(r) for r in records),
)
