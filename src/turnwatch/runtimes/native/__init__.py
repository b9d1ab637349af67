"""Agents that speak turnwatch's own protocol, described in docs/protocol.md."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.paths import spool_folder
from turnwatch.runtimes.api import Check, Folder, Format, Presence, Runtime, Source
from turnwatch.runtimes.presence_cache import PresenceCache


class Native(Runtime):
    """The runtime that watches the spool folder."""

    name = "native"
    probes_each_alone = True

    def __init__(self) -> None:
        self._cache = PresenceCache()

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.native.decode import PROTOCOL

        return (PROTOCOL,)

    def discover(self) -> Iterable[Source]:
        return [Folder(spool_folder(), "*.jsonl")]

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        if not any(sighting.view.agent for session in sessions for sighting in session.sightings):
            return {}
        from turnwatch.runtimes.native.control import Agents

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
