"""What depends on the operating system. `make test` runs these with and without TURNWATCH_PORTABLE."""

import ast
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import turnwatch
from tests.support.native import header, line, spool
from tests.support.reading import read
from tests.support.waiting import wait_for
from turnwatch.channels import system
from turnwatch.channels.processes import identify
from turnwatch.channels.sockets import connect_unix
from turnwatch.channels.system import portable

SOURCE = Path(turnwatch.__file__).parent
LINUX_PATHS = ("/proc", "/sys/", "/dev/shm")
LINUX_NAMES = {
    "CLOCK_BOOTTIME",
    "SO_PEERCRED",
    "pidfd_open",
    "pipe2",
    "prctl",
    "pthread_getcpuclockid",
    "sched_getaffinity",
    "sigwaitinfo",
    "waitid",
}


@pytest.fixture
def child():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


def start_from_ps(pid):
    command = ["/bin/ps", "-o", "lstart=", "-p", str(pid)]
    return subprocess.check_output(command, env={"LC_ALL": "C", "TZ": "UTC"}, text=True).strip()


def uses_of_linux(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            if os.fsdecode(node.value).startswith(LINUX_PATHS):
                yield node.value
        elif isinstance(node, ast.Attribute) and node.attr in LINUX_NAMES:
            yield node.attr


def test_only_the_linux_module_uses_what_only_linux_has():
    found = {str(path.relative_to(SOURCE)): set(uses_of_linux(path)) for path in SOURCE.rglob("*.py")}
    assert {"/proc/locks", "prctl"} <= found.pop("channels/system/linux.py")
    # For when it is forced on Linux.
    assert found.pop("channels/system/portable.py") == {"CLOCK_BOOTTIME", "SO_PEERCRED"}
    # A hook has only the standard library, and so its own few questions.
    assert "/proc/self/fd" in found.pop("runtimes/docker_agent/addon/system.py")
    assert {name: uses for name, uses in found.items() if uses} == {}


def test_with_the_switch_nothing_loads_the_linux_module():
    program = """
import importlib, pkgutil, sys, turnwatch
for module in pkgutil.walk_packages(turnwatch.__path__, "turnwatch."):
    if not module.name.endswith(("__main__", ".linux")) and not module.name.startswith("turnwatch.ui"):
        importlib.import_module(module.name)
print(*(name for name in sys.modules if name.startswith("turnwatch.channels.system.")))
"""
    loaded = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"TURNWATCH_PORTABLE": "1"}, text=True
    )
    assert loaded.split() == ["turnwatch.channels.system.portable"]


def test_a_start_time_is_recognised_in_each_form(child):
    process = identify(child.pid)
    for told in (process.start, start_from_ps(child.pid), str(psutil.Process(child.pid).create_time())):
        assert process.has_start(told) is True
    for told in ("Thu Jan  1 00:00:09 2015", f"{process.started - 60:.2f}", "nan"):
        assert process.has_start(told) is False
    for told in ("", "yesterday", "Thu Jan 41 00:00:09 2015"):
        assert process.has_start(told) is None


def test_an_agent_that_took_its_start_from_ps_can_be_ended_and_a_reused_pid_cannot(child):
    spool(
        "same", header("same", pid=child.pid, pid_start=start_from_ps(child.pid)), line("prompt", text="go")
    )
    spool(
        "old", header("old", pid=child.pid, pid_start="Thu Jan  1 00:00:09 2015"), line("prompt", text="go")
    )
    found = {session.id: (session.alive, session.can) for session in read().sessions}
    assert found == {"same": (True, ("terminate",)), "old": (False, ())}


def test_off_linux_an_agent_that_counts_in_ticks_is_in_a_container_and_has_not_ended(child, monkeypatch):
    monkeypatch.setattr(system, "start_as_ticks", lambda start: None)
    spool("s1", header(pid=child.pid, pid_start="1"), line("prompt", text="go"))
    assert (read().root.alive, read().root.can) == (None, ())


def test_setting_the_clock_changes_no_identity(child, monkeypatch):
    before, told = portable.start_of(child.pid), psutil.Process(child.pid).create_time()
    booted = psutil.boot_time()
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: booted + 3600)
    assert psutil.Process(child.pid).create_time() != told
    assert portable.start_of(child.pid) == before


def test_a_process_that_has_exited_is_gone_before_it_is_reaped(child):
    process = identify(child.pid)
    child.stdin.close()
    wait_for(lambda: not process.is_alive())
    assert psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE


def test_a_script_goes_by_its_title_where_its_name_stays_the_interpreters(home):
    shutil.copy(shutil.which("cat"), home / "node")
    with subprocess.Popen(["pi"], executable=home / "node", stdin=subprocess.PIPE) as script:
        wait_for(lambda: portable.process_names().get(script.pid) == "pi")


def test_the_runtimes_share_one_reading_of_the_names_and_still_see_a_new_process(monkeypatch):
    asked, now = [], [1000.0]
    monkeypatch.setattr(portable, "_known_names", {})
    monkeypatch.setattr(portable, "_name_of", lambda pid: asked.append(pid) or "name")
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for pids in ([1, 2], [1, 2], [1, 2, 3], [1, 3]):
        monkeypatch.setattr(psutil, "pids", pids.copy)
        assert list(portable.process_names()) == pids
    assert asked == [1, 2, 3, 3]
    now[0] += portable.NAMES_KEPT
    portable.process_names()
    assert asked[4:] == [1, 3]


def test_a_socket_is_reached_by_a_path_of_any_length_and_tells_its_listener(home, monkeypatch):
    folder = home / ("long" * 40)
    folder.mkdir()
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        server.listen()
        with connect_unix(str(folder / "socket"), 60) as link:
            assert system.peer_pid(link) == os.getpid()


def test_a_threads_clock_runs_while_it_computes_and_stands_while_it_waits():
    clocks, enough, over = [], threading.Event(), threading.Event()

    def work():
        clocks.append(system.thread_clock())
        while not enough.is_set():
            sum(number * number for number in range(1000))
        over.wait()

    def moves():
        before = clocks[0]()
        time.sleep(0.02)
        return clocks[0]() > before

    threading.Thread(target=work, daemon=True).start()
    wait_for(lambda: clocks and moves())
    enough.set()
    wait_for(lambda: not moves())
    over.set()
