"""A NATS server: connecting to it, and where on it turnwatch keeps things. Both sides use it."""

import contextlib
import importlib.util
import logging
import os
import re
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import msgspec

from turnwatch.runtimes.api import Unreadable

if TYPE_CHECKING:
    from nats.aio.client import Client, RawCredentials

EVENTS_STREAM, HOSTS_STREAM = "TURNWATCH", "TURNWATCH_HOSTS"
EVENTS, HOSTS, CONTROL = "turnwatch.events.", "turnwatch.hosts.", "turnwatch.control."  # each, then the host
LINK_HEADER, CURSOR_HEADER, SHIFT_HEADER = "Turnwatch-Link", "Turnwatch-Cursor", "Turnwatch-Shift"
ANSWER_WITHIN = 5

_NEEDS_EXTRA = "NATS needs the optional extra: pip install 'turnwatch[nats]'"
_SEED, _TOKEN = rb"\bSU[A-D][A-Z2-7]{55}\b", rb"\beyJ[\w-]+\.[\w-]+\.[\w-]+"


class Beat(msgspec.Struct):
    """A host's sign of life."""

    epoch: str = ""  # empty while it has not told its present, and once it has left
    sequence: int = 0  # of its latest events in the stream


class Broker:
    def __init__(self, url: str) -> None:
        if importlib.util.find_spec("nats") is None:
            raise Unreadable(_NEEDS_EXTRA)
        try:
            self._parts = parts = urlsplit(url)
            port = parts.port or 4222
        except ValueError:
            raise Unreadable("it must be like nats://HOST:PORT") from None
        if parts.scheme not in ("nats", "tls") or not parts.hostname or parts.path.strip("/") or parts.query:
            raise Unreadable("it must be like nats://HOST:PORT or tls://HOST:PORT")
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        self.name = f"{parts.scheme}://{host}:{port}"

    def _credentials(self) -> dict[str, Any]:
        """From the address, or from the variables that NATS's own command line reads."""
        variable = os.environ.get
        user, password = unquote(self._parts.username or ""), unquote(self._parts.password or "")
        if not user:
            user, password = variable("NATS_USER", ""), variable("NATS_PASSWORD", "")
        found = {
            "user": password and user,
            "password": password,
            "token": (not password and user) or variable("NATS_TOKEN"),
            "user_credentials": _user_credentials(),
            "nkeys_seed_str": _part_of("NATS_NKEY", "user's NKey seed", _SEED),
            "tls": _tls(),
        }
        return {name: value for name, value in found.items() if value}

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator["Client"]:
        """Any failure inside becomes a ConnectionError. Callers reconnect, since they must resume anyway."""
        from nats.aio.client import Client
        from nats.errors import Error
        from nats.js.errors import NoStreamResponseError, ServiceUnavailableError

        client = Client()
        causes: list[Exception] = []

        async def note(error: Exception) -> None:
            logging.getLogger(__name__).debug("%s: %r", self.name, error)
            causes[:] = [error]

        try:
            await client.connect(
                self.name,
                name="turnwatch",
                error_cb=note,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=ANSWER_WITHIN,
                **self._credentials(),
            )
        except (Error, OSError, ValueError) as error:
            raise ConnectionError(f"it cannot be reached: {_said((causes or [error])[0])}") from error
        try:
            yield client
        except (ServiceUnavailableError, NoStreamResponseError) as error:
            raise ConnectionError(
                "JetStream does not answer: is it enabled, as by `nats-server -js`?"
            ) from error
        except (Error, TimeoutError) as error:
            # A missing permission is told apart from the request, which merely times out.
            raise ConnectionError(_said((causes or [error])[0])) from error
        finally:
            with contextlib.suppress(Error, OSError):  # it cannot flush to a server that has gone
                await client.close()


def _said(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    text = (getattr(error, "description", "") or str(error)).removeprefix("nats: ").strip("'")
    return "the connection was lost" if text in ("unexpected EOF", "connection closed") else text


def _file(variable: str) -> str | None:
    path = os.environ.get(variable)
    if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise ValueError(f"{variable} names no file that can be read")
    return path or None


def _part_of(variable: str, what: str, shape: bytes) -> str | None:
    """The client's own reader crashes on a file of the wrong shape, or never returns."""
    if (path := _file(variable)) is None:
        return None
    if importlib.util.find_spec("nkeys") is None:
        raise ValueError(_NEEDS_EXTRA)
    if (found := re.search(shape, Path(path).read_bytes())) is None:
        raise ValueError(f"{variable} names a file that holds no {what}")
    return found[0].decode()


def _user_credentials() -> "RawCredentials | None":
    from nats.aio.client import RawCredentials

    if (token := _part_of("NATS_CREDS", "user's JWT", _TOKEN)) is None:
        return None
    seed = _part_of("NATS_CREDS", "user's NKey seed", _SEED)
    return RawCredentials(f"BEGIN NATS USER JWT\n{token}\nBEGIN USER NKEY SEED\n{seed}\n")


def _tls() -> ssl.SSLContext | None:
    authority, certificate = _file("NATS_CA"), _file("NATS_CERT")
    if not (authority or certificate):
        return None
    try:
        context = ssl.create_default_context(cafile=authority)
    except ssl.SSLError as error:
        raise ValueError("NATS_CA names a file that holds no certificate in PEM") from error
    if certificate:
        try:
            context.load_cert_chain(certificate, _file("NATS_KEY"), password="")  # never prompt for one
        except ssl.SSLError as error:
            raise ValueError(
                "NATS_CERT and NATS_KEY are no certificate and its unencrypted key, in PEM"
            ) from error
    return context
