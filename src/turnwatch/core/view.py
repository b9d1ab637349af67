"""What one source has shown of one session. Bounded in size, and saved with the read position."""

from typing import Literal, NamedTuple

import msgspec

from turnwatch.core.events import (
    Agent,
    Answer,
    Answers,
    CallOutcome,
    CompactionOutcome,
    Event,
    Failure,
    Quota,
    RelayedPresence,
    RequestClosed,
    RequestOpened,
    Role,
    SteerStatus,
    Trigger,
    TurnOutcome,
)


class SessionKey(NamedTuple):
    """A session's identity."""

    host: str  # empty for this machine
    runtime: str
    id: str

    @property
    def runtime_at_host(self) -> str:
        return f"{self.runtime}@{self.host}" if self.host else self.runtime


class Turn(msgspec.Struct, gc=False, omit_defaults=True):
    """One run of the agent."""

    number: int
    started: float
    id: str = ""
    ended: float | None = None
    outcome: TurnOutcome | Literal["running"] = "running"
    prompt: str | None = None
    calls: int = 0
    errors: int = 0
    fatal: bool = False  # the error that ended it is known
    tentative: bool = False  # its end may be only a pause

    @property
    def prompted(self) -> bool:
        return self.prompt is not None


class OpenCall(msgspec.Struct, gc=False, omit_defaults=True):
    """A tool call that has not ended."""

    id: str
    tool: str
    summary: str
    started: float
    last_output: float
    signature: int | None = None
    timeout: float | None = None
    output_at: tuple[int, ...] = ()  # the offsets of its latest signs of life, whose records may hold output


