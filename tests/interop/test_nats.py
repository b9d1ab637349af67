"""`turnwatch forward` and `turnwatch nats://`, through a real nats-server."""

import asyncio
import json
import shutil
import ssl
import subprocess
import time
from contextlib import ExitStack

import msgspec
import nats
import nats.js.errors
import nkeys
import psutil
import pytest

from tests.interop.nats_operator import Key, Operator
from tests.interop.servers import Nats, free_port
from tests.support.commands import objects, turnwatch
from tests.support.hosts import Host, errors_in, failing_calls, shown, watching
from tests.support.manual import examples
from tests.support.waiting import wait_for
from turnwatch.core.actions import order_for
from turnwatch.monitor.actions import act
from turnwatch.protocol import link as wire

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
        failure = {"type": "error", "http_status": 401, "message": f"{name}: sk-" + "z1" * 12, "fatal": True}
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
    assert b"[masked]" in stored and b"z1z1" not in stored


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


def test_users_with_only_the_documented_permissions(home, new_host):
    keys = {name: Key(nkeys.PREFIX_BYTE_USER) for name in ("admin", "forwarder", "watcher")}
    for name, key in keys.items():
        (home / name).write_text(f"{key.seed}\n")
    admin, forwarder, watcher = ({"NATS_NKEY": str(home / name)} for name in keys)
    rights = ["", *examples("remote.md")[:2]]
    users = ", ".join(
        f"{{ nkey: {key.public}\n{right} }}" for key, right in zip(keys.values(), rights, strict=True)
    )
    host, desk = new_host("far"), new_host("desk").env | watcher
    host.start_agent("s")
    host.write("long", PROMPT, *failing_calls(range(5000)))  # enough for flow control
    with Nats(home / "nats", f"authorization {{ users: [{users}] }}") as server:
        early = forward_once(host, server.url, "--name", "build1", **forwarder)
        assert early.returncode == 2 and "stream.create" in early.stderr.lower()
        assert forward_once(new_host("empty"), server.url, **admin).returncode == 0
        other = forward_once(host, server.url, "--name", "build2", **forwarder)
        assert other.returncode == 2 and "permissions violation" in other.stderr.lower()
        forward(host, server.url, "--name", "build1", "--allow-control", env=forwarder)
        assert sorted(s["tool_failures"] for s in objects("sessions", server.url, env=desk)) == [0, 5000]
        cancel = ("cancel", "s", "--yes", "--timeout", 60, "--source", server.url)
        (receipt,) = objects(*cancel, env=desk, status=1)
        assert receipt["outcome"] == "refused" and "permissions violation" in receipt["detail"].lower()
        assert objects(*cancel, env=desk | admin)[0]["outcome"] == "confirmed"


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


@pytest.mark.parametrize("stream", ["TURNWATCH_HOSTS", "TURNWATCH"])
def test_a_lost_consumer_is_made_again(broker, new_host, stream):
    host = new_host("far")
    host.write("s", PROMPT, *failing_calls(range(3)))
    forwarder = forward(host, broker.url)
    with watching(broker.url) as monitor:
        shown(monitor, "s", state="working")
        (lost,) = on_jetstream(broker, lambda jetstream: jetstream.consumers_info(stream))
        on_jetstream(broker, lambda jetstream: jetstream.delete_consumer(stream, lost.name))
        forwarder.terminate()
        forwarder.wait()
        host.write("s", *failing_calls(range(3, 6)))
        forward(host, broker.url)  # with a new epoch, which only a new sign of life tells
        shown(monitor, "s", state="working", input_tokens=6)
        assert len(errors_in(monitor)) == 6


def test_both_sides_fail_over_within_a_cluster(home, new_host):
    async def create_streams(jetstream):
        try:
            for name, subject in (("TURNWATCH", "events"), ("TURNWATCH_HOSTS", "hosts")):
                await jetstream.add_stream(name=name, subjects=[f"turnwatch.{subject}.>"], num_replicas=3)
        except (nats.js.errors.APIError, TimeoutError):  # it has no leader yet
            return False
        return True

    ports, host = [free_port() for _ in range(3)], new_host("far")
    routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports)
    cluster = "server_name: n{0}\ncluster {{ name: c, listen: 127.0.0.1:{0}, routes: [{1}] }}"
    with ExitStack() as stack:
        servers = [
            stack.enter_context(Nats(home / f"n{port}", cluster.format(port, routes))) for port in ports
        ]
        wait_for(lambda: on_jetstream(servers[0], create_streams))
        url = ",".join(server.url for server in servers)
        host.start_agent("live")
        host.write("s", PROMPT, *failing_calls(range(3)))
        forward(host, url, "--allow-control")
        with watching(url) as monitor:
            shown(monitor, "s", state="working", input_tokens=3)
            servers[0].kill()
            host.write("s", *failing_calls(range(3, 6)))
            shown(monitor, "s", state="working", input_tokens=6)
            assert len(errors_in(monitor)) == 6
            live = shown(monitor, "live", state="working")
            assert act(monitor, order_for("cancel", live)).outcome == "confirmed"


