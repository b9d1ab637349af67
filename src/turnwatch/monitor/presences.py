"""Asking the runtimes about sessions' present, and joining what several say of one."""

import logging
import time
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from turnwatch.channels.watchdog import GIVE_UP, Pending, Watchdog
from turnwatch.core.events import Action
from turnwatch.core.session import Session, Status
from turnwatch.core.view import SessionKey
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Control, Presence, Runtime

NO_PRESENCE = Presence()


class _ProbeResult(NamedTuple):
    """The result of one `probe`."""

    asked: float  # on the monotonic clock
    about: set[SessionKey] | None  # None: all sessions
    presences: dict[SessionKey, Presence]
    troubles: Mapping[str, str]


class _RuntimeState:
    """What one runtime has said."""

    def __init__(self) -> None:
        self.presences: dict[SessionKey, Presence] = {}
        self.asked = 0.0  # when it was last asked about all sessions, and answered or failed
        self.heard = 0.0  # when it last answered, on the wall clock
        self.awaited = False  # an answer is still to come
        self.outdated = False  # sessions have changed since that question
        self.doubted = False  # it hangs or fails, so its last answer is not trusted
        self.troubles: Mapping[str, str] = {}


class Presences:
    """Each session's presence, as the runtimes last reported it.

    For one thread at a time, but any may call `of` and `offered`. With `patient`, `ask` waits for slow runtimes.
    """

    def __init__(self, watchdog: Watchdog, patient: bool = False) -> None:
        self.known: dict[SessionKey, Presence] = {}  # replaced, never changed: other threads read it
        self.provisional: Container[SessionKey] = ()  # the sessions whose past is still being read
        self.watchdog, self._patient = watchdog, patient
        self._runtimes: dict[Runtime, _RuntimeState] = {}
        self._touched: set[SessionKey] = set()  # kept here, since the thread may be replaced in a probe

    def of(self, key: SessionKey) -> Presence:
        return self.known.get(key, NO_PRESENCE)

    def offered(self, key: SessionKey) -> Presence:
        """With only the controls that may be used now."""
        presence = self.of(key)
        if key not in self.provisional:
            return presence
        # Its turn's id and its counts are not known yet, so no effect could be checked or confirmed.
        controls = {action: route for action, route in presence.controls.items() if action == "terminate"}
        return replace(presence, controls=controls, hint="its past is still being read; try again when it is")

    def troubles(self) -> list[tuple[str, str]]:
        return [trouble for probed in self._runtimes.values() for trouble in probed.troubles.items()]

    def has_news(self) -> bool:
        """A late answer has come, or is now too late for the last one to be trusted."""
        return any(
            runtime.name not in self.watchdog.left_behind()
            or (self.watchdog.is_overdue(runtime.name) and not probed.doubted)
            for runtime, probed in self._runtimes.items()
            if probed.awaited
        )

    def unheard_since(self, moment: float, key: SessionKey) -> list[str]:
        """The runtimes that may know this session, and whose last answer is to an earlier question."""
        return [
            runtime.name
            for runtime, probed in self._runtimes.items()
            if probed.asked < moment
            and (_knows(runtime, probed, key) or not (probed.asked or probed.doubted))
        ]

    def touch(self, keys: set[SessionKey]) -> None:
        """The next `ask` returns these too."""
        self._touched |= keys

    def ask(
        self,
        all_sessions: Callable[[], Sequence[Session]],
        changed: Sequence[Session] | None = None,
        pinned: Sequence[Session] = (),
    ) -> set[SessionKey]:
        """Returns the sessions whose presence may be new.

        With `changed`, asks only what those can affect, and the runtimes that know a `pinned` session.
        `all_sessions` is called only for a runtime that needs them.
        """
        touched = self._touched
        for runtime in registry.runtimes():
            probed = self._runtimes.get(runtime) or self._runtimes.setdefault(runtime, _RuntimeState())
            few = None
            if changed is not None and not probed.awaited:
                few = [*changed, *(session for session in pinned if _knows(runtime, probed, session.key))]
                if not any(runtime.probes_each_alone or _knows(runtime, probed, s.key) for s in few):
                    continue
                few = few if runtime.probes_each_alone and not probed.doubted else None
            probed.outdated |= probed.awaited and (changed is None or bool(changed))
            touched |= self._ask_one(runtime, probed, all_sessions, few)
            if probed.outdated and not probed.awaited:
                probed.outdated = False
                touched |= self._ask_one(runtime, probed, all_sessions, None)
        known = dict(self.known)
        for key in touched:
            known.pop(key, None)
        for probed in self._runtimes.values():
            for key in touched.intersection(said := probed.presences):
                known[key] = joined(known[key], said[key]) if key in known else said[key]
        self.known, self._touched = known, set()
        return touched

    def _ask_one(
        self,
        runtime: Runtime,
        probed: _RuntimeState,
        all_sessions: Callable[[], Sequence[Session]],
        few: Sequence[Session] | None,
    ) -> set[SessionKey]:
        call = self.watchdog.call_and_wait if self._patient else self.watchdog.call_here
        probe = partial(_probe, runtime, all_sessions() if few is None else few, whole=few is None)
        probed.awaited = True
        try:
            answer = call(runtime.name, "checking its sessions", probe)
            if time.monotonic() - answer.asked > GIVE_UP:
                raise TimeoutError(f"it took over {GIVE_UP:g} s to answer")
        except Pending:
            return (
                _doubt(runtime, probed, all_sessions()) if self.watchdog.is_overdue(runtime.name) else set()
            )
        except Exception as error:  # its sessions get no controls, and the others are not harmed
            logging.getLogger(__name__).debug("probing %s", runtime.name, exc_info=True)
            probed.troubles = {
                runtime.name: f"its sessions cannot be checked: {type(error).__name__}: {error}"
            }
            probed.awaited, probed.asked = False, time.monotonic()
            return _doubt(runtime, probed, all_sessions())
        before, probed.troubles = probed.presences, answer.troubles
        if answer.about is None:
            probed.presences, probed.asked, probed.heard = answer.presences, answer.asked, time.time()
            probed.awaited = probed.doubted = False
            return _differing(before, answer.presences)
        for key in answer.about:
            before.pop(key, None)
        before |= answer.presences
        probed.awaited, probed.outdated = False, probed.outdated or probed.doubted
        return answer.about


