"""`turnwatch forward` and `turnwatch nats://`, through a real nats-server."""

import asyncio
import json
import shutil
import subprocess
import time
from contextlib import ExitStack

import msgspec
import nats
import nkeys
import psutil
import pytest

from tests.interop.nats_operator import Key, Operator
from tests.interop.servers import Nats
from tests.support.commands import objects, turnwatch
from tests.support.hosts import Host, errors_in, failing_calls, shown, watching
from tests.support.manual import examples
from turnwatch.core.actions import order_for
from turnwatch.monitor.acting import act
from turnwatch.runtimes.remote import wire

PROMPT = {"type": "prompt", "text": "Work"}


@pytest.fixture
def broker(home):
    with Nats(home / "nats") as server:
        yield server


@pytest.fixture
def new_host(home):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(Host(home / name))


def forward(host, url, *options, env=None):
    forwarder = host.start_turnwatch("forward", url, *options, env=env, stderr=subprocess.PIPE, text=True)
    assert "forwarding to" in forwarder.stderr.readline()
    return forwarder


def forward_once(host, url, *options, **variables):
    return turnwatch("forward", url, "--once", *options, env=host.env | variables)


def on_jetstream(broker, work):
    async def run():
        async with await nats.connect(broker.url) as client:
            return await work(client.jetstream())

    return asyncio.run(run())


def test_the_errors_of_jobs_that_are_gone_stay_apart_and_masked(broker, new_host):
    assert "no host has forwarded" in turnwatch("errors", broker.url).stderr
    for name in ("one", "two"):  # with the same host name, and the same session id
        job = new_host(name)
        failure = {"type": "error", "http_status": 401, "message": f"{name}: sk-" + "a1" * 12, "fatal": True}
        job.write(
            "s", PROMPT, failure, {"type": "turn_ended", "outcome": "failed"}, {"type": "session_ended"}
        )
        job.write("cut-off", PROMPT)
        assert [forward_once(job, broker.url).returncode for _ in range(2)] == [0, 0]
        shutil.rmtree(job.home)
    errors = objects("errors", broker.url)
    assert [error["message"] for error in errors] == ["one: [masked]", "two: [masked]"]
    assert len({error["host"] for error in errors}) == 2
    found = sorted((s["id"], s["state"], s["prompts"]) for s in objects("sessions", broker.url))
    assert found == [("cut-off", "unknown", 1)] * 2 + [("s", "failed", 1)] * 2
    stored = b"".join(path.read_bytes() for path in broker.folder.rglob("*.blk"))
    assert b"[masked]" in stored and b"a1a1" not in stored


def test_a_broker_and_a_forwarder_killed_in_mid_stream_lose_and_double_nothing(broker, new_host):
    host, written = new_host("far"), 0

    def burst(calls):
        nonlocal written
        host.write("s", *failing_calls(range(written, written + calls)))
        written += calls

    def burst_until_partly_shown():
        before = written
        burst(3000)
        shown(monitor, "s", lambda session: (session.input_tokens or 0) > before)

    host.write("s", PROMPT)
    forwarder = forward(host, broker.url)
    with watching(broker.url) as monitor:
        shown(monitor, "s", state="working")
        burst_until_partly_shown()
        broker.kill()
        shown(monitor, "s", state="unknown", findings=[])
        burst(100)
        broker.start()
        burst_until_partly_shown()
        forwarder.kill()
        burst(100)
        forwarder = forward(host, broker.url)
        burst(100)
        forwarder.terminate()  # it sends the last burst first
        assert forwarder.wait() == 0
        shown(monitor, "s", state="unknown", input_tokens=written)
        assert len(errors_in(monitor)) == written
    (session,) = new_host("newcomer").objects("sessions", broker.url)
    assert (session["prompts"], session["tool_calls"], session["input_tokens"]) == (1, written, written)


def test_a_stream_that_is_made_anew_is_filled_again(broker, new_host):
    host = new_host("far")
    for calls in (range(3), range(3, 6)):
        host.write("s", *failing_calls(calls))
        forward_once(host, broker.url)
    assert len(objects("errors", broker.url)) == 6
    on_jetstream(broker, lambda jetstream: jetstream.delete_stream("TURNWATCH"))
    for calls in (range(6, 7), range(7, 8), range(8, 9)):
        host.write("s", *failing_calls(calls))
        forward_once(host, broker.url)
    assert [session["tool_failures"] for session in objects("sessions", broker.url)] == [9]


