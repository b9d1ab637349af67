"""pi, the coding agent. See docs/runtimes/pi.md."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Check, Folder, Format, Headless, Presence, Runtime, Source
from turnwatch.runtimes.instances import unverified_checks
from turnwatch.runtimes.pi.install import Extension
from turnwatch.runtimes.pi.places import agent_folder, session_folders

# An earlier extension gives every dialog this id, and takes no answers. The hint shows only for a missing action.
_ANY_DIALOG = "dialog"
_OUTDATED = Presence(hint="its extension is out of date: run `turnwatch install pi`, and then /reload in pi")
_SPELLINGS = {
    "llm.auth": ("401 authentication_error", "403 permission_error"),
    "llm.rate_limit": ("429 rate_limit_error",),
    "llm.provider": ("500 api_error", "529 overloaded_error", "Connection error"),
    "llm.context_overflow": ("400 prompt is too long",),
    "llm.quota": ("400 credit balance is too low",),
    "llm.request_too_large": ("413 request_too_large",),
    "llm.invalid_request": ("400 invalid_request_error", "404 not_found_error"),
    "llm.refused": ("The model refused to complete the request",),
    "compaction.failed": ("Compaction failed",),
    "tool.execution": ("Command exited with code N",),
    "tool.timeout": ("Command timed out",),
    "tool.not_found": ("Tool X not found",),
    "tool.invalid_args": ("Validation failed for tool",),
    "tool.denied": ("Tool execution was blocked",),
}


class Pi(Runtime):
    """The pi runtime: its session files, its extension and its headless modes."""

    name = "pi"
    spellings = _SPELLINGS
    tested_version = "1.10.0"
    installer = Extension()

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.pi.session_file import SESSION_FILE
        from turnwatch.runtimes.pi.stream import STREAM

        return STREAM, SESSION_FILE

    def discover(self) -> Iterable[Source]:
        usual, *chosen = session_folders()
        # A folder of the user's choosing may hold other files too.
        return [Folder(usual, "*.jsonl", "pi/session"), *(Folder(folder, "*.jsonl") for folder in chosen)]

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        if not (ours := self.own(sessions)):
            return {}
        from turnwatch.runtimes.pi.presence import presences

        outdated = {s.key: _OUTDATED for s in ours if s.pending and s.pending.request == _ANY_DIALOG}
        return outdated | dict(presences(ours))

    def doctor(self) -> Iterable[Check]:
        from turnwatch.runtimes.pi.presence import is_pi, running

        if not agent_folder().is_dir():
            yield Check(
                False, f"not found: there is no {agent_folder()} (set PI_CODING_AGENT_DIR if it is elsewhere)"
            )
        else:
            for folder in session_folders():
                files = sum(1 for _ in folder.rglob("*.jsonl"))
                yield Check(files > 0, f"{files} session files in {folder}")
        if processes := len(running()):
            advice = "if one is not listed, give its --agent-dir or --session-dir as a source"
            yield Check(True, f"{processes} running; {advice}")
        yield from unverified_checks(is_pi)
        yield Extension().check()

    def headless(self, command: Sequence[str]) -> Headless | None:
        from turnwatch.runtimes.pi.headless import headless

        return headless(command)


RUNTIME = Pi()