def _differing(
    before: Mapping[SessionKey, Presence], after: Mapping[SessionKey, Presence]
) -> set[SessionKey]:
    """All but the live sessions that have the very same presence again."""
    new = {
        key for key, presence in after.items() if not (before.get(key) is presence and presence.status.alive)
    }
    return new | (before.keys() - after.keys())


def _knows(runtime: Runtime, probed: _RuntimeState, key: SessionKey) -> bool:
    return key in probed.presences or (key.runtime == runtime.name and not key.host)


def _probe(runtime: Runtime, sessions: Sequence[Session], whole: bool) -> _ProbeResult:
    asked = time.monotonic()
    found = dict(runtime.probe(sessions))
    for key, presence in found.items():
        if not (isinstance(key, SessionKey) and isinstance(presence, Presence)):
            raise TypeError("`probe` must map each SessionKey to a Presence")
    about = None if whole else {session.key for session in sessions}
    # A built-in runtime that asks servers tells which of them fail.
    return _ProbeResult(asked, about, found, dict(getattr(runtime, "failing_servers", {})))


def _doubt(runtime: Runtime, probed: _RuntimeState, sessions: Sequence[Session]) -> set[SessionKey]:
    """A runtime that does not answer gives no controls, and ends no session that it had not seen end."""
    hint = f"turnwatch cannot check {runtime.name} at the moment; see `turnwatch doctor`"
    written = {session.key: session.updated for session in sessions if session.sightings}
    for key, presence in probed.presences.items():
        last = presence.status
        if last.alive is False and written.get(key, 0) <= probed.heard:
            status = last
        else:
            status = Status(
                # Not being heard from must not take a session off the list.
                alive=True if last.alive else None,
                # Where the runtime told the state, or nothing else does, the records alone would mislead.
                unreachable=last.unreachable or last.state is not None or key not in written,
                title=last.title,
                cwd=last.cwd,
                context_limit=last.context_limit,
            )
        probed.presences[key] = Presence(status, hint=hint)
    probed.doubted = True
    return set(probed.presences)


def joined(one: Presence, other: Presence) -> Presence:
    """Two runtimes can know one session, as with an add-on that speaks the native protocol."""
    if one.status.alive is False and other.status.alive:
        return other
    if other.status.alive is False and one.status.alive:
        return one
    told, rest = (other.status, one.status) if other.status.state else (one.status, other.status)
    status = Status(
        rest.alive if told.alive is None else told.alive,
        told.state,
        told.since,
        told.request,
        told.unreachable or rest.unreachable,
        told.title or rest.title,
        told.cwd or rest.cwd,
        told.context_limit or rest.context_limit,
        told.sees + rest.sees,
    )
    controls: dict[Action, Control] = dict(one.controls)
    for action, control in other.controls.items():
        if action not in controls or controls[action].last_resort:
            controls[action] = control
    barred = one.barred + other.barred
    controls = {action: control for action, control in controls.items() if action not in barred}
    hint = max(one.hint, other.hint, key=len)
    pid, find_pid = one.pid or other.pid, one.find_pid or other.find_pid
    return replace(
        one, status=status, controls=controls, hint=hint, pid=pid, find_pid=find_pid, barred=barred
    )
