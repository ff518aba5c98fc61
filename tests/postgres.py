"""A scratch PostgreSQL server on loopback. `python -m tests.postgres COMMAND...` runs a command beside one.

The command finds its URL in JUDGMENT_TEST_POSTGRES. This file needs only the standard library.
"""

import glob
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

VARIABLE, PASSWORD = "JUDGMENT_TEST_POSTGRES", "scratch-password"
NEWER = "JUDGMENT_TEST_POSTGRES_17"
"""Names the folder of the programs of PostgreSQL 17 or later, for what only those have."""
AS_USER = {"user": "nobody"} if hasattr(os, "geteuid") and os.geteuid() == 0 else {}  # The server refuses root.


def program(name):
    """Debian keeps the server's programs off the PATH."""
    return shutil.which(
        name, path=os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin"), "/usr/sbin"])
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder, programs=None, primary=None):
        self.folder, self.port, self._programs = Path(folder), free_port(), programs
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        if AS_USER:
            shutil.chown(folder, **AS_USER)
        if primary:
            self._run("pg_basebackup", "-d", primary.url, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
            return
        (self.folder / "password").write_text(PASSWORD)
        self._run("initdb", "-U", "tester", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-sync")

    def _run(self, name, *arguments):
        command = [Path(self._programs, name) if self._programs else program(name), "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **AS_USER)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=300"
        self._run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)

    def crash(self):
        if (self.folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "-m", "immediate")


@contextmanager
def scratch_server(programs=None, primary=None):
    """With a `primary`, it is that server's standby."""
    if not programs and not program("initdb"):
        raise SystemExit("PostgreSQL's initdb is not installed.")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, programs, primary)
        try:
            server.start()
            yield server
        finally:
            server.crash()


@contextmanager
def scratch_schema(url):
    """The URL of an empty schema, which is dropped afterwards."""
    import psycopg

    name = f"scratch_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name}"
        finally:
            connection.execute(f"DROP SCHEMA {name} CASCADE")


if __name__ == "__main__":
    with scratch_server() as running:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {VARIABLE: running.url}, check=False).returncode)
