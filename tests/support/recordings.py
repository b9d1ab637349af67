"""The recordings that are files of lines, and a summary of what was read from one."""

import functools
import json

import msgspec

from tests.support.reading import RECORDINGS
from turnwatch.channels.repair import repair
from turnwatch.runtimes import registry


@functools.cache
def by_format():
    found = {}
    for path in sorted(RECORDINGS.rglob("*")):
        if path.suffix in (".jsonl", ".sse"):
            lines = path.read_bytes().split(b"\n")[:40]
            objects = [json.loads(record) for line in lines for record in repair(line).records]
            if objects and (format := registry.recognise(objects)):
                found.setdefault(format.name, []).append(path)
    return found


def samples():
    """For each format, the recording that holds the most lines."""
    return {
        name: max(paths, key=lambda p: p.read_bytes().count(b"\n")) for name, paths in by_format().items()
    }


def outcome(read, skipped=True):
    """What must come out the same however the bytes arrived. Times may come from the file, so they are left out."""
    sessions = {}
    for session in read.sessions:
        counts = msgspec.structs.asdict(session.counts) | ({} if skipped else {"skipped_lines": None})
        timeline = [(item.kind, item.status, item.name) for item in read.items[session.id]]
        sessions[session.id] = (session.parent, session.last_turn, session.context_tokens, counts, timeline)
    return sessions, sorted((error.session, error.key, error.code, error.fatal) for error in read.errors)
