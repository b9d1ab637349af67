"""Sparing a probe the work for sessions of which nothing has changed."""

from collections.abc import Callable

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Presence


class PresenceCache:
    """The last presence of each live session. Given the very same one again, the monitor has no more to do."""

    def __init__(self) -> None:
        self._known: dict[SessionKey, tuple[Session, object, Presence]] = {}

    def of(
        self, session: Session, facts: object, make: Callable[[Session], Presence | None]
    ) -> Presence | None:
        """`facts` are all that `make` goes by, apart from the session."""
        known = self._known.get(session.key)
        if known and known[0] is session and known[1] == facts:
            return known[2]
        presence = make(session)
        if presence and presence.status.alive:
            self._known[session.key] = (session, facts, presence)
        elif known:
            del self._known[session.key]
        return presence
