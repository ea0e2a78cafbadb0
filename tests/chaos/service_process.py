"""The process to kill: the real command, forked from a server that has imported it.

A restart therefore skips the imports, and the kills interrupt the service's own work.
"""

import os
import sys

import streamminer_connectors.kafka.sink
import streamminer_connectors.kafka.source  # noqa: F401
from streamminer.cli import main
from streamminer.demo.shop import simulate
from streamminer.model.settings.load import load_settings
from tests.support.daemon import compute_expected_events

# Load the kernels, on one thread, as no other would outlive the fork.
compute_expected_events(
    simulate(1, 9, 5).iterate_messages(),
    load_settings(assignments=["limits.threads=1"], environ={}),
)


def run_command(arguments: list[str], log_path: str) -> None:
    with open(log_path, "ab") as file:  # noqa: PTH123
        os.dup2(file.fileno(), sys.stderr.fileno())
    main(arguments)
