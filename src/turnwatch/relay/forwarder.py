"""Publishing this host's events to NATS JetStream, each exactly once."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable, Sequence
from functools import partial
from zlib import crc32

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import ConnectionClosedError, NoRespondersError
from nats.js import JetStreamContext
from nats.js.api import Header
from nats.js.errors import NotFoundError

from turnwatch.monitor.engine import Monitor
from turnwatch.monitor.problems import Problem
from turnwatch.protocol import link as wire
from turnwatch.relay.actions import OrderHandler, not_understood
from turnwatch.relay.outbox import SIGNS_OF_LIFE_EVERY, Outbox, Packet
from turnwatch.relay.streams import create_missing_streams
from turnwatch.runtimes.remote import broker as names
from turnwatch.runtimes.remote.broker import Beat, Broker

LONGEST_PAUSE = 5.0
PACE = 0.24  # a busy host sends four messages a second, and not one for each event


class NameTaken(Exception):
    """Another forwarder is running under this name."""


class Forwarder:
    """Forwards until it is signalled, and reconnects. It runs on one event loop."""

    def __init__(
        self, monitor: Monitor, broker: Broker, host: str, barred: str, say: Callable[[str], None]
    ) -> None:
        self._monitor, self._broker, self._host, self._barred, self._say = monitor, broker, host, barred, say
        self._orders = OrderHandler(monitor, barred)
        self._woken = asyncio.Event()
        self._leaving = False
        self._trouble: str | None = None  # None until it has first connected
        self._problems: Sequence[Problem] = ()
        self._actions: set[asyncio.Task[None]] = set()

    async def run(self, once: bool) -> None:
        """Raises ConnectionError if the server cannot be reached at first, or for the last events."""
        loop = asyncio.get_running_loop()
        self._leaving = once
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, self._leave)
        self._monitor.catch_up()
        self._monitor.on_change = partial(loop.call_soon_threadsafe, self._woken.set)
        self._monitor.pace = PACE
        self._monitor.start()
        self._orders.open.set()
        try:
            await self._keep_forwarding()
        finally:
            self._monitor.close()  # while there is still a loop for it to wake

    def _leave(self) -> None:
        self._leaving = True
        self._woken.set()

    async def _keep_forwarding(self) -> None:
        pause = 0.25
        while True:
            last_try = self._leaving
            try:
                async with self._broker.connection() as client:
                    return await self._forward(client)
            except ConnectionError as error:
                if self._trouble is None:
                    raise
                if last_try:
                    raise ConnectionError(f"{error}; what is unsent goes out when this runs again") from error
                if not self._trouble:
                    self._say(f"{self._broker.name}: {error}; events are kept until it is back")
                pause = min(pause * 2, LONGEST_PAUSE) if self._trouble else 0.25
                self._trouble = str(error)
            deadline = time.monotonic() + pause
            while not self._leaving and time.monotonic() < deadline:
                await self._wait(deadline - time.monotonic())

    async def _wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        self._woken.clear()

    async def _forward(self, client: Client) -> None:
        await self._claim_name(client)
        jetstream = self._broker.jetstream(client)
        await create_missing_streams(jetstream, self._say)
        publisher = _Publisher(jetstream, self._host)
        outbox = Outbox(self._monitor, await publisher.open(), self._barred)
        clock, beaten = wire.SteadyClock(), 0.0
        while True:
            if leaving := self._leaving:
                self._monitor.catch_up()  # a job's last words may be a moment old
            clock.check()
            for packet in outbox.packets():
                await publisher.publish(packet)
            if leaving or time.monotonic() - beaten >= wire.BEAT_EVERY:
                await publisher.beat("" if leaving else outbox.epoch)
                beaten = time.monotonic()
            self._tell_status()
            if leaving:
                return
            await self._wait(SIGNS_OF_LIFE_EVERY)

    def _tell_status(self) -> None:
        if self._trouble != "":
            self._say(f"forwarding to {self._broker.name} as {self._host}")
            self._trouble = ""
        told, self._problems = self._problems, self._monitor.snapshot.problems
        for problem in self._problems:
            if problem not in told:
                self._say(f"{problem.source}: {problem.cause}")

    async def _claim_name(self, client: Client) -> None:
        """Whoever answers under this name has it. A connection that is dead but not closed yet does not."""
        subject = names.CONTROL + self._host
        with contextlib.suppress(NoRespondersError, TimeoutError):
            await client.request(subject, msgspec.json.encode(wire.Ask()), wire.BEAT_EVERY)
            raise NameTaken(
                f"another forwarder is running as {self._host}: stop it, or choose another --name"
            )
        await client.subscribe(subject, cb=self._answer)

    async def _answer(self, request: Msg) -> None:
        try:
            message = msgspec.json.decode(request.data, type=wire.Ask | wire.Act)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            await request.respond(msgspec.json.encode(not_understood(error, request.data)))
            return
        if isinstance(message, wire.Ask):
            await request.respond(msgspec.json.encode(self._orders.ticket(message)))
            return
        action = asyncio.create_task(self._act(request, message))
        self._actions.add(action)
        action.add_done_callback(self._actions.discard)

    async def _act(self, request: Msg, message: wire.Act) -> None:
        done = await asyncio.wrap_future(wire.in_background(partial(self._orders.carry_out, message)))
        self._say(f"{message.action} {message.session}: {done.outcome}: {done.detail}")
        with contextlib.suppress(ConnectionClosedError):  # the sender then calls it unconfirmed
            await request.respond(msgspec.json.encode(done))


class _Publisher:
    """The stream itself remembers how far this host has come, so a crash of either side loses nothing."""

    def __init__(self, jetstream: JetStreamContext, host: str) -> None:
        self._jetstream, self._host = jetstream, host
        self._sequence = 0  # of this host's latest message
        self._shift = 0.0  # from this host's clock to the server's

    async def open(self) -> str:
        """Returns the cursor to go on from."""
        asked = time.time()
        await self.beat("")
        answered = time.time()
        stamped = (await self._jetstream.get_last_msg(names.HOSTS_STREAM, names.HOSTS + self._host)).time
        self._shift = -wire.clock_shift(asked, stamped.timestamp(), answered) if stamped else 0
        try:
            last = await self._jetstream.get_last_msg(names.EVENTS_STREAM, names.EVENTS + self._host)
        except NotFoundError:
            return ""
        self._sequence = last.seq or 0
        return str((last.headers or {}).get(names.CURSOR_HEADER, ""))

    async def publish(self, packet: Packet) -> None:
        headers = {
            Header.MSG_ID.value: f"{self._host} {self._sequence} {packet.cursor} {crc32(packet.lines)}",
            # A message of a lost connection can still land after this one has looked. Then only one gets in.
            Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(self._sequence),
            names.LINK_HEADER: str(wire.LINK),
            names.CURSOR_HEADER: packet.cursor,
            names.SHIFT_HEADER: str(int(self._shift)),
        }
        stored = await self._jetstream.publish(names.EVENTS + self._host, packet.lines, headers=headers)
        self._sequence = stored.seq

    async def beat(self, epoch: str) -> None:
        await self._jetstream.publish(
            names.HOSTS + self._host, msgspec.json.encode(Beat(epoch, self._sequence))
        )
