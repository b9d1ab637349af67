"""Decoding one connection: pairing answers with their requests, and giving each message to its session."""

from collections.abc import Sequence

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.limits import MOST_OPEN
from turnwatch.core.previews import MESSAGE, preview
from turnwatch.runtimes.acp import updates, wire
from turnwatch.runtimes.acp.agents import dialect_of, short_name
from turnwatch.runtimes.acp.calls import MOST_KEPT
from turnwatch.runtimes.acp.conversation import Conversation, Events, Turn
from turnwatch.runtimes.acp.wire import Json, count_at, id_of, object_at, objects_at, text_at, value_at
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.decoding import cap, unknown_unless

_BY_AGENT = (wire.PERMISSION, wire.UPDATE, "fs/", "terminal/", "elicitation/")
_BY_CLIENT = ("initialize", "authenticate", "logout", "session/", "providers/", wire.STEERING)
_KNOWN = (*_BY_AGENT, *_BY_CLIENT, "_", "$/", "auth/", "quota/", "mcp/", "nes/", "document/")
_AGENT_RESULTS = ("stopReason", "messageId", "sessionId", "protocolVersion")


class Asked(msgspec.Struct, omit_defaults=True):
    """A JSON-RPC request that has no answer yet. Each side numbers its own."""

    id: str
    method: str
    by_client: bool | None  # None if a log does not tell
    session: str = ""
    about: str = ""  # a folder, a steer's text or a terminal


