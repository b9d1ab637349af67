"""Builds ACP messages."""

import json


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
