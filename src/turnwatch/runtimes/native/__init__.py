"""Agents that speak turnwatch's own protocol, described in docs/protocol.md."""

from collections.abc import Iterable, Mapping, Sequence

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.paths import spool_folder
from turnwatch.runtimes.api import Check, Folder, Presence, Runtime, Source
from turnwatch.runtimes.native.control import Agents
from turnwatch.runtimes.native.decode import PROTOCOL
from turnwatch.runtimes.presence_cache import PresenceCache


class Native(Runtime):
    """The runtime that watches the spool folder."""

    name = "native"
    formats = (PROTOCOL,)
    probes_each_alone = True

    def __init__(self) -> None:
        self._cache = PresenceCache()

    def discover(self) -> Iterable[Source]:
        return [Folder(spool_folder(), "*.jsonl")]

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        agents, cached = Agents(), self._cache.of
        local = (session for session in sessions if not session.key.host)
        return {s.key: found for s in local if (found := cached(s, agents.facts_of(s), agents.presence_of))}

    def doctor(self) -> Iterable[Check]:
        count = sum(1 for _ in spool_folder().glob("*.jsonl"))
        yield Check(count > 0, f"{count} spool files in {spool_folder()}")
        if not count:
            yield Check(
                False, "to watch and control an agent of your own, use turnwatch.emit or the Rust bridge"
            )


RUNTIME = Native()