def test_a_running_forwarder_goes_on_when_its_events_have_expired(broker, new_host):
    host = new_host("far")
    host.write("s", PROMPT, *failing_calls([1]))
    forward(host, broker.url, "--name", "far.example")
    on_jetstream(broker, lambda jetstream: jetstream.purge_stream("TURNWATCH"))
    host.write("s", *failing_calls([2]))
    with watching(broker.url) as monitor:
        assert shown(monitor, "s", state="working", input_tokens=2).key.host == "far.example"


def test_actions_need_allow_control(broker, new_host):
    host = new_host("far")
    host.start_agent("s")
    cancel = ("cancel", "s", "--yes", "--timeout", 60, "--source", broker.url)
    forwarder = forward(host, broker.url, "--name", "far")
    assert "without --allow-control" in objects(*cancel, status=1)[0]["detail"]
    taken = forward_once(new_host("other"), broker.url, "--name", "far")
    assert taken.returncode == 2 and "another forwarder is running as far" in taken.stderr
    forwarder.terminate()
    forwarder.wait()
    forward(host, broker.url, "--name", "far", "--allow-control")
    assert objects(*cancel)[0]["outcome"] == "confirmed"
    assert host.count("s", "turn_ended") == 1


def test_a_silent_forwarder_is_unknown_and_refuses_what_waited_for_it(broker, new_host):
    host = new_host("far")
    host.start_agent("s")
    forwarder = forward(host, broker.url, "--name", "far", "--allow-control")

    async def send_while_suspended():
        async with await nats.connect(broker.url) as client:
            ticket = await client.request("turnwatch.control.far", b'{"type":"ask"}', 60)
            psutil.Process(forwarder.pid).suspend()
            message = wire.Act("cancel", "native", "s", msgspec.json.decode(ticket.data)["ticket"], turn=turn)
            receipt = asyncio.create_task(
                client.request("turnwatch.control.far", msgspec.json.encode(message), 120)
            )
            await asyncio.to_thread(shown, monitor, "s", state="unknown", can=())
            psutil.Process(forwarder.pid).resume()
            return msgspec.json.decode((await receipt).data, type=wire.Done)

    with watching(broker.url) as monitor:
        turn = shown(monitor, "s", state="working").turn
        assert asyncio.run(send_while_suspended()).detail == "it arrived too late, so nothing was done"
        session = shown(monitor, "s", state="working", turn=turn)
        assert act(monitor, order_for("cancel", session)).outcome == "confirmed"


def test_three_clocks_that_differ_change_nothing(home, new_host):
    host, watcher = new_host("far"), new_host("watcher")
    for name, ago in (("fresh", 0), ("silent", 900)):
        host.write(name, PROMPT | {"time": time.time() - 3600 - ago})
    with Nats(home / "nats", "authorization { token: hunter2 }") as server:
        command = [host.with_clock(-3600), "forward", server.url]
        forwarder = host.start(*command, env={"NATS_TOKEN": "hunter2"}, stderr=subprocess.PIPE, text=True)
        assert "forwarding to" in forwarder.stderr.readline()
        command = [watcher.with_clock(7200), "sessions", "--json", server.url.replace("//", "//hunter2@")]
        lines = subprocess.check_output(command, env=watcher.env).splitlines()
    found = {s["id"]: (s["state"], [f["kind"] for f in s["findings"]]) for s in map(json.loads, lines)}
    assert found == {"fresh": ("working", []), "silent": ("working", ["silent_model"])}


def test_an_incompatible_forwarder_is_named_and_stops_no_other(broker, new_host):
    host = new_host("far")
    host.write("s", PROMPT)
    forward_once(host, broker.url)
    on_jetstream(
        broker, lambda js: js.publish("turnwatch.events.newer", b"?", headers={"Turnwatch-Link": "99"})
    )
    titles = sorted(session["title"] for session in objects("sessions", broker.url))
    assert titles == ["The turnwatch on newer is incompatible: its events are not shown", "Work"]


def test_a_server_that_is_down_or_lacks_jetstream_is_named(home, new_host):
    host = new_host("far")
    with Nats(home / "nats", jetstream=False) as plain:
        failures = [
            (forward_once(host, plain.url), "JetStream"),
            (turnwatch("errors", plain.url), "JetStream"),
        ]
    failures += [(forward_once(host, plain.url), "refused"), (turnwatch("errors", plain.url), "refused")]
    for done, cause in failures:
        assert done.returncode == 2 and done.stderr.startswith(f"turnwatch: {plain.url}: ")
        assert cause in done.stderr and done.stderr.count("\n") == 1


