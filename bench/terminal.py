"""A program in a pseudo-terminal, timed by the bytes that it writes there."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time

import psutil

from bench.measuring import environment


class Terminal:
    def __init__(self, command, home, columns=120, rows=40):
        self._screen, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.launched = time.perf_counter()
        self._child = subprocess.Popen(
            command,
            env=environment(home),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self.process = psutil.Process(self._child.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.terminate()
        while self._child.poll() is None:
            self.drain(0.05)
        os.close(self._screen)

    def _read(self, timeout):
        try:
            return (
                os.read(self._screen, 1 << 20) if select.select([self._screen], [], [], timeout)[0] else b""
            )
        except OSError:  # it has exited
            time.sleep(timeout)
            return b""

    def drain(self, seconds):
        deadline = time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            self._read(left)

    def seconds_until(self, text, since, timeout=30):
        wanted, written = text.encode(), b""
        while wanted not in written:
            if time.perf_counter() - since > timeout:
                raise TimeoutError(f"{text!r} never showed. The last output: {written[-2000:]!r}")
            written = written[-2000:] + self._read(0.5)
        return time.perf_counter() - since

    def seconds_from_keys(self, keys, text):
        began = time.perf_counter()
        os.write(self._screen, keys.encode())
        return self.seconds_until(text, began)
