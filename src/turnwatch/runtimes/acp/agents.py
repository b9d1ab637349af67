"""Where the agents that were tested differ. Any other is taken at the protocol's word."""

import re
from typing import Literal, NamedTuple

from turnwatch.core.previews import preview


class Dialect(NamedTuple):
    """One agent's ways."""

    runtime: str  # for an agent with a record of its own, the runtime that reads it
    blind: tuple[str, ...] = ("retries", "compactions")
    is_adapter: bool = False  # so its version is not the agent's
    # When `/compact` is safe as a prompt. In a turn, some agents drop the turn for it.
    compacts: Literal["never", "when idle", "always"] = "never"
    # What shows that `/compact` worked: an update or a call, a reply that says so, or any reply.
    compaction_sign: Literal["update", "words", "summary"] = "update"
    # Where a call that has no `name` tells its tool.
    tool_name: Literal["kind", "title", "id"] = "kind"
    titles_commands: bool = False  # it sends no arguments, but a command's title is the whole command
    usage: Literal["turn", "process", "last request"] = "turn"  # what the tokens at a turn's end cover
    prompt_ends_turn: bool = False  # a second prompt cancels the first, which may be answered only later
    names_sub_agents: bool = False  # it marks a sub-agent's calls with the id that its record has for it
    ends_with_cost: bool = False  # the cost is told once, as a turn ends
    # Chunks with no `messageId` that the program itself wrote, by their start.
    remark: re.Pattern[str] | None = None
    retry: re.Pattern[str] | None = None  # may have the groups `cause` and `attempt`
    fault: re.Pattern[str] | None = None  # if it is the turn's last word
    cancel_warning: str = ""


_CLAUDE = Dialect(
    "claude-code", ("retries", "tool output"), is_adapter=True, compacts="always", ends_with_cost=True
)
_CODEX = Dialect(
    "codex",
    (),
    is_adapter=True,
    compacts="always",
    remark=re.compile("Warning: "),
    cancel_warning="A command that is running goes on to its end.",
)
_KNOWN = {
    "claude-agent-acp": _CLAUDE,
    "claude-code-acp": _CLAUDE,
    "codex-acp": _CODEX,
    "opencode": Dialect(
        "opencode", compacts="when idle", compaction_sign="summary", tool_name="title", usage="last request"
    ),
    "copilot": Dialect(
        "copilot-cli",
        compacts="when idle",
        compaction_sign="words",
        usage="process",
        names_sub_agents=True,
        remark=re.compile("Info: "),
        retry=re.compile(r"Info: (?P<cause>Request failed.*)Retrying"),
        fault=re.compile("Error: "),
    ),
    "gemini-cli": Dialect(
        "gemini-cli",
        ("compactions", "exit codes", "tool output"),
        tool_name="id",
        titles_commands=True,
        prompt_ends_turn=True,
        retry=re.compile(r"\[Retry (?P<attempt>\d{1,4})/\d+\] (?P<cause>.*)\. Retrying", re.DOTALL),
    ),
}


def short_name(name: str) -> str:
    """An agent's name for itself as a plain word, without the scope of its package."""
    return re.sub(r"[^\w.]+", "-", preview(name).rpartition("/")[2].lower()).strip("-")


def dialect_of(name: str) -> Dialect:
    """`name` is a `short_name`."""
    return _KNOWN.get(name) or Dialect(name or "acp")
