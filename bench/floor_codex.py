"""The floor for indexing Codex's rollouts, like floor.py for Claude Code's transcripts.

floor_codex.py HOME_DIR
"""

import sys
from collections import Counter
from pathlib import Path

import msgspec


class Usage(msgspec.Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0


class Info(msgspec.Struct, gc=False):
    last_token_usage: Usage | None = None


class Payload(msgspec.Struct, gc=False):
    type: str = ""
    call_id: str = ""
    name: str = ""
    output: str = ""  # only its text tells whether a call failed
    info: Info | None = None


class Line(msgspec.Struct, gc=False):
    type: str
    timestamp: str
    payload: Payload


decode = msgspec.json.Decoder(Line).decode
seen: Counter[str] = Counter()
for path in Path(sys.argv[1]).glob(".codex/sessions/**/*.jsonl"):
    with path.open("rb", buffering=1 << 20) as lines:
        for raw in lines:
            seen[decode(raw).payload.type] += 1
print(dict(seen))
