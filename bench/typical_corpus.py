"""Synthetic histories of Claude Code and Codex, with their true counts, in the proportions of real ones.

The sizes of files and lines and the mix of records follow 132 transcripts and 99 rollouts in the public repositories
entireio/git-sync and ingo-eichhorst/Irrlicht. The records themselves come from tests/recordings.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench.make_corpus import NOTE, PROMPT, RECORDINGS, RESULT, TURN_END, Corpus, Record, template

# The middle of each twentieth of the files, in kB
TRANSCRIPT_SIZES = (5, 13, 18, 20, 20, 22, 23, 26, 30, 37, 44, 51, 63, 117, 194, 530, 857, 1389, 2264, 3666)
ROLLOUT_SIZES = (
    34,
    54,
    59,
    61,
    64,
    71,
    76,
    86,
    105,
    117,
    125,
    136,
    175,
    204,
    293,
    449,
    764,
    1138,
    1467,
    2566,
)

PLAIN_WORDS = (
    "the a of to is in and that func return err nil if := () { } test build file sync ref branch error"
)
# Each of these costs a closer look for secrets, or is not ASCII.
RARER_WORDS = (
    'passed token credentials https://example.com/docs internal/sync/TestResumeAfterFailure "path" — →'
)
STOP_HOOKS = template("tui_hooks", '"stop_hook_summary"')
SNAPSHOT = template("tui_auth_401", '"file-history-snapshot"')


class TypicalCorpus(Corpus):
    """Writes each file up to a size that is drawn from the real ones."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        words = PLAIN_WORDS.split() * 40 + RARER_WORDS.split()
        self.filler = "\n".join(" ".join(self.rng.choices(words, k=14)) for _ in range(20_000))
        self.clock = datetime(2026, 11, 1, tzinfo=UTC)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def stamp(self) -> str:
        self.clock += timedelta(milliseconds=self.rng.randrange(50, 4_000))
        return self.clock.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def begin_file(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.clock = datetime(2026, 11, 1, tzinfo=UTC) + timedelta(minutes=self.rng.randrange(43_200))
        self.size = 0
        self.truth.update(sessions=1)

    def write(self, path: Path, records: Iterator[Record]) -> None:
        with path.open("wb") as out:
            for record in records:
                self.size += out.write(json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode())
                self.size += out.write(b"\n")
        self.truth.update(bytes=self.size)

    def steps(self, size: int) -> Iterator[int]:
        """About ten to a turn, while the file has room."""
        return (step for step in range(int(self.rng.lognormvariate(1.9, 1.0))) if self.size < size)


class Transcripts(TypicalCorpus):
    def write_file(self, home: Path) -> None:
        session, cwd = self.id(), f"/home/user/project{self.rng.randrange(20)}"
        path = home / ".claude" / "projects" / cwd.replace("/", "-") / f"{session}.jsonl"
        self.begin_file(path)
        self.write(path, self.records(session, cwd, 1000 * self.rng.choice(TRANSCRIPT_SIZES)))

    def records(self, session: str, cwd: str, size: int) -> Iterator[Record]:
        parent = None
        while self.size < size:
            for record in self.typical_turn(cwd, size):
                if "uuid" in record:
                    ids = {"uuid": self.id(), "parentUuid": parent, "session_id": session}
                    record, parent = record | ids | {"cwd": cwd, "timestamp": self.stamp()}, ids["uuid"]
                yield record | {"sessionId": session}

    def typical_turn(self, cwd: str, size: int) -> Iterator[Record]:
        self.truth.update(turns=1)
        yield SNAPSHOT | {"snapshot": {"trackedFileBackups": self.text(6.4)}}
        ids = dict.fromkeys(("promptId", "turnPromptId"), self.id())
        yield PROMPT | ids | {"message": {"role": "user", "content": self.text(4.5, 1.3)}}
        for _ in self.steps(size):
            yield from self.step(cwd)
            if self.chance(0.24):
                yield NOTE | {"rendered": [self.text(5.5, 2.1)]}
            if self.chance(0.19):
                yield {"type": "last-prompt", "lastPrompt": self.text(4.5, 0.5)}
                yield {"type": "ai-title", "aiTitle": "Resume a failed sync"}
                yield {"type": "permission-mode", "permissionMode": "default"}
        yield from self.reply([{"type": "text", "text": self.text(6.2)}], "end_turn")
        if self.chance(0.6):
            yield STOP_HOOKS
        yield TURN_END

    def step(self, cwd: str) -> Iterator[Record]:
        file = f"{cwd}/internal/sync/part{self.rng.randrange(40)}.go"
        tool = self.rng.choices(("Bash", "Edit", "Read"), (55, 24, 21))[0]
        arguments = {"command": self.text(5, 0.7), "description": self.text(3.3, 0.3)}
        output = self.text(6.1, 1.6)
        if tool == "Edit":
            arguments = {"file_path": file, "old_string": self.text(5.9), "new_string": self.text(6.3)}
            output = f"The file {file} has been updated successfully."
        elif tool == "Read":
            arguments, output = {"file_path": file}, self.text(7.2, 1.1)
        blocks = [{"type": "thinking", "thinking": "", "signature": self.text(7.4)}] * self.chance(0.35)
        blocks += [{"type": "text", "text": self.text(4.6)}] * self.chance(0.31)
        call = {"type": "tool_use", "id": f"toolu_{self.id()}", "name": tool, "input": arguments}
        yield from self.reply([*blocks, call], "tool_use")
        failed = self.chance(0.024)
        block = {"tool_use_id": call["id"], "type": "tool_result", "content": output, "is_error": failed}
        detail = {"stdout": output, "originalFile": self.text(8) if tool == "Edit" else None}
        yield RESULT | {"message": {"role": "user", "content": [block]}, "toolUseResult": detail}
        self.truth.update(tool_calls=1, tool_failures=failed)


def _payload(marker: str) -> Record:
    lines = (RECORDINGS.parent / "codex" / "v0_116.rollout.jsonl").read_text(encoding="utf-8").splitlines()
    return json.loads(next(line for line in lines if marker in line))["payload"]


META, CONTEXT, COUNT = map(_payload, ('"session_meta"', '"turn_context"', '"total_token_usage"'))
Item = tuple[str, Record]  # a line's type and payload


class Rollouts(TypicalCorpus):
    def write_file(self, home: Path) -> None:
        thread = self.id()
        path = home / ".codex" / "sessions" / "2026" / "11" / f"rollout-2026-11-01T00-00-00-{thread}.jsonl"
        self.begin_file(path)
        items = self.items(thread, 1000 * self.rng.choice(ROLLOUT_SIZES))
        self.write(path, ({"timestamp": self.stamp(), "type": kind, "payload": item} for kind, item in items))

    def items(self, thread: str, size: int) -> Iterator[Item]:
        yield "session_meta", META | {"id": thread, "base_instructions": {"text": self.text(9.6, 0.3)}}
        yield self.message("developer", self.text(9.4, 0.5))
        while self.size < size:
            self.truth.update(turns=1)
            turn, prompt = self.id(), self.text(4.8, 1.3)
            yield "event_msg", {"type": "task_started", "turn_id": turn, "model_context_window": 258_400}
            yield "turn_context", CONTEXT | {"turn_id": turn, "user_instructions": self.text(7.3)}
            yield self.message("user", prompt)
            yield "event_msg", {"type": "user_message", "message": prompt}
            for _ in self.steps(size):
                yield from self.step()
            answer = self.text(6.9)
            yield from self.said(answer, "final_answer")
            yield "event_msg", {"type": "task_complete", "turn_id": turn, "last_agent_message": answer}

    def message(self, role: str, text: str) -> Item:
        return "response_item", {"type": "message", "role": role, "content": [{"type": "text", "text": text}]}

    def said(self, text: str, phase: str) -> Iterator[Item]:
        yield "event_msg", {"type": "agent_message", "message": text, "phase": phase}
        yield self.message("assistant", text)

    def step(self) -> Iterator[Item]:
        if self.chance(0.5):
            yield "response_item", {"type": "reasoning", "summary": [], "encrypted_content": None}
        if self.chance(0.28):
            yield from self.said(self.text(5.3, 0.6), "commentary")
        call, failed = {"call_id": f"call_{self.id()}"}, self.chance(0.05)
        if self.chance(0.12):
            patch = f"*** Begin Patch\n*** Update File: part{self.rng.randrange(40)}.go\n{self.text(7.1)}"
            yield "response_item", {"type": "custom_tool_call", "name": "apply_patch", "input": patch, **call}
            yield "event_msg", {"type": "patch_apply_end", "changes": patch, **call}
            kind, output = "custom_tool_call_output", self.text(4, 0.3)
        else:
            arguments = json.dumps({"cmd": self.text(4.2, 0.7), "workdir": "/home/user/project"})
            yield (
                "response_item",
                {"type": "function_call", "name": "exec_command", "arguments": arguments, **call},
            )
            kind, output = "function_call_output", self.text(7, 1.55)
            if self.chance(0.4):
                yield "event_msg", {"type": "exec_command_end", "aggregated_output": output, **call}
        header = f"Wall time: 0.1 seconds\nProcess exited with code {int(failed)}\nOutput:\n"
        yield "response_item", {"type": kind, "output": header + output, **call}
        self.truth.update(tool_calls=1, tool_failures=failed)
        if self.chance(0.82):
            spent = COUNT["info"]["total_token_usage"] | {"total_tokens": self.size}
            yield "event_msg", COUNT | {"info": COUNT["info"] | {"total_token_usage": spent}}
