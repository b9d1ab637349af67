"""The closed set of events that every runtime is decoded into. As JSON they are the native protocol.

Text fields may hold whole bodies: the fold keeps a preview, and the rest is read again on demand.
"""

from typing import Literal

import msgspec

Action = Literal["cancel", "compact", "steer", "approve", "deny", "terminate", "answer"]
REQUEST_ACTIONS: tuple[Action, ...] = ("approve", "deny", "answer")  # they are bound to a request
RetryClass = Literal["never", "immediate", "backoff", "auth_refresh"]
TurnOutcome = Literal["completed", "failed", "cancelled"]
CallOutcome = Literal["ok", "failed", "denied", "cancelled"]
SteerStatus = Literal["queued", "delivered", "dropped"]
Answer = Literal["", "approved", "denied"]
Answers = tuple[tuple[str, ...], ...]  # for each question, the labels chosen or one text of free words
Trigger = Literal["", "manual", "threshold", "overflow"]
CompactionOutcome = Literal["ok", "failed", "skipped", "cancelled"]

# A session can be seen through several sources. The best role leads, and the others add what it lacks.
#   record: the runtime's own durable store   stream: a full live account   notes: only scraps, as from hooks
Role = Literal["record", "stream", "notes"]


class BaseEvent(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, tag_field="type"):
    """What every event has: its session and its time."""

    session: str = ""
    time: float = 0.0  # seconds since the epoch; 0 if the record has none


