"""Run the suites and print their rows as Markdown tables."""

import argparse
import platform
import sys
import traceback
from importlib import import_module

from benchmarks.harness import CACHE_DIRECTORY
from streamminer.mining.search.parallel import get_core_count

SUITES = [
    "spmf",
    "periods",
    "ingest",
    "join",
    "receipts",
    "engine",
    "rollups",
    "soak",
    "csv_load",
    "interfaces",
    "release",
    "findings",
    "alerts",
    "stockouts",
    "explained",
    "dashboard",
    "members",
    "workers",
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--quick", action="store_true", help="only check that the suites work")
    suite_names = parser.parse_args().suites or SUITES
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    print(f"{platform.machine()}, {get_core_count()} cores, Python {platform.python_version()}")
    has_failed = False
    for name in suite_names:
        print(f"\n### {name}\n\n| Measurement | Result |\n|---|---|", flush=True)
        try:
            for label, result in import_module(f"benchmarks.{name}").run_suite():
                print(f"| {label} | {result} |", flush=True)
        except Exception:
            traceback.print_exc()
            has_failed = True
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
