import json
import sqlite3
from contextlib import closing

from tests.support.reading import RECORDINGS

FOLDER = RECORDINGS / "docker-agent"


def database(name, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((FOLDER / f"{name}.db.sql").read_text())
    return path


def events(name):
    lines = (FOLDER / f"{name}.events.sse").read_text().split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def until(records, kind, count=1):
    """Up to and including the `count`th event of a type."""
    return records[: [index for index, record in enumerate(records) if record["type"] == kind][count - 1] + 1]


def saved(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path
