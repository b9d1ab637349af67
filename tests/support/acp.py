"""Builds ACP messages, and passes them through the mediator."""

import json

from turnwatch.core import events as ev
from turnwatch.core.actions import Order
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.acp import RUNTIME


def line(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


def request(number, method, session="s", **params):
    return line(id=number, method=method, params={"sessionId": session, **params})


def answer(number, **result):
    return line(id=number, result=result)


def update(kind, session="s", /, **fields):
    return line(
        method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    )


def hello(version=1):
    return line(id=0, method="initialize", params={"protocolVersion": version})


def welcome(name="Acme Agent", version=1, **more):
    return answer(0, protocolVersion=version, agentInfo={"name": name, "version": "1.0.0"}, **more)


def prompt(number, text="Work", session="s"):
    return request(number, "session/prompt", session, prompt=[{"type": "text", "text": text}])


def says(text, session="s"):
    return update("agent_message_chunk", session, content={"type": "text", "text": text})


def cancel(session="s"):
    return line(method="session/cancel", params={"sessionId": session})


def permission(number, session="s", kinds=("allow_always", "reject_once", "allow_once"), **call):
    options = [{"optionId": f"{index}-{kind}", "kind": kind} for index, kind in enumerate(kinds)]
    call = {"toolCallId": f"c{number}", "kind": "execute", "rawInput": {"command": "rm x"}} | call
    return request(number, "session/request_permission", session, toolCall=call, options=options)


def chosen(number, option):
    return answer(number, outcome={"outcome": "selected", "optionId": option})


class Wire:
    """Each call returns the messages for the agent, and those for the editor."""

    def __init__(self, *agent, **more):
        self.mediator, self.events = RUNTIME.mediator(hello()), []
        self.editor(hello())
        self.agent(welcome(*agent, **more))
        self.editor(request(1, "session/new", None))
        self.agent(answer(1, sessionId="s"))

    def taken(self, routed):
        self.events += routed.events
        return [
            [json.loads(each) for each in side.splitlines()] for side in (routed.to_agent, routed.to_launcher)
        ]

    def editor(self, sent):
        return self.taken(self.mediator.from_launcher(sent))

    def agent(self, sent):
        return self.taken(self.mediator.from_agent(sent))

    def latest(self, kind):
        return next(event for event in reversed(self.events) if isinstance(event, kind))

    def order(self, action, text="", turn=None, session="s"):
        asked = self.latest(ev.RequestOpened).request if action in ("approve", "deny") else None
        return self.taken(
            self.mediator.carry_out(Order(action, SessionKey("", "", session), text, turn, asked))
        )

    def in_turn(self, action, text=""):
        return self.order(action, text, self.latest(ev.TurnStarted).turn)

    @property
    def offer(self):
        return next(e.agent for e in reversed(self.events) if isinstance(e, ev.SessionInfo) and e.agent)


def busy(*agent, **more):
    wire = Wire(*agent, **more)
    wire.editor(prompt(2))
    return wire
