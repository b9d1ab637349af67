"""The paths of the sockets on which the permission hook and the mod take orders."""

from turnwatch.runtimes.hook_files import checksum


def socket_folder(state: str) -> str:
    return f"{state}/hooks"


def request_prefix(session: str) -> str:
    """How the names of a session's request sockets begin."""
    return f"{checksum(session)}-"


def request_socket(state: str, session: str, request: str) -> str:
    return f"{socket_folder(state)}/{request_prefix(session)}{checksum(request)}.sock"


def mod_socket(state: str, pid: int) -> str:
    """Of the Claude Code process with this pid, whose session changes with `/clear` and `/resume`."""
    return f"{socket_folder(state)}/mod-{pid}.sock"


def actions_file(socket_path: str) -> str:
    """Beside the mod's socket: the actions that it takes, with spaces between them."""
    return socket_path.removesuffix(".sock") + ".actions"
