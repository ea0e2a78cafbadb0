"""Find and run the programs that check what is in deploy/."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.conftest import ROOT, skip_or_fail

DEPLOY = ROOT / "deploy"


def find_program(name):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which(name, path=path) or skip_or_fail(f"{name} is not installed")


def run_checker(name, *arguments, **environment):
    """Run the program `name`, assert that it succeeds, and return its result."""
    result = subprocess.run(
        [find_program(name), *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