class Connection(Decoder):
    """Both directions of the wire, in the order of their passing."""

    agent: str = ""  # its short name
    agent_version: str = ""
    protocol: int = 1
    takes_steering: bool = False
    hears_client: bool = False  # false for a log of the agent's output alone
    relays_as: str = ""  # how the ids of the relay's own requests begin; empty for a saved log
    opened: int = 0  # sessions so far
    asked: list[Asked] = []
    sessions: dict[str, Conversation] = {}  # the one that was last heard of comes last

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        messages = (
            wire.as_sent(saved) for saved in wire.parse(record) if saved.get("_direction") != "stderr"
        )
        return [event for message in messages for event in self.take(message)]

    def take(self, message: Json, by_client: bool | None = None) -> Events:
        """A saved log does not say who sent a message, so there that is told from the message."""
        if method := text_at(message, "method"):
            if by_client is None and method.startswith((*_BY_AGENT, *_BY_CLIENT)):
                by_client = not method.startswith(_BY_AGENT)
            yield from self._request(method, id_of(message), object_at(message, "params"), by_client)
        elif "result" not in message and "error" not in message:
            yield ev.UnknownRecord(kind="no method")
        elif asked := self._answered_by(message, by_client):
            self.asked.remove(asked)
            yield from self._answer(asked, message)
        elif by_client is None:
            yield from self._answer_to_unseen(message)

    def is_own(self, request_id: str) -> bool:
        return bool(self.relays_as) and request_id.startswith(f'"{self.relays_as}')

    # Sessions

    def session_named(self, params: Json) -> Conversation | None:
        return self.sessions.get(_own_id(params))

    def _open(self, name: str, parent: str = "") -> Events:
        """Afterwards it is among `sessions`."""
        if name not in self.sessions:
            dialect = dialect_of(self.agent)
            version = "" if dialect.is_adapter else self.agent_version
            blind = dialect.blind if self.hears_client else (*dialect.blind, "prompts")
            yield ev.SessionInfo(name, parent=parent, blind=blind, runtime=dialect.runtime, version=version)
            self.opened += 1
            self.sessions[name] = Conversation(name, self.agent, f"{self.source} {self.opened}", parent)
        session = self.sessions[name] = self.sessions.pop(name)
        if parent and not session.parent:  # it spoke before it was announced
            session.parent = parent
            yield ev.SessionInfo(name, parent=parent)
        if len(self.sessions) > MOST_OPEN:
            others = list(self.sessions.values())[:-1]
            del self.sessions[min(others, key=lambda other: (bool(other.turn), not other.parent)).id]

    def _is_replaying(self, name: str) -> bool:
        """A replay comes between the request that takes a session up and its answer."""
        return any(
            asked.session == name if asked.method != "session/fork" else name not in self.sessions
            for asked in self.asked
            if asked.method in wire.OPENINGS
        )

    # Requests and notifications

    def _request(self, method: str, request_id: str, params: Json, by_client: bool | None) -> Events:
        name = _own_id(params)
        if method == "initialize":  # a log may hold one connection after another
            self.asked, self.sessions = [], {}
        self.hears_client |= bool(by_client)
        if request_id:
            self.asked.append(Asked(request_id, method, by_client, name, _about(method, params)))
            cap(self.asked, 4 * MOST_OPEN)
        if method == wire.UPDATE and name:
            yield from self._update(name, object_at(params, "update"))
        elif method == wire.PROMPT and name and request_id:
            yield from self._open(name)
            text = wire.words_of(objects_at(params, "prompt"))
            yield from self.sessions[name].prompted(request_id, text, self.is_own(request_id))
        elif method in (wire.PERMISSION, wire.ELICITATION) and name and request_id:
            yield from self._open(name)
            yield from self.sessions[name].asked(request_id, method, params, bool(self.relays_as))
        elif method == wire.CANCEL:
            for session in self.family_of(name):
                if session.turn:
                    session.turn.cancelling = True
        elif method == wire.WITHDRAW and not by_client:
            for session in self.sessions.values():
                yield from session.closed(id_of(params, "requestId"), None)
        elif not method.startswith(_KNOWN):
            yield ev.UnknownRecord(kind=method)

    def family_of(self, name: str) -> list[Conversation]:
        """A session and the sub-agents below it."""
        family = [self.sessions[name]] if name in self.sessions else []
        for member in family:
            family += [s for s in self.sessions.values() if s.parent == member.id and s.id != name]
        return family

    def _update(self, name: str, update: Json) -> Events:
        kind = text_at(update, "sessionUpdate")
        if kind not in updates.FACTS and self._is_replaying(name):
            return
        if kind == "subagent_update":
            yield from self._sub_agent(name, update)
        elif handler := updates.HANDLERS.get(kind):
            if self._is_replayed_sub_agent(name):
                return
            yield from self._open(name)
            session = self.sessions[name]
            if not (self.hears_client or session.turn) and self.protocol == 1 and kind in updates.WORK:
                yield from session.begin(Turn())
            yield from session.works() if kind in updates.OF_A_TURN else ()
            yield from handler(session, update)
        elif not kind.startswith("_"):
            yield from unknown_unless(kind, updates.SKIPPED)

    def _is_replayed_sub_agent(self, name: str) -> bool:
        """Nobody has opened it, and its announcement was passed over with the rest of a replay."""
        if name in self.sessions or self._is_replaying(name):
            return False
        return any(asked.method in wire.OPENINGS and asked.session for asked in self.asked)

    def _sub_agent(self, parent: str, update: Json) -> Events:
        if (name := _own_id(update)) and name != parent:
            yield from self._open(parent)
            yield from self._open(name, parent)
            cwd = text_at(update, "cwd") or self.sessions[parent].cwd
            yield ev.SessionInfo(name, title=text_at(update, "title"), cwd=cwd)
            yield from self.sessions[name].state_changed(object_at(update, "state"))

    # Answers

    def _answered_by(self, answer: Json, by_client: bool | None) -> Asked | None:
        """Where both sides wait under one id and nothing tells, it is the later request, which holds the other up."""
        result, answer_id = object_at(answer, "result"), id_of(answer)
        if by_client is None and isinstance(result.get("outcome"), dict):
            by_client = True
        elif by_client is None and any(key in result for key in _AGENT_RESULTS):
            by_client = False
        fitting = (a for a in reversed(self.asked) if by_client is None or a.by_client != by_client)
        return next((asked for asked in fitting if asked.id == answer_id), None)

    def _answer(self, asked: Asked, answer: Json) -> Events:
        result, session = object_at(answer, "result"), self.sessions.get(asked.session)
        succeeded = answer.get("error") is None
        if asked.method == "initialize":
            self._initialized(result)
        elif asked.method in wire.OPENINGS and succeeded:
            yield from self._opened(_own_id(result) or asked.session, asked.about, result)
        elif session is None:
            return
        elif asked.method == wire.PROMPT:
            yield from session.answered(asked.id, answer)
        elif asked.method in (wire.PERMISSION, wire.ELICITATION):
            yield from session.closed(asked.id, result)
        elif asked.method == wire.STEERING:
            yield from _steered(session, asked.about, text_at(result, "outcome"))
        elif asked.method in ("terminal/output", "terminal/wait_for_exit"):
            yield from session.terminal_updated(asked.about, result)
        elif asked.method in wire.CLOSINGS and succeeded:
            for member in self.family_of(session.id):
                yield from member.end({"stopReason": "cancelled"})
                yield ev.SessionEnded(self.sessions.pop(member.id).id)
        elif model := updates.model_in(result):
            yield ev.SessionInfo(session.id, model=model)

    def _answer_to_unseen(self, answer: Json) -> Events:
        """The log lacks the client's side, or its start."""
        result = object_at(answer, "result")
        if "protocolVersion" in result:
            self._initialized(result)
        elif name := _own_id(result):
            yield from self._opened(name, "", result)
        elif "stopReason" in result or (answer.get("error") and not self.hears_client):
            roots = [session for session in reversed(self.sessions.values()) if not session.parent]
            session = next((s for s in roots if s.turn and not s.turn.prompt_id), None)
            if session is None and len(roots) == 1 and not self.hears_client:
                session = roots[0]
                yield from session.begin(Turn())
            yield from session.end(result or answer) if session else ()

    def _initialized(self, result: Json) -> None:
        info = object_at(result, "agentInfo") or object_at(result, "info")
        self.agent, self.agent_version = short_name(text_at(info, "name")), preview(text_at(info, "version"))
        self.protocol = count_at(result, "protocolVersion") or 1
        self.takes_steering = value_at(result, "_meta", "steering", "supported") is True

    def _opened(self, name: str, cwd: str, result: Json) -> Events:
        if name:
            yield from self._open(name)
            self.sessions[name].cwd = cwd
            yield ev.SessionInfo(name, cwd=cwd, model=updates.model_in(result))


def _own_id(holder: Json) -> str:
    """Codex puts the parent's id before a sub-agent's."""
    return text_at(holder, "sessionId").rpartition(":subagent:")[2]


def _about(method: str, params: Json) -> str:
    if method == wire.STEERING:
        return preview(wire.words_of(objects_at(params, "prompt")), MOST_KEPT)
    return preview(text_at(params, "cwd" if method in wire.OPENINGS else "terminalId"), MESSAGE)


def _steered(session: Conversation, text: str, outcome: str) -> Events:
    if outcome == "startedNewTurn":
        yield from session.begin(Turn(text=text, steered=True))
    else:
        yield ev.Steer(session.id, 0, text, "delivered" if outcome == "injected" else "dropped")


WIRE = Format(
    "acp/wire",
    version=1,
    decoder=Connection,
    role="stream",
    recognise=lambda records: any(wire.is_acp(wire.as_sent(record)) for record in records),
)
