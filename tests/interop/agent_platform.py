"""A real Postgres, and the example host on Agent Factory's platform."""

import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from tests.interop.rust_host import Host, program
from tests.interop.servers import Server
from tests.support.waiting import wait_for

# Postgres refuses to run as root, which the sandbox's user always is.
NOT_AS_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"]


def postgres_program(name):
    """Debian keeps the server off the PATH."""
    found = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None) or shutil.which(name)
    assert found, f"{name} is missing. Install the package postgresql."
    return found


class Postgres(Server):
    """With the two roles and the database that the platform needs. It logs each statement."""

    READY = "ready to accept connections"

    def __init__(self, folder):
        super().__init__(folder)
        # initdb insists that its user has a name.
        (folder / "passwd").write_text("postgres:*:1000:1000::/:/bin/sh\n")
        named = f'mount --bind {shlex.quote(str(folder))}/passwd /etc/passwd && exec "$@"'
        data = ["-D", folder / "data"]
        initdb = [
            postgres_program("initdb"),
            *data,
            "--no-sync",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
        ]
        subprocess.run(["unshare", "--mount", "sh", "-c", named, "sh", *NOT_AS_ROOT, *initdb], check=True)
        settings = [
            "--fsync=off",
            "--log_statement=all",
            "--unix_socket_directories=",
            "--shared_buffers=16MB",
        ]
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        self.command = [*NOT_AS_ROOT, postgres_program("postgres"), *data, *address, *settings]

    def __enter__(self):
        self.start()
        roles = ("CREATE ROLE tenant LOGIN", "CREATE ROLE worker LOGIN BYPASSRLS IN ROLE tenant")
        self.sql(*roles, role="postgres", database="postgres")
        self.create("agents")
        return self

    def create(self, database):
        self.sql(f"CREATE DATABASE {database} OWNER worker", role="postgres", database="postgres")

    def url(self, role, database="agents"):
        return f"postgres://{role}@127.0.0.1:{self.port}/{database}"

    def sql(self, *statements, role="worker", database="agents"):
        commands = [word for statement in statements for word in ("-c", statement)]
        psql = [
            postgres_program("psql"),
            "-XAt",
            "-v",
            "ON_ERROR_STOP=1",
            self.url(role, database),
            *commands,
        ]
        return subprocess.run(psql, check=True, stdout=subprocess.PIPE, text=True).stdout

    def logged(self, text):
        return (self.folder / "log").read_text().count(text)

    def kill(self):
        """At once, with all its connections."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


class PlatformHost(Host):
    """`id` is the session that `new` made last. `bridge_url` is for a bridge that does not get the worker's."""

    def __init__(self, postgres, folder, database="agents", env=None, bridge_url=None):
        urls = [postgres.url(role, database) for role in ("tenant", "worker")]
        command = [program("agent_factory_platform_host"), *urls, *filter(None, [bridge_url])]
        self.start(command, folder / "platform.out", env=env, stderr=subprocess.STDOUT)

    def command(self, *words):
        count = len(self.printed("done"))
        self.type(" ".join(words))
        [answer] = wait_for(
            lambda: self.printed("done")[count:], lambda: f"{words}: {self.output.read_text()}"
        )
        assert not answer.startswith("error"), answer
        return answer

    def new(self, tenant="acme"):
        self.tenant, self.id = tenant, self.command("new", tenant)
        return self.id

    def say(self, prompt):
        return self.command("say", self.tenant, self.id, prompt)

    def complains(self, text):
        wait_for(
            lambda: any(text in line for line in self.printed("turnwatch-bridge")), self.output.read_text
        )
