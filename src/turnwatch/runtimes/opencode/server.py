"""Talking to one OpenCode server."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec

from turnwatch.channels.processes import ProcessId
from turnwatch.runtimes.api import Refused
from turnwatch.runtimes.opencode.listening import listening_at

if TYPE_CHECKING:
    from turnwatch.channels.http import Endpoint
    from turnwatch.runtimes.opencode.replay import Message

T = TypeVar("T")
PATIENCE = 30.0  # the first request for a folder loads its project
SILENCE = 90.0  # it sends a heartbeat every 10 to 30 s, by release
LATEST_SESSIONS = 50  # read whole from a server given as a URL, where no database tells their past
ELSEWHERE = (
    "this server is not running the session: another OpenCode process is, or the one that did has died"
)
NOT_WAITING = "that request is no longer waiting"
SAME_ID = "the model gave several questions one id, so they cannot be told apart: answer them in OpenCode"
# Where 1.x, and where 2, says what it is, and the keys of that answer.
_INTRODUCTIONS = {
    "/global/health": {"healthy", "version"},
    "/api/info": {"pid", "version"},
}


class Release(NamedTuple):
    """What a server says of its version."""

    version: str
    is_2: bool  # it has the API of OpenCode 2


@dataclass(frozen=True)
class Server:
    """A blocking HTTP client for one server. It holds no connection, so any thread may call it."""

    url: str
    name: str  # of its stream
    login: str = field(default="", repr=False)  # user:password
    process: ProcessId | None = None  # set if it was found rather than given
    mode: Literal["", "service", "standalone"] = ""  # set for the servers that OpenCode 2 starts by itself

    @classmethod
    def at(cls, url: str) -> "Server | None":
        """From a URL that the user gave: the server's own, or that of one of its event streams."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return None
        if parts.scheme not in ("http", "https"):
            return None
        given, _, host = parts.netloc.rpartition("@")
        path = parts.path.rstrip("/").removesuffix("/event").removesuffix("/global").removesuffix("/api")
        base = f"{parts.scheme}://{host}{path}"
        return cls(base, f"opencode {base}", unquote(given) or login_from(os.environ))

    @property
    def endpoint(self) -> "Endpoint":
        from turnwatch.channels.http import Endpoint

        # Checked for each request, since the password must not go to the port's next owner.
        if self.process and listening_at(self.process) != self.url:
            raise ConnectionError("the server has ended")
        token = base64.b64encode(os.fsencode(self.login)).decode()
        return Endpoint(self.url, headers={"Authorization": f"Basic {token}"} if self.login else {})

    def release(self, timeout: float = PATIENCE) -> Release:
        """Asks the server."""
        from turnwatch.channels.http import HttpError

        for path, keys in _INTRODUCTIONS.items():
            try:
                answer = self.endpoint.request("GET", path, timeout=timeout)
            except HttpError as error:
                if error.status == 404:
                    continue
                if error.status == 401:
                    raise HttpError(f"{error}: {self._password_advice}", 401) from error
                raise
            if version := _version(answer, keys):
                return Release(version, is_2=path.startswith("/api/"))
        raise ConnectionError("it has the API of neither OpenCode 1.x nor 2, so upgrade turnwatch")

    @property
    def _password_advice(self) -> str:
        if self.mode == "service":
            return "its password is not in the service's registry, so run `opencode service restart`"
        if self.process:
            return "start it with its password in OPENCODE_SERVER_PASSWORD"
        return "set OPENCODE_SERVER_PASSWORD to its password"

    def get(self, path: str, shape: type[T], /, **query: str | int) -> T:
        return _decoded(path, self.endpoint.request("GET", _with_query(path, query), timeout=PATIENCE), shape)

    def get_if_routed(self, path: str, shape: type[T], **query: str | int) -> T | None:
        """None if this release lacks the route, for which it sends its web app or 404."""
        from turnwatch.channels.http import HttpError

        try:
            answer = self.endpoint.request("GET", _with_query(path, query), timeout=PATIENCE)
        except HttpError as error:
            if error.status == 404:
                return None
            raise
        return None if answer.lstrip().startswith(b"<") else _decoded(path, answer, shape)

    def post(self, path: str, folder: str, body: object, timeout: float = PATIENCE) -> None:
        self.endpoint.request("POST", _with_query(path, {"directory": folder}), body, timeout)

    def reply(self, path: str, folder: str, body: object) -> None:
        """Posts the reply to a request. Raises `Refused` if the server did not take it."""
        from turnwatch.channels.http import HttpError

        try:
            self.post(path, folder, body)
        except HttpError as error:
            if error.status in (404, 409):  # somebody else was first
                raise Refused(NOT_WAITING) from error
            if error.status == 400:
                raise Refused(f"OpenCode does not take that answer: {error}") from error
            raise

    # The routes of 1.x

    def statuses(self, folder: str) -> dict[str, Any]:
        """Of the sessions that this very process is running in a folder. Idle ones are left out."""
        found = self.get("/session/status", dict[str, dict[str, Any]], directory=folder)
        return {session: status for session, status in found.items() if status.get("type") != "idle"}

    def messages(self, session: str, folder: str, limit: int = 0) -> list["Message"]:
        """The latest `limit`, or all, oldest first."""
        from turnwatch.runtimes.opencode.replay import Message

        return self.get(session_path(session, "message"), list[Message], directory=folder, limit=limit)


def login_from(environment: Mapping[str, str], is_2: bool = False) -> str:
    """`is_2`: the server is known to be OpenCode 2, which prefers a variable that 1.x does not have."""
    names = ("OPENCODE_SERVER_PASSWORD", "OPENCODE_PASSWORD")
    password = next(filter(None, map(environment.get, names[::-1] if is_2 else names)), "")
    user = "" if is_2 else environment.get("OPENCODE_SERVER_USERNAME")
    return f"{user or 'opencode'}:{password}" if password else ""


def session_path(session: str, *rest: str) -> str:
    return "/".join(("/session", quote(session, safe=""), *rest))


def _decoded(path: str, answer: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=shape)
    except msgspec.DecodeError as error:
        raise ConnectionError(f"its answer to {path} cannot be read: {error}") from error


def _with_query(path: str, query: Mapping[str, str | int]) -> str:
    given = urlencode({key: value for key, value in query.items() if value}, quote_via=quote)
    return f"{path}?{given}" if given else path


def is_opencode(server: Server) -> bool:
    """Asks without the password, which must not go to a server of another kind."""
    from turnwatch.channels.http import Endpoint

    try:
        with Endpoint(server.url).client() as client:
            for path, keys in _INTRODUCTIONS.items():
                answer = client.get(path)
                if answer.status_code == 401:
                    return answer.headers.get("www-authenticate", "") == 'Basic realm="Secure Area"'
                if answer.is_success and _version(answer.content, keys):
                    return True
    except OSError:
        return False
    return False


def _version(answer: bytes, keys: set[str]) -> str:
    """Empty unless it is an object with these keys. Either version sends its web app for a route that it lacks."""
    try:
        said = msgspec.json.decode(answer, type=dict[str, Any])
    except msgspec.DecodeError:
        return ""
    return str(said["version"]) if keys <= said.keys() else ""
