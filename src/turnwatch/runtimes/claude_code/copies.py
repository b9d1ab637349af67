"""Detects records that a transcript copied from its own past or from another session's."""

from pathlib import Path
from zlib import crc32

import msgspec

from turnwatch.core.limits import REMEMBERED
from turnwatch.runtimes.claude_code.records import Line

OUT_OF_ORDER = 600.0  # a new record can be dated this many seconds before the one above it
_CLOCK_SLACK = 1.0


class _Identified(msgspec.Struct):
    uuid: str = ""


class Copies(msgspec.Struct, gc=False, omit_defaults=True):
    """What is known of one transcript's copied stretches. While `active`, every record must be checked."""

    active: bool = False
    until: float = 0.0  # the time of the latest record that was copied from another session
    newest: float = 0.0  # the time of the latest record of its own
    previous: str = ""  # the id of the record above
    # Forks
    prefaced: bool = False  # bookkeeping records were seen, as at the top of every fork
    forking: bool = False  # inside a fork's marked copy of its parent
    born: float = 0.0  # when the first prompt was sent, until a record of its own is seen
    # Its own history, written again
    starts: list[int] = []  # checksums of the ids of its first record, and its latest prompts and compactions
    replaying: bool = False
    # Side conversations
    original: str = ""  # the parent's transcript, for as long as the records are found in it
    offset: int = 0  # of the last one found there

    def covers(self, line: Line, time: float, first: bool) -> bool:
        """Whether this record is a copy. `first`: nothing of its conversation has been read."""
        inherited = self._is_marked(line, first) or self._predates(line, time) or self._is_in_original(line)
        if inherited:
            self.until = max(time, self.until)
        elif first:
            self.newest, self.replaying = 0.0, False
        copied = inherited or self._is_replayed(line, time)
        self.active = bool(self.forking or self.born or self.replaying or self.original)
        return copied

    def _is_marked(self, line: Line, first: bool) -> bool:
        """Whether a fork copied it.

        /branch marks its copies. --fork-session marks only replies, and gives prompts a new promptId.
        """
        if line.forkedFrom:
            return True
        if not (first or self.forking or line.requestSessionId):
            return False
        if line.type == "assistant":
            self.forking = line.requestSessionId not in (None, line.sessionId)
        elif line.turnPromptId and not line.isCompactSummary:
            self.forking = line.turnPromptId != line.promptId and (self.forking or self.prefaced)
        elif line.subtype == "compact_boundary":
            # A copy starts at its parent's last compaction, and a new session has nothing to compact.
            self.forking = first and self.prefaced and not self.forking
        elif line.type == "queue-operation" or (line.promptSource and not line.turnPromptId):
            self.forking = False
        return self.forking

    def _predates(self, line: Line, time: float) -> bool:
        """Whether it is older than the prompt that made the fork, since the desktop app marks no copy."""
        if time < self.born - _CLOCK_SLACK:
            return True
        if line.message:
            self.born = 0.0
        return False

    def _is_replayed(self, line: Line, time: float) -> bool:
        """Whether the transcript is writing its own history again.

        That begins at a record that is remembered, or far in the past with no link to the one above.
        """
        checksum = crc32(line.uuid.encode()) if line.uuid else None
        long_ago = time < self.newest - OUT_OF_ORDER
        if time > self.newest:
            self.replaying = False
        elif checksum in self.starts:
            self.replaying = True
        elif long_ago and not self.replaying and line.message and line.parentUuid:
            self.replaying = line.parentUuid != self.previous
            if not self.replaying:
                self.newest = time  # the clock was set back
        if self.replaying:
            return True
        self.newest, self.previous = max(time, self.newest), line.uuid or self.previous
        is_start = line.subtype == "compact_boundary" or (line.type == "user" and not line.has_results)
        if checksum and (is_start or not self.starts):
            self.starts.append(checksum)
            del self.starts[1:-REMEMBERED]
        return False

    def _is_in_original(self, line: Line) -> bool:
        """Whether the parent's transcript has its id: a side conversation, such as /btw, copies it."""
        if not (self.original and line.uuid and line.message):
            return False
        try:
            for start in dict.fromkeys((self.offset, 0)):
                if (found := _find(self.original, line.uuid, start)) is not None:
                    self.offset = found
                    return True
        except (FileNotFoundError, NotADirectoryError):
            pass  # nothing counts the parent's records, so nothing is counted twice
        self.original = ""
        return False


def _find(transcript: str, uuid: str, offset: int) -> int | None:
    wanted = uuid.encode()
    with open(transcript, "rb") as file:
        file.seek(offset)
        for record in file:
            if wanted in record and _id_of(record) == uuid:
                return offset
            offset += len(record)
    return None


def _id_of(record: bytes) -> str:
    try:
        return msgspec.json.decode(record, type=_Identified).uuid
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""  # counted as damaged when that transcript is read


def transcript_beside(source: str, session: str) -> str:
    """Another session's transcript in the project folder that holds `source`. Empty if there is none."""
    folder = Path(source).parent
    folder = folder.parent.parent if folder.name == "subagents" else folder
    path = folder / f"{session}.jsonl"
    try:
        return str(path) if "/" not in session and path.is_absolute() and path.is_file() else ""
    except OSError:
        return ""  # no file can have that name
