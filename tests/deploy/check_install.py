"""`make check-install`: install the project as users do, and run it outside the checkout.

It needs the package index and compiles the kernels twice, so it is not part of `make test`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from streamminer.demo.shop import simulate
from streamminer.model.settings import Settings
from tests.conftest import ROOT
from tests.support.brokers import open_default_broker
from tests.support.daemon import compute_expected_events, read_topic_events

PIP_OPTIONS = ("--quiet", "--disable-pip-version-check")
EXTRA_MODULES = ("apprise", "botocore", "confluent_kafka", "distributed", "fastavro", "psycopg")
EXTRA_MODULES += ("google.protobuf", "google.type", "grpc_tools")


def run_command(directory, *command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=directory, env=environment, check=True)


def create_repository(directory):
    """Commit the working tree, less what .gitignore names, to a new repository. Return its URL."""
    repository = directory / "streamminer.git"
    run_command(directory, "git", "init", "--quiet", "--bare", repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    identity = ["-c", "user.name=check-install", "-c", "user.email=check-install@example.com"]
    run_command(ROOT, *git, "add", "--all")
    run_command(ROOT, *git, *identity, "commit", "--quiet", "--message=Working tree")
    return f"git+{repository.as_uri()}"


def build_wheel(directory):
    pip_wheel = [sys.executable, "-m", "pip", "wheel", *PIP_OPTIONS, "--no-deps"]
    run_command(directory, *pip_wheel, ROOT)
    (wheel,) = directory.glob("streamminer-*.whl")
    return wheel


def install_requirement(directory, requirement):
    """Install into a new environment in `directory`, with no dependency built from source."""
    directory.mkdir()
    run_command(directory, sys.executable, "-m", "venv", "venv")
    pip_install = ["venv/bin/python", "-m", "pip", "install", *PIP_OPTIONS, "--no-compile"]
    constraints = ["--constraint", ROOT / "constraints.txt"]
    run_command(directory, *pip_install, "--only-binary", ":all:", *constraints, requirement)


def check_main_job(directory, broker):
    """Mine LZ4-compressed sales from one topic into another, and compare the events."""
    sales, events = broker.create_unique_topic(), broker.create_unique_topic()
    sample = ["--stores=2", "--days=10", "--baskets=50", "--set=source.kafka.compression_type=lz4"]
    command = "venv/bin/streamminer"
    run_command(directory, command, "sample", broker.get_url(sales), *sample)
    options = ["--until-end", "--state=state", f"--to={broker.get_url(events)}"]
    run_command(directory, command, "run", broker.get_url(sales), *options)
    expected_events = compute_expected_events(
        list(simulate(2, 10, 50).iterate_messages()), Settings()
    )
    if not expected_events or read_topic_events(broker, events) != expected_events:
        sys.exit(f"The install in {directory.name} did not send the expected events.")
    print(f"{directory.name}: {sum(map(len, expected_events.values())):,} events, as expected")


def main():
    with tempfile.TemporaryDirectory() as name, open_default_broker() as broker:
        directory = Path(name)
        from_wheel, from_git = directory / "wheel", directory / "git"
        install_requirement(from_wheel, f"{build_wheel(directory)}[all]")
        run_command(from_wheel, "venv/bin/python", "-c", f"import {', '.join(EXTRA_MODULES)}")
        check_main_job(from_wheel, broker)
        install_requirement(from_git, create_repository(directory))
        check_main_job(from_git, broker)


if __name__ == "__main__":
    main()
