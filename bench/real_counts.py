"""Counts for real Claude Code transcripts, made with none of turnwatch's code.

A fork or a resumed session copies records with their ids, so each id counts once in the whole folder.
"""

import json
from pathlib import Path


def true_counts(folder: Path) -> dict[str, int]:
    calls, compactions, written, size = set(), set(), {}, 0
    for path in folder.rglob("*.jsonl"):
        size += path.stat().st_size
        for record in _records(path):
            if record.get("subtype") == "compact_boundary":
                compactions.add(record["uuid"])
            if record.get("type") not in ("user", "assistant"):
                continue
            message = record["message"]
            for block in message["content"] if isinstance(message["content"], list) else ():
                if block["type"] in ("tool_use", "tool_result"):
                    calls.add(block.get("tool_use_id") or block["id"])
            if usage := message.get("usage"):  # each line of a reply has the count so far
                written[message["id"]] = max(usage["output_tokens"], written.get(message["id"], 0))
    counts = {
        "tool_calls": len(calls),
        "compactions": len(compactions),
        "output_tokens": sum(written.values()),
    }
    return counts | {"bytes": size}


def _records(path: Path):
    with path.open("rb") as lines:
        for line in lines:
            try:
                yield json.loads(line)
            except ValueError:
                continue  # a crash can leave a cut line, which turnwatch skips too
