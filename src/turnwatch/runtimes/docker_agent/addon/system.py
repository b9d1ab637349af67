"""What the hook asks the system about its agent. `channels.system` is not for it, since that needs psutil."""

import functools
import os
import stat


def _has_proc() -> bool:
    return os.path.exists("/proc/self/fd")


def _from_ps(field: str, pid: int) -> str:
    import subprocess

    listed = subprocess.run(
        ["/bin/ps", "-ww", "-o", f"{field}=", "-p", str(pid)], capture_output=True, check=True
    )
    return os.fsdecode(listed.stdout).strip()


@functools.cache
def pid_namespace() -> int:
    """0 where the system has none. A container may share the state folder."""
    link = "/proc/self/ns/pid"
    return os.stat(link).st_ino if os.path.exists(link) else 0


def arguments_of(pid: int) -> list[str]:
    if not _has_proc():
        return _from_ps("args", pid).split()[1:]
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[1:]


def is_piped(pid: int) -> bool:
    """Any device but the null one may be a terminal, as a console is."""
    output = f"/proc/{pid}/fd/1"
    return os.path.exists(output) and (
        not stat.S_ISCHR(os.stat(output).st_mode) or os.path.samefile(output, os.devnull)
    )


def terminal_of(pid: int) -> str | None:
    """The device that the agent draws on and reads keys from, if it is this user's."""
    if _has_proc():
        device = os.readlink(f"/proc/{pid}/fd/0")
        if device != os.readlink(f"/proc/{pid}/fd/1"):  # with its output piped it reads no keys
            return None
    else:
        device = f"/dev/{_from_ps('tty', pid)}"
    is_terminal = device.startswith(("/dev/pts/", "/dev/tty")) and device != "/dev/tty"
    return device if is_terminal and os.getuid() in (0, os.stat(device).st_uid) else None
