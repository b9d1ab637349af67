"""A session as the operator sees it: all its views and what is known of its process, merged."""

from typing import Literal

import msgspec

from turnwatch.core.events import Action, Failure, Quota, RequestOpened, TurnOutcome
from turnwatch.core.view import Compaction, Counts, OpenCall, SessionKey, SteerNote, View

RECENT = 24 * 3600

State = Literal["working", "waiting", "retrying", "compacting", "idle", "failed", "ended", "unknown"]
BUSY: tuple[State, ...] = ("working", "waiting", "retrying", "compacting")

FindingKind = Literal[
    "hung_tool",
    "silent_model",
    "retry_storm",
    "tool_loop",
    "empty_loop",
    "compaction_loop",
    "stranded_steer",
    "abandoned",
    "quota_reset",
]


class Finding(msgspec.Struct, frozen=True):
    """A diagnosis that a session is stuck, with its evidence."""

    kind: FindingKind
    evidence: str
    since: float  # with the kind, this names the episode
    advice: str
    action: Action | None = None  # the suggested cure, where one is an action
    source: SessionKey | None = None  # the sub-agent that it was raised on
    snoozed: bool = False


class Status(msgspec.Struct, frozen=True):
    """The facts of a presence: whether the process lives and what it is doing, as its runtime says. Never stored."""

    alive: bool | None = None
    state: Literal["busy", "idle", "waiting"] | None = None
    since: float = 0.0  # when `state` began, if known
    request: RequestOpened | None = None  # with `waiting`, for when no event tells what for
    unreachable: bool = False  # its host cannot be reached, so nothing about its present is known
    title: str = ""
    cwd: str = ""
    context_limit: int | None = None
    sees: tuple[str, ...] = ()  # what it shows that the session's sources are blind to


class Sighting(msgspec.Struct):
    """A view, with the name of its source and whether that source is being followed."""

    id: int
    source: str
    view: View
    linked: bool = True  # false for a stream that is not connected, or a file that is not followed


class Session(msgspec.Struct, kw_only=True):
    """One conversation. Never changed once it is in a snapshot, so any thread may read it."""

    key: SessionKey
    sightings: list[Sighting] = []  # the leading one first
    parent: str = ""
    parent_call: str = ""
    title: str = ""
    cwd: str = ""
    model: str = ""
    state: State = "unknown"
    alive: bool | None = None
    activity: str = ""
    since: float = 0.0  # when the present activity began
    started: float = 0.0
    updated: float = 0.0
    resumed: float = 0.0  # time before this was spent waiting for a person
    turn: str | None = None  # the open turn
    turn_ids: tuple[str, ...] = ()  # its id in each source
    turn_started: float = 0.0  # of the latest turn
    turn_ended: float | None = None
    last_turn: TurnOutcome | Literal["running"] | None = None
    prompt: str = ""
    reply: str = ""
    calls: list[OpenCall] = []
    pending: RequestOpened | None = None  # the first of `requests`
    requests: list[
        RequestOpened
    ] = []  # all that are open, whole: those that block it first, each oldest first
    waits_with: SessionKey | None = None  # a sub-agent that waits for a person, and holds this one up
    failure: Failure | None = None  # being retried, or the one that ended the last turn
    retries: int = 0
    retrying_since: float = 0.0
    compactions: list[Compaction] = []  # the latest few
    steers: list[SteerNote] = []
    counts: Counts = msgspec.field(default_factory=Counts)
    context_tokens: int | None = None
    context_limit: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    blind: tuple[str, ...] = ()
    findings: list[Finding] = []
    can: tuple[Action, ...] = ()
    unread: bool = False
    terminated: bool = False  # the operator ended its process, with the latest turn open
    branch: str = ""
    repository: str = ""  # the folder of its main checkout, where git's files tell
    tasks: tuple[int, int] | None = None  # of its plan: done, and in all
    quota: tuple[Quota, ...] = ()  # as it last saw them, so a window may have reset since
    quota_time: float = 0.0
    limit_resets: float | None = None  # if it is stopped at a usage limit
    dismissed: bool = False  # it has ended, and the operator took it off the list

    @property
    def id(self) -> str:
        return self.key.id

    @property
    def parent_key(self) -> SessionKey | None:
        return self.key._replace(id=self.parent) if self.parent else None

    @property
    def name(self) -> str:
        return self.title or self.cwd.rstrip("/").rpartition("/")[2] or self.id

    @property
    def stuck(self) -> bool:
        for finding in self.findings:  # noqa: SIM110 - the header asks this of every session, and `any` is slow
            if not finding.snoozed:
                return True
        return False

    @property
    def needs_person(self) -> bool:
        return self.stuck or self.state == "waiting" or (self.state == "failed" and self.unread)

    @property
    def need(self) -> int:
        """Lower sorts first."""
        if self.stuck:
            return 0
        if self.unread and self.state in ("failed", "idle", "ended"):
            return 2 if self.state == "failed" else 5
        return _NEED[self.state]


_NEED = {
    "waiting": 1,
    "retrying": 3,
    "compacting": 4,
    "working": 4,
    "failed": 6,
    "unknown": 7,
    "idle": 8,
    "ended": 9,
}
