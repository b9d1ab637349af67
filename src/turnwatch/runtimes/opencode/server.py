"""Talking to one OpenCode server."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec

if TYPE_CHECKING:
    from turnwatch.channels.http import Endpoint

T = TypeVar("T")
PATIENCE = 30.0  # the first request for a folder loads its project


@dataclass(frozen=True)
class Server:
    url: str
    name: str  # of its stream
    login: str = field(default="", repr=False)  # user:password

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
        path = parts.path.rstrip("/").removesuffix("/event").removesuffix("/global")
        base = f"{parts.scheme}://{host}{path}"
        return cls(base, f"opencode {base}", unquote(given) or login_from(os.environ))

    @property
    def endpoint(self) -> "Endpoint":
        from turnwatch.channels.http import Endpoint

        token = base64.b64encode(os.fsencode(self.login)).decode()
        return Endpoint(self.url, headers={"Authorization": f"Basic {token}"} if self.login else {})

    def get(self, path: str, shape: type[T], **query: str | int) -> T:
        answer = self.endpoint.request("GET", _with_query(path, query), timeout=PATIENCE)
        return msgspec.json.decode(answer, type=shape)

    def post(self, path: str, folder: str, body: object, timeout: float = PATIENCE) -> None:
        self.endpoint.request("POST", _with_query(path, {"directory": folder}), body, timeout)

    def statuses(self, folder: str) -> dict[str, Any]:
        """Of the sessions that this very process is running in a folder. Idle ones are left out."""
        found = self.get("/session/status", dict[str, dict[str, Any]], directory=folder)
        return {session: status for session, status in found.items() if status.get("type") != "idle"}

    def messages(self, session: str, folder: str, limit: int = 0) -> list["Message"]:
        """The latest `limit`, or all, oldest first."""
        return self.get(session_path(session, "message"), list[Message], directory=folder, limit=limit)


class Message(msgspec.Struct):
    info: dict[str, Any]
    parts: list[dict[str, Any]] = []

    @property
    def completed(self) -> float | None:
        completed: float | None = self.info.get("time", {}).get("completed")
        return completed


def login_from(environment: Mapping[str, str]) -> str:
    password = environment.get("OPENCODE_SERVER_PASSWORD")
    return f"{environment.get('OPENCODE_SERVER_USERNAME') or 'opencode'}:{password}" if password else ""


def session_path(session: str, *rest: str) -> str:
    return "/".join(("/session", quote(session, safe=""), *rest))


def _with_query(path: str, query: Mapping[str, str | int]) -> str:
    given = urlencode({key: value for key, value in query.items() if value}, quote_via=quote)
    return f"{path}?{given}" if given else path


def is_opencode(server: Server) -> bool:
    """Asks without the password, which must not go to a server of another kind."""
    from turnwatch.channels.http import Endpoint

    try:
        with Endpoint(server.url).client() as client:
            answer = client.get("/global/health")
        if answer.status_code == 401:
            return answer.headers.get("www-authenticate", "") == 'Basic realm="Secure Area"'
        return (
            answer.is_success
            and {"healthy", "version"} <= msgspec.json.decode(answer.content, type=dict).keys()
        )
    except (OSError, msgspec.DecodeError):
        return False
