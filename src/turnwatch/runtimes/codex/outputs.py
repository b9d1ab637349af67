"""What a call's output says of its outcome. A rollout has no flag for that, and not always an item."""

import re
from typing import NamedTuple

import msgspec

from turnwatch.core.events import CallOutcome

_BODY = "\nOutput:\n"
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)
_ABORTED = re.compile(r"(Wall time: .*\n)?aborted( by user.*)?")
_REJECTIONS = (
    (re.compile(r"unsupported (custom tool )?call"), "tool.not_found"),
    (re.compile(r"failed to parse function arguments|apply_patch verification failed"), "tool.invalid_args"),
    (re.compile(r"(\w+ failed: .*|[\w ]{0,20})rejected by user"), "tool.approval_denied"),
    (re.compile(r"\w+ failed[: ]|unable to |execution error"), "tool.execution"),
)


class Output(NamedTuple):
    outcome: CallOutcome
    text: str
    code: str = ""
    process: str = ""  # the command outlived its wait, and goes on under this id


class _Metadata(msgspec.Struct):
    exit_code: int


class _JsonOutput(msgspec.Struct):
    """From the `shell` tool of older releases."""

    output: str
    metadata: _Metadata


def read_output(text: str) -> Output:
    """Only Codex's own header counts: a command may print anything."""
    header, found, body = text.partition(_BODY)
    if found:
        if running := _RUNNING.search(header):
            return Output("ok", body, process=running[1])
        exited = _EXIT.search(header)
        return Output("failed", body or exited[0]) if exited and exited[1] != "0" else Output("ok", body)
    if _ABORTED.fullmatch(text):
        return Output("cancelled", "")
    for pattern, code in _REJECTIONS:
        if pattern.match(text[:300]):
            return Output("denied" if code == "tool.approval_denied" else "failed", text, code)
    if text.startswith('{"output":'):
        try:
            older = msgspec.json.decode(text, type=_JsonOutput)
        except (msgspec.DecodeError, RecursionError):
            return Output("ok", text)  # some other tool's JSON
        return Output("failed" if older.metadata.exit_code else "ok", older.output)
    return Output("ok", text)