class Agent(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The process behind a native-protocol session, and how to reach it."""

    pid: int | None = None
    pid_start: str = ""
    socket: str = ""
    actions: tuple[str, ...] = ()
    warnings: dict[str, str] = {}
    since: float = 0.0
    pid_namespace: str = ""  # in which `pid` holds; empty if not told
    hint: str = ""  # why other actions are missing
    barred: tuple[str, ...] = ()  # actions that would do harm now, by whatever route
    unreachable: bool = False  # the process only relays the session, and has lost sight of it


class Quota(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One window of the usage limit of a subscription."""

    window: str  # its name, such as "5h"
    used: float  # percent
    resets: float | None = None


class SessionInfo(BaseEvent, frozen=True, tag="session"):
    """Facts about a session. An empty field leaves what is already known."""

    title: str = ""
    cwd: str = ""
    model: str = ""
    parent: str = ""
    parent_call: str = ""  # the parent's call that waits for this session
    agent: Agent | None = None
    blind: tuple[str, ...] | None = None  # replaces what the format says it cannot show
    # For formats that relay other runtimes. These count only in a session's first event.
    id: str = ""  # the session's own id, where `session` is only a handle within this source
    runtime: str = ""
    host: str = ""
    role: Role | None = None
    version: str = ""  # of the agent program, such as "2.1.358"
    terminated: bool = False  # the operator has just ordered its process to end
    branch: str | None = None  # empty if it is on no branch
    tasks: tuple[int, int] | None = None  # of the agent's plan: how many are done, and how many there are
    quota: tuple[Quota, ...] = ()  # each replaces the window of its name


class SessionEnded(BaseEvent, frozen=True, tag="session_ended"):
    """The session is over, and its open requests with it."""

    keeps_requests: bool = False  # they are stored, and wait again if a process takes the session up


class TurnStarted(BaseEvent, frozen=True, tag="turn_started"):
    """Opens a turn, or names the one that a prompt just opened. Repeating an id changes nothing."""

    turn: str = ""
    resumed: bool = False  # the latest turn goes on after all, so the error that ended it was not fatal


class TurnEnded(BaseEvent, frozen=True, tag="turn_ended"):
    """Ends the open turn. A cancel also ends its open calls."""

    outcome: TurnOutcome = "completed"
    turn: str = ""
    tentative: bool = False  # this source cannot tell an end from a pause, so a live one overrules it


class Prompt(BaseEvent, frozen=True, tag="prompt"):
    """What a person asked for. Opens a turn, unless one without a prompt is open."""

    text: str = ""
    key: str = ""
    automatic: bool = False  # it began the turn but is no typed prompt, such as a peer's message: not counted


class Reply(BaseEvent, frozen=True, tag="reply"):
    """What the model said, or a part of it."""

    text: str = ""
    key: str = ""


class Progress(BaseEvent, frozen=True, tag="progress"):
    """A sign of life that is not kept: a delta from the model, or output from `call`."""

    call: str = ""


class EmptyStep(BaseEvent, frozen=True, tag="empty_step"):
    """The model answered with no text and no call. Counted while they follow one another, and not kept."""


class CallStarted(BaseEvent, frozen=True, tag="call_started"):
    """A tool call has begun. Sending it again while it is open updates its summary and timeout."""

    call: str = ""
    tool: str = ""
    summary: str = ""  # one line for lists, such as the command or path
    arguments: str = ""  # empty if unknown; loops are told by equal arguments and output
    background: bool = False  # of a call already started: it runs on, but the agent no longer waits for it
    timeout: float | None = None  # the seconds that it asked to run, sleep or wait: not hung within them
    reused: bool = False  # it is known to be another call than the last one with its id, whatever the times


class CallEnded(BaseEvent, frozen=True, tag="call_ended"):
    """A failed or denied call becomes an error by itself: send no `Failure` for it."""

    call: str = ""
    outcome: CallOutcome = "ok"
    output: str = ""  # without parts that differ on every run, such as a duration
    code: str = ""  # more exact than tool.execution or tool.denied
    tool: str = ""  # needed only if no start was sent
    running: bool = False  # it polled or waited for work that still runs, so repeating it is no loop
    key: str = ""  # the call's id in other sources, if this one learns it only now: it is its error's key


class Steer(BaseEvent, frozen=True, tag="steer"):
    """A message sent into a running turn. Its stages are paired by `key`, or else by text."""

    text: str = ""
    status: SteerStatus = "delivered"
    key: str = ""
    turn: str = ""  # with `queued`: the steer is lost if this turn is cancelled


class Question(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One question of a request, and the answers that it takes."""

    text: str = ""
    options: tuple[str, ...] = ()  # their labels
    descriptions: tuple[str, ...] = ()  # one for each option, if the agent explains them
    multiple: bool = False  # several options may be chosen
    free_text: bool = True  # words of the operator's own are an answer too
    id: str = ""  # the runtime's own name for it


class RequestOpened(BaseEvent, frozen=True, tag="request_opened"):
    """The agent waits for a person. An approval is approved or denied, and a question is answered.

    Sending its id again while it is open replaces it, if the new account is the fuller one.
    """

    request: str = ""
    text: str = ""
    kind: Literal["approval", "question"] = "approval"
    call: str = ""
    blocking: bool = True  # if false the agent works on, and waits for the answer only once its turn is over
    detail: str = ""  # what else the answer decides: a unified diff, the grants asked for, the reason
    cwd: str = ""  # where the call would run, if that is known
    questions: tuple[Question, ...] = ()  # of a `question`. With none, it takes one answer in free words
    plan: bool = False  # the question is a plan. Its first option accepts it; free words send it back
    complete: bool = True  # false if `text` or `detail` was cut, or is not all that the answer decides
    call_key: str = ""  # its call's id in other sources, if that is not `call`


class RequestClosed(BaseEvent, frozen=True, tag="request_closed"):
    """A request is no longer waiting. With no `answer` or `answers`, its outcome is unknown."""

    request: str = ""
    answer: Answer = ""
    answers: Answers = ()
    tentative: bool = False  # the answer was only passed on. Send it again without this once the agent has it


class CompactionStarted(BaseEvent, frozen=True, tag="compaction_started"):
    """An attempt to shrink the context has begun."""

    trigger: Trigger = ""
    tokens_before: int | None = None


class CompactionEnded(BaseEvent, frozen=True, tag="compaction_ended"):
    """Needs no start. Send a failed attempt's `Failure` just before it, or it gets compaction.failed."""

    outcome: CompactionOutcome = "ok"
    trigger: Trigger = ""
    tokens_before: int | None = None
    tokens_after: int | None = None
    started: float | None = None
    extra: bool = False  # the session's record does not hold this attempt
    undated: bool = False  # its record has no time, so a source that saw it happen supplies the times


class Failure(BaseEvent, frozen=True, tag="error"):
    """One failed attempt. Sending its key again updates it, since some facts arrive late."""

    code: str = "unknown"
    message: str = ""
    key: str = ""  # the runtime's own id, the same in every source that shows it; else an ordinal is used
    fatal: bool = False  # it ended the turn
    native_code: str | None = None
    http_status: int | None = None
    inferred: bool = False  # the code came from text
    retry: RetryClass | None = None  # overrides the code's class
    attempt: int | None = None  # set if the runtime will try again: the number of this retry
    retry_at: float | None = None
    tool: str | None = None
    extra: bool = False  # the session's record does not hold this error, so show it beside the record's


class Usage(BaseEvent, frozen=True, tag="usage"):
    """Tokens and cost add to the session's sums, or with `total` replace them."""

    context_tokens: int | None = None
    context_limit: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    total: bool = False


class Notice(BaseEvent, frozen=True, tag="notice"):
    """A warning or remark that belongs in the timeline and is no error."""

    text: str = ""


class UnknownRecord(BaseEvent, frozen=True, tag="unknown_record"):
    """A record of a type that the decoder neither reads nor knows to skip. Counted, and not kept.

    Give only `kind`: it is then counted against the source's latest session.
    """

    kind: str = ""


# Sent only between monitors. None of these is kept in the timeline.


class Rebuilt(BaseEvent, frozen=True, tag="rebuilt"):
    """The host sends this view again from its start. Its errors stay."""

    copied: bool = (
        False  # from a fork's decoder: all so far was its origin's, so only the session's facts stay
    )


class RelayedProgress(BaseEvent, frozen=True, tag="vitals"):
    """The counters of a view that its host computed from `Progress` events and whole bodies.

    Neither of those is relayed, so the watcher could not compute them. `time` is when the view last changed.
    """

    calls: dict[str, float] = {}  # each open call, and when it last gave output
    retries: int = 0
    results: tuple[int, ...] = ()  # checksums of the latest calls with their output, while they repeat
    last_call: str = ""
    skipped_lines: int = 0
    unknown_records: int = 0
    empty_steps: int = 0
    unknown_kinds: tuple[str, ...] = ()


class RelayedPresence(BaseEvent, frozen=True, tag="standing"):
    """A session's presence on its host. It is valid only while that host answers with this `epoch`."""

    epoch: str = ""
    linked: bool = True  # the host is connected to this view's source
    unknown: bool = False
    alive: bool | None = None
    state: Literal["busy", "idle", "waiting"] | None = None
    since: float = 0.0
    request: RequestOpened | None = None
    title: str = ""
    cwd: str = ""
    context_limit: int | None = None
    controls: dict[str, str] = {}  # action -> its route there
    warnings: dict[str, str] = {}
    hint: str = ""
    requests: tuple[RequestOpened, ...] = ()  # the session's open ones, whole: the timeline has only previews
    takes_answers: bool = False  # false from an earlier version, which knows no `answer`
    branch: str = ""  # these two may come from git's files, which only the host can read
    repository: str = ""


Vitals, Standing = RelayedProgress, RelayedPresence  # their released names

Event = (
    SessionInfo
    | SessionEnded
    | TurnStarted
    | TurnEnded
    | Prompt
    | Reply
    | Progress
    | EmptyStep
    | CallStarted
    | CallEnded
    | Steer
    | RequestOpened
    | RequestClosed
    | CompactionStarted
    | CompactionEnded
    | Failure
    | Usage
    | Notice
    | UnknownRecord
    | Rebuilt
    | RelayedProgress
    | RelayedPresence
)
