import fcntl
import os
import pty
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from streamminer.demo.shop import simulate
from tests.conftest import COMMAND


@pytest.fixture(scope="session")
def sales_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("sales") / "sales.csv"
    simulate(days=32).frame().write_csv(path)
    return path


@pytest.fixture
def run_in_terminal():
    """Return a function that runs the command in a 100-column terminal and returns its output."""

    def run_command(*arguments):
        master_fd, slave_fd = pty.openpty()
        fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 40, 100, 0, 0))
        environ = {
            name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")
        }
        environ["TERM"] = "xterm"
        command, output = [COMMAND, *map(str, arguments)], b""
        with subprocess.Popen(command, stdout=slave_fd, stderr=slave_fd, env=environ) as process:
            os.close(slave_fd)
            with suppress(OSError):  # Linux ends a terminal's output with EIO.
                while chunk := os.read(master_fd, 1 << 16):
                    output += chunk
        os.close(master_fd)
        assert process.returncode == 0, output.decode()
        return output.decode()

    return run_command
