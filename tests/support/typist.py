"""A tiny TUI for tests of keys. It logs every byte that it gets, and shows `STATE> draft`.

Its state is the content of a file, so that a test can open a dialog under the keys.
"""

import os
import re
import select
import sys
import tty
from pathlib import Path

from tests.support.waiting import wait_for

MARK = "%"


class Typist:
    def __init__(self, tmux, folder, *, in_shell=False):
        from turnwatch.channels.processes import identify

        folder.mkdir()
        self._folder = folder
        self.become("idle")
        command = [sys.executable, "-S", "-m", __name__, str(folder)]
        options = {"env": dict(os.environ), "cwd": Path(__file__).parents[2]}
        self.pane = tmux.start(["sh", "-i"] if in_shell else command, **options)
        if in_shell:
            self.pane.type(" ".join(command) + "\n")
        self.pane.wait_for("idle>")
        self.process = identify(int((folder / "pid").read_text()))

    def become(self, state):
        (self._folder / "next").write_text(state)
        (self._folder / "next").replace(self._folder / "state")

    def received(self):
        """All input so far. A mark is sent after it, so that nothing is still on its way."""
        log = self._folder / "log"
        marks = log.read_text().count(MARK + MARK)
        self.pane.type(MARK + MARK)
        wait_for(lambda: log.read_text().count(MARK + MARK) > marks)
        return log.read_bytes().decode().replace(MARK + MARK, "")


def _main(folder):
    (folder / "pid").write_text(str(os.getpid()))
    tty.setraw(0)
    typed, shown = b"", None
    with open(folder / "log", "ab", buffering=0) as log:
        while True:
            draft = re.sub(r"\x1b\[20[01]~|\x1b|%%", "", typed.decode(errors="ignore")).rpartition("\r")[2]
            line = (folder / "state").read_text() + "> " + (draft or "\x1b[2mAsk anything\x1b[0m")
            if line != shown:
                os.write(1, f"\x1b[?2004h\x1b[H\x1b[2J{line}".encode())
                shown = line
            if select.select([0], [], [], 0.02)[0]:
                data = os.read(0, 4096)
                if not data:
                    return
                log.write(data)
                typed += data


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
