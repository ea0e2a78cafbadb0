"""The kernel cache: the compilation notice, invalidation and read-only installations."""

import os
import subprocess
import sys

import pytest

KERNEL_SOURCE = """
from streamminer.jit import jit_cached
from helper import FACTOR, add_increment

@jit_cached
def compute_value(value):
    return add_increment(value) * FACTOR
"""
HELPER_SOURCE = """
from streamminer.jit import jit_inline
FACTOR = {factor}

@jit_inline
def add_increment(value):
    return value + {increment}
"""
# Root ignores file permissions, so an audit hook simulates the read-only directories.
MAIN_SOURCE = """
import os, sys

def deny_writes(event, args):
    is_write = event == "os.mkdir" or event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write and str(args[0]).startswith(tuple(sys.argv[1:])):
        raise PermissionError(13, "Permission denied")

sys.addaudithook(deny_writes)
from program import compute_value
print(compute_value(1), "numba" in sys.modules)
"""


@pytest.fixture
def install_directory(tmp_path):
    (directory := tmp_path / "install").mkdir()
    (directory / "program.py").write_text(KERNEL_SOURCE)
    (directory / "helper.py").write_text(HELPER_SOURCE.format(factor=10, increment=1))
    return directory


def run_program(install_directory, *read_only_directories):
    """Return the kernel's result, whether numba was imported, and stderr."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environ["XDG_CACHE_HOME"] = environ["HOME"] = str(install_directory.parent / "home")
    command = [sys.executable, "-B", "-c", MAIN_SOURCE, *map(str, read_only_directories)]
    process = subprocess.run(
        command, cwd=install_directory, env=environ, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return *process.stdout.split(), process.stderr


def test_the_first_run_compiles_and_an_upgraded_helper_compiles_again(install_directory):
    result, _, stderr = run_program(install_directory)
    assert (result, stderr.count("Compiling")) == ("20", 1)
    assert run_program(install_directory) == ("20", "False", "")
    read_only_directories = install_directory, install_directory.parent / "home"
    assert run_program(install_directory, *read_only_directories) == ("20", "False", "")
    (install_directory / "helper.py").write_text(HELPER_SOURCE.format(factor=10, increment=2))
    assert run_program(install_directory)[0] == "30"


def test_a_read_only_install_uses_the_user_cache_directory(install_directory):
    assert "Compiling" in run_program(install_directory, install_directory)[2]
    assert run_program(install_directory, install_directory) == ("20", "False", "")
    assert not list(install_directory.rglob("*.kernel"))


def test_without_a_writable_cache_it_runs_and_names_the_variable(install_directory):
    result, _, stderr = run_program(
        install_directory, install_directory, install_directory.parent / "home"
    )
    assert (result, "NUMBA_CACHE_DIR" in stderr) == ("20", True)
