"""`turnwatch run`: an agent's command runs as it would alone, while what it says is also spooled."""

import subprocess
import threading
from collections.abc import Sequence
from typing import IO, Any

from turnwatch.runtimes.api import Headless
from turnwatch.wrap.child import start, wait_passing_signals
from turnwatch.wrap.headless import OutputRecorder
from turnwatch.wrap.mediated import MediatedRun
from turnwatch.wrap.pipes import Input, Output, OutputCopy
from turnwatch.wrap.plans import Mediated
from turnwatch.wrap.plans import plan_for as plan_for
from turnwatch.wrap.recorder import RunRecorder


def run(command: Sequence[str], plan: Headless | Mediated) -> int:
    """The command's status, negative for a signal. Call it before any thread is started.

    Raises OSError if the command cannot be started.
    """
    takes_input = isinstance(plan, Mediated) or plan.messages
    with start(command, stdin=subprocess.PIPE if takes_input else None) as child:
        assert child.stdout
        if isinstance(plan, Mediated):
            assert child.stdin
            recorder, output = _mediate(plan, child.pid, child.stdin, child.stdout)
        else:
            recorder, output = _copy(plan, child.pid, child.stdin, child.stdout)
        end = wait_passing_signals(child)
    recorder.stop_listening()
    output.finish()
    recorder.finish(end)
    return end.status


def _copy(
    plan: Headless, pid: int, stdin: IO[bytes] | None, stdout: IO[bytes]
) -> tuple[RunRecorder[Any], Output]:
    feed = Input(stdin) if stdin else None
    recorder = OutputRecorder(plan, pid, feed)
    output = Output(stdout, OutputCopy(recorder.take, plan.is_own_answer).pass_on)
    if feed:
        threading.Thread(target=feed.copy, args=(plan.greeting, recorder.stop_listening), daemon=True).start()
    return recorder, output


def _mediate(
    plan: Mediated, pid: int, stdin: IO[bytes], stdout: IO[bytes]
) -> tuple[RunRecorder[Any], Output]:
    mediated = MediatedRun(plan.mediator, pid, stdin)
    threading.Thread(target=mediated.copy_input, args=(plan.first_input,), daemon=True).start()
    return mediated.recorder, Output(stdout, mediated.pass_on)
