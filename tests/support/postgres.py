"""A PostgreSQL server on loopback, from Debian's package or from STREAMMINER_TEST_POSTGRES."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.brokers import find_free_port


def find_postgres_binaries():
    """Return the directory of initdb and pg_ctl, or None."""
    candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [
        shutil.which("initdb")
    ]
    return Path(candidates[-1]).parent if candidates[-1] else None


class PostgresServer:
    """PostgreSQL refuses to run as root, so root runs it as the user nobody."""

    def __init__(self, directory, wal_level="replica"):
        self._wal_level = wal_level
        self.port = find_free_port()
        self.url = f"postgresql://miner:s3cret-word@127.0.0.1:{self.port}/postgres"
        self._folder = Path(directory)
        (self._folder / "password").write_text("s3cret-word")
        self._user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        self._run_program(
            "initdb", "-U", "miner", "--pwfile=password", "-A", "md5", "-E", "UTF8", "-N"
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c shared_buffers=32MB"
        options += f" -c wal_level={self._wal_level}"
        self._run_program("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        """As in a crash: no connection is told, and the next start recovers from the log."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "-w", "-m", "immediate")

    def _run_program(self, program, *arguments):
        result = subprocess.run(
            [find_postgres_binaries() / program, "-D", "data", *arguments],
            cwd=self._folder,
            env={"LC_ALL": "C", "PATH": os.defpath},
            capture_output=True,
            text=True,
            check=False,
            **self._user,
        )
        assert result.returncode == 0, result.stderr


@contextmanager
def start_postgres(**options):
    # Not in pytest's directory, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="streamminer-postgres-") as directory:
        server = PostgresServer(directory, **options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def open_postgres():
    """Yield the URL of a server."""
    if url := os.environ.get("STREAMMINER_TEST_POSTGRES"):
        yield url
    else:
        with start_postgres() as server:
            yield server.url
