"""The released version, installed from the git history as a peer."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import CACHE_DIRECTORY, PROJECT_DIRECTORY

RELEASE_COMMIT = "f0fa71c"


def install_release() -> Path:
    """Return the `bin` directory of a virtual environment that has `RELEASE_COMMIT`."""
    checkout = CACHE_DIRECTORY / RELEASE_COMMIT
    bin_directory = checkout / ".venv" / "bin"
    if not (bin_directory / "streamminer").exists():
        if not checkout.exists():
            subprocess.run(["git", "clone", "-q", "-n", PROJECT_DIRECTORY, checkout], check=True)
        for command in (
            ["git", "checkout", "-q", RELEASE_COMMIT],
            [sys.executable, "-m", "venv", ".venv"],
            [bin_directory / "pip", "install", "-q", "-c", "constraints.txt", "-e", "."],
        ):
            subprocess.run(command, cwd=checkout, check=True)
    return bin_directory
