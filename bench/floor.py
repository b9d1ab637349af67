"""The floor for indexing: decode the fields a monitor needs with msgspec, on one core, and store nothing.

floor.py HOME_DIR
"""

import sys
from collections import Counter
from pathlib import Path

import msgspec


class Block(msgspec.Struct, gc=False):
    type: str
    id: str = ""
    name: str = ""
    tool_use_id: str = ""
    is_error: bool = False


class Usage(msgspec.Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0


class Message(msgspec.Struct, gc=False):
    id: str = ""
    content: str | list[Block] = ""
    usage: Usage | None = None


class Line(msgspec.Struct, gc=False):
    type: str
    uuid: str = ""
    timestamp: str = ""
    message: Message | None = None


decode = msgspec.json.Decoder(Line).decode
seen: Counter[str] = Counter()
for path in Path(sys.argv[1]).glob(".claude/projects/*/**/*.jsonl"):
    with path.open("rb", buffering=1 << 20) as lines:
        for raw in lines:
            try:
                message = decode(raw).message
            except msgspec.DecodeError:
                seen["damaged"] += 1
                continue
            if message and not isinstance(message.content, str):
                for block in message.content:
                    seen[block.type] += 1
print(dict(seen))