class CallEnd(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A call that has ended, kept to tell a repeated record from a new call with the same id."""

    id: str
    outcome: CallOutcome | Literal[""]  # empty if its end was never told
    started: float | None  # None if only its end was told
    ended: float
    step: int = 0  # `View.steps` when it ended
    signature: int | None = None


class BriefCall(msgspec.Struct, gc=False, array_like=True):
    """A call that is kept by tool and time only, so that its end is counted once."""

    tool: str
    time: float
    turn: int


class RequestEnd(msgspec.Struct, gc=False, omit_defaults=True):
    """What became of a request."""

    request: str = ""
    time: float = 0.0
    answer: Answer = ""
    dropped: bool = False  # no close was told: it went with its turn or session
    answers: Answers = ()  # as previews
    tentative: bool = False  # the agent has not shown that it has the answer


class TurnEnd(msgspec.Struct, gc=False, array_like=True):
    """The outcome of an earlier turn."""

    number: int
    id: str
    started: float
    ended: float | None
    outcome: TurnOutcome | Literal["running"]
    tentative: bool
    prompted: bool = False


class Leap(msgspec.Struct, gc=False, array_like=True):
    """A record dated far after those before it. Until enough have followed it, its date may be wrong."""

    time: float
    anchor: float  # the time of the record before it, or else of the one after; 0 if there is neither
    latest: float = 0.0  # among later records that are dated well before it
    followers: int = 0  # later records that are dated after it


class Compaction(msgspec.Struct, gc=False, omit_defaults=True):
    """One attempt to shrink the context."""

    number: int
    started: float
    ended: float | None = None
    trigger: Trigger = ""
    attempt: int = 1  # its number in a row, with no work done in between
    outcome: CompactionOutcome | Literal["running"] = "running"
    tokens_before: int | None = None
    tokens_after: int | None = None
    code: str | None = None  # why it failed
    extra: bool = False
    undated: bool = False  # its times are only the earliest that they can be


class SteerNote(msgspec.Struct, gc=False, omit_defaults=True):
    """A steer and what became of it."""

    text: str
    status: SteerStatus | Literal["stranded"]
    sent: float
    settled: float | None = None
    key: str = ""
    turn: str = ""


class Counts(msgspec.Struct, gc=False, omit_defaults=True):
    """A session's own totals, without those of its sub-agents."""

    prompts: int = 0
    tool_calls: int = 0
    tool_failures: int = 0
    tool_cancels: int = 0
    steers: int = 0
    compactions_ok: int = 0
    compactions_failed: int = 0
    errors: int = 0
    skipped_lines: int = 0
    unknown_records: int = 0


class View(msgspec.Struct, gc=False, omit_defaults=True):
    """One session as one source shows it. Only its fold changes it; its fields' names are stored."""

    key: SessionKey
    role: Role
    blind: tuple[str, ...] = ()
    title: str = ""
    first_prompt: str = ""
    cwd: str = ""
    model: str = ""
    parent: str = ""
    parent_call: str = ""
    agent: Agent | None = None
    standing: RelayedPresence | None = None  # of a view that another host relays
    started: float = 0.0
    updated: float = 0.0
    ended: bool = False
    events: int = 0
    counts: Counts = msgspec.field(default_factory=Counts)
    extra: Counts = msgspec.field(default_factory=Counts)  # the part of `counts` that the record lacks

    turn: Turn | None = None  # the latest, open or not
    reply: str = ""
    calls: dict[str, OpenCall] = {}
    outliving_calls: dict[str, OpenCall] = {}  # still open when their turn ended
    finished_calls: list[str] = []
    call_results: list[int] = []  # a checksum of each recent call with its output
    last_call: str = ""
    requests: dict[str, RequestOpened] = {}
    last_answer: RequestClosed | None = None
    resumed: float = 0.0  # when a person last answered
    steers: list[SteerNote] = []

    failure: Failure | None = None  # the latest, until the agent gets past it
    failure_place: tuple[int, int] = (0, 0)  # its turn and its place among the events
    last_fatal: Failure | None = None
    unkeyed_failures: int = 0
    retries: int = 0  # in a row
    retrying_since: float = 0.0
    compactions: list[Compaction] = []  # the latest few
    compactions_in_a_row: int = 0
    just_compacted: bool = False

    context_tokens: int | None = None
    context_time: float = 0.0
    context_limit: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None

    version: str = ""  # of the agent program
    unknown_kinds: list[str] = []  # the first few types among `counts.unknown_records`
    empty_steps: int = 0  # in a row

    steps: int = 0  # rises whenever the model has been called anew
    call_ends: list[CallEnd] = []  # the latest few
    overflow_calls: dict[str, BriefCall] = {}  # open, with no room in `calls`; timed by their start
    unawaited_calls: dict[str, BriefCall] = {}  # all that outlive a turn or its wait; timed by that
    cut_calls: dict[str, BriefCall] = {}  # cancelled with their turn, and their own end not told yet
    failed_ids: dict[int, int] = {}  # a checksum of a call id -> how many calls with it have failed
    closed_requests: list[RequestEnd] = []  # the latest few
    earlier_turns: list[TurnEnd] = []  # the few before `turn`
    leap: Leap | None = None
    whole_requests: bool = False  # false if an earlier version, which kept previews, stored `requests`
    compaction_turn: int = 0  # the number of the latest turn that was opened only for a manual compaction
    outcome_before: TurnOutcome | Literal["running"] | None = None  # of the last real turn before that one
    terminated: float = 0.0  # when the operator last terminated its process
    branch: str = ""
    tasks: tuple[int, int] | None = None  # done, and in all
    quota: tuple[Quota, ...] = ()
    quota_time: float = 0.0  # when that last changed

    @property
    def open_turn(self) -> Turn | None:
        turn = self.turn
        return turn if turn is not None and turn.outcome == "running" else None

    @property
    def only_compacts(self) -> bool:
        """Whether its latest turn is none: some runtimes report a manual compaction as a turn."""
        turn = self.turn
        if turn is None or turn.number != self.compaction_turn or turn.prompted or turn.calls or self.reply:
            return False
        # A turn with an outcome of its own has done more than compact.
        last = self.compactions[-1].outcome
        return turn.outcome in ("running", last if last in ("failed", "cancelled") else "completed")

    @property
    def open_compaction(self) -> Compaction | None:
        return self.compactions[-1] if self.compactions and self.compactions[-1].ended is None else None


class Entry(msgspec.Struct, gc=False, array_like=True):
    """An event with its text cut to a preview, and the place in its source where the whole record is."""

    offset: int
    event: Event
