"""Seeded mutations of recordings and queries, for the property tests and for bench/fuzz.py."""

import json

HOSTILE = "[/bold [@click=app.quit]\x1b]52;c;aGk=\x07\x1b[2J\x9b\u202e界e\u0301\0"
ODD_VALUES = [None, True, 0, -1, 1.5, 10**30, -(10**400), 1e308, "", HOSTILE, "x" * 3000, "0001-01-01T00:00:00+23:59",
              "9999-12-31T23:59:59Z", "{", "[" * 2000, [], {}, [None], [[]], [{}], {"type": 7}, {"": {}}]  # fmt: skip
QUERY_PIECES = ["code:", "since:", "until:", "status:", "session:", "project:", "tool:", "state:", "host:",
                "runtime:", "fatal", "stuck", "-", '"', " ", " ", ",", "*", "?", "[", "%", "_", "\\", "'", "(",
                "llm", "2d", "9" * 30,
                "0", "1e9", "y", ":", "/", ".", "T", "+23:59", "2026-12-01", "0001-01-01", "feb 29", "AND", "NEAR",
                "界", "İ", "²", "٣", "\ud83d", "\0", "\n"]  # fmt: skip


def _places(value):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield value, key
        yield from _places(child)


def _mutate_record(line, rng):
    prefix, brace, rest = line.partition(b"{")
    try:
        record = json.loads(brace + rest)
    except (ValueError, RecursionError):
        return line
    if places := list(_places(record)):
        holder, key = rng.choice(places)
        if rng.random() < 0.25:
            del holder[key]
        elif isinstance(holder[key], str) and rng.random() < 0.4:
            holder[key] += HOSTILE
        elif isinstance(holder[key], int | float) and rng.random() < 0.6:
            holder[key] = rng.choice(ODD_VALUES[2:8])
        else:
            holder[key] = rng.choice(ODD_VALUES)
    return prefix + json.dumps(record).encode()


def mutate(data, rng):
    lines = [line for line in data.split(b"\n") if line]
    for _ in range(rng.choice((3, 10, len(lines)))):
        index, kind = rng.randrange(len(lines)), rng.random()
        line = lines[index]
        if kind < 0.8:
            lines[index] = _mutate_record(line, rng)
        elif kind < 0.87:
            at = rng.randrange(len(line) + 1)
            lines[index] = line[:at] + rng.randbytes(2) + line[at + rng.randrange(20) :]
        elif kind < 0.95:
            lines.insert(rng.randrange(len(lines)), line)
        elif len(lines) > 1:
            del lines[index]
    return b"\n".join(lines) + b"\n"


def odd_query(rng):
    return "".join(rng.choices(QUERY_PIECES, k=rng.randint(1, 6)))