def test_tls_and_a_password(home, new_host):
    host, key, certificate = new_host("far"), home / "key.pem", home / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    settings = (
        f'tls {{ cert_file: "{certificate}", key_file: "{key}", ca_file: "{certificate}", verify: true }}\n'
        'authorization { user: ci, password: "hunter/2" }'
    )
    trust = {"NATS_CA": str(certificate), "NATS_CERT": str(certificate), "NATS_KEY": str(key)}
    host.write("s", PROMPT)
    with Nats(home / "nats", settings) as server:
        plain, secret = f"tls://127.0.0.1:{server.port}", f"tls://ci:hunter%2F2@127.0.0.1:{server.port}"
        untrusted, wrong = forward_once(host, secret), forward_once(host, secret.replace("%2F", ""), **trust)
        assert "certificate verify failed" in untrusted.stderr and "Authorization Violation" in wrong.stderr
        sent = forward_once(host, plain, NATS_USER="ci", NATS_PASSWORD="hunter/2", **trust)
        watcher = new_host("watcher")
        seen = turnwatch("sessions", secret, env=watcher.env | trust)
    assert (sent.returncode, seen.returncode) == (0, 0) and "Work" in seen.stdout
    said = "".join(done.stdout + done.stderr for done in (untrusted, wrong, sent, seen)).encode()
    kept = b"".join(path.read_bytes() for path in watcher.home.rglob("*") if path.is_file())
    assert b"hunter" not in said + kept


def test_an_nkey_with_only_the_documented_permissions(home, new_host):
    key = Key(nkeys.PREFIX_BYTE_USER)
    (home / "seed").write_text(f"{key.seed}\n")
    user = f"nkey: {key.public}\n{examples('remote.md')[0]}"
    host = new_host("far")
    host.write("s", PROMPT)
    with Nats(home / "nats", f"authorization {{ users: [{{ {user} }}] }}") as server:
        allowed = forward_once(host, server.url, "--name", "build1", NATS_NKEY=str(home / "seed"))
        other = forward_once(host, server.url, "--name", "build2", NATS_NKEY=str(home / "seed"))
    assert allowed.returncode == 0, allowed.stderr
    assert other.returncode == 2 and "permissions violation" in other.stderr.lower()


def test_credentials_files_of_an_operator_decide_who_watches_and_who_acts(home, new_host):
    def holding(name, text):
        (home / name).write_bytes(text.encode())
        return {"NATS_CREDS": str(home / name)}

    operator, host, watcher = Operator(), new_host("far"), new_host("watcher")
    own = holding("own", operator.credentials())
    may_act = watcher.env | holding("admin", operator.credentials().replace("\n", "\r\n"))
    may_watch = watcher.env | holding("guest", operator.credentials(pub={"deny": ["turnwatch.control.>"]}))
    host.start_agent("s")
    with Nats(home / "nats", operator.settings) as server:
        for stranger in ({}, holding("foreign", Operator().credentials())):
            refused = forward_once(host, server.url, **stranger)
            assert refused.returncode == 2 and "Authorization Violation" in refused.stderr
        forward(host, server.url, "--allow-control", env=own)
        assert [session["title"] for session in objects("sessions", server.url, env=may_watch)] == ["billing"]
        cancel = ("cancel", "s", "--yes", "--timeout", 60, "--source", server.url)
        (receipt,) = objects(*cancel, env=may_watch, status=1)
        assert receipt["outcome"] == "refused" and "permissions violation" in receipt["detail"].lower()
        assert objects(*cancel, env=may_act)[0]["outcome"] == "confirmed"
    assert host.count("s", "turn_ended") == 1
    kept = b"".join(path.read_bytes() for path in watcher.home.rglob("*") if path.is_file())
    assert not [line for line in (home / "admin").read_bytes().split() if len(line) > 50 and line in kept]


def test_a_file_that_holds_no_credentials_is_named_and_not_quoted(home, new_host):
    operator, host = Operator(), new_host("far")
    whole, seed = operator.credentials(), Key(nkeys.PREFIX_BYTE_USER).seed
    mistakes = [
        ("NATS_CREDS", seed),  # meant for NATS_NKEY
        ("NATS_CREDS", whole.partition("Keep")[0]),
        ("NATS_CREDS", whole.partition("Keep")[2]),
        ("NATS_CREDS", whole.replace("\nSU", "\nS!")),
        ("NATS_NKEY", seed[:30]),
        ("NATS_CA", seed),
        ("NATS_CERT", seed),
    ]
    with Nats(home / "nats", operator.settings) as server:
        for variable, text in mistakes:
            (home / "file").write_text(text)
            done = turnwatch("forward", server.url, "--once", env=host.env | {variable: str(home / "file")})
            assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
            assert variable in done.stderr and seed[:30] not in done.stderr