def test_a_list_passes_over_servers_that_are_down_or_hung(home, broker, new_host):
    host = new_host("far")
    host.write("s", PROMPT)
    with Nats(home / "hung") as hung:
        psutil.Process(hung.process.pid).suspend()
        down = f"nats://127.0.0.1:{free_port()},127.0.0.1:{hung.port}"
        assert forward_once(host, f"{down},127.0.0.1:{broker.port}").returncode == 0
        failed = turnwatch("sessions", down)
    assert failed.returncode == 2 and "connection refused" in failed.stderr and "no answer" in failed.stderr
    assert [session["title"] for session in objects("sessions", f"{down},{broker.url}")] == ["Work"]


@pytest.mark.parametrize(
    ("limits", "mebibytes"),
    [("max_file: 4G", 1024), ("max_file: 100M", 64), ("disk_max_stream_bytes: 9M", 8)],
)
def test_an_account_that_requires_max_bytes(home, new_host, limits, mebibytes):
    account = f"jetstream {{ max_bytes_required: true, {limits} }}, users: [{{ user: ci, password: x }}]"
    host = new_host("far")
    host.write("s", PROMPT)
    with Nats(home / "nats", f"accounts {{ A {{ {account} }} }}\nno_auth_user: ci") as server:
        sent = forward_once(host, server.url)
        assert sent.returncode == 0 and f"TURNWATCH keeps at most {mebibytes} MiB" in sent.stderr
        stream = on_jetstream(server, lambda jetstream: jetstream.stream_info("TURNWATCH"))
        assert stream.config.max_bytes == mebibytes << 20
        assert [session["title"] for session in objects("sessions", server.url)] == ["Work"]


def test_a_domain_is_reached_through_a_leaf_node(home, new_host):
    host, port = new_host("far"), free_port()
    host.start_agent("s")
    with (
        Nats(home / "hub", f"leafnodes {{ listen: 127.0.0.1:{port} }}", domain="hub") as hub,
        Nats(
            home / "leaf", f"leafnodes {{ remotes: [{{ url: nats://127.0.0.1:{port} }}] }}", domain="edge"
        ) as leaf,
    ):
        url = f"{leaf.url}?domain=hub"
        wait_for(lambda: forward_once(host, url).returncode == 0)
        forward(host, url, "--allow-control")
        for address in (url, hub.url):
            assert [session["title"] for session in objects("sessions", address)] == ["billing"]
        assert objects("cancel", "s", "--yes", "--timeout", 60, "--source", url)[0]["outcome"] == "confirmed"
        assert "no host has forwarded" in turnwatch("sessions", leaf.url).stderr
        assert "is that its domain?" in turnwatch("sessions", f"{leaf.url}?domain=other").stderr


def home_made_tls(home, more=""):
    """Settings for a server whose authority has no key usage, as most recipes make it."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for arguments in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(f"{new} {arguments}".split(), cwd=home, check=True, capture_output=True)
    return f'tls {{ cert_file: "{home}/cert.pem", key_file: "{home}/key.pem"{more} }}'


def test_a_home_made_authority_is_trusted_under_python_3_13s_defaults(home, new_host, monkeypatch):
    def strict_context(create=ssl.create_default_context, **arguments):
        context = create(**arguments)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    host = new_host("far")
    host.write("s", PROMPT)
    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    monkeypatch.setenv("NATS_CA", str(home / "ca.pem"))
    with Nats(home / "nats", home_made_tls(home)) as server:
        url = f"tls://127.0.0.1:{server.port}"
        forward(host, url, env={"NATS_CA": str(home / "ca.pem")})
        with watching(url) as monitor:
            shown(monitor, "s", state="working")


def test_a_server_that_wants_the_tls_handshake_first(home, new_host):
    server = Nats(home / "nats", home_made_tls(home, ", handshake_first: true"))
    if b"handshake_first" in subprocess.run([*server.command, "-t"], capture_output=True).stderr:
        pytest.skip("this nats-server is older than 2.10.4, and has no handshake_first")
    host, trust = new_host("far"), {"NATS_CA": str(home / "ca.pem")}
    host.write("s", PROMPT)
    with server:
        url = f"tls://127.0.0.1:{server.port}"
        assert forward_once(host, url, **trust).returncode == 2
        assert forward_once(host, f"{url}?tls_first", **trust).returncode == 0
        assert len(objects("sessions", f"{url}?tls_first", env=new_host("desk").env | trust)) == 1
