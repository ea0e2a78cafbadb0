"""`python -m tests.fuzz [TARGET]... --seconds N`: fuzz each target in its own process."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.seeds import SEEDS

ARTIFACT_DIRECTORY = Path(__file__).parents[2] / ".fuzz"
"""Each target's corpus, and any input that made it fail. Git ignores it."""


def fuzz_target(name: str, seconds: int) -> bool:
    """Fuzz the target `name` for `seconds`, and return whether it passed."""
    corpus = ARTIFACT_DIRECTORY / name
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{index}").write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "max_len": 4096,
        "timeout": 20,
        "print_final_stats": 1,
        "artifact_prefix": f"{ARTIFACT_DIRECTORY / name}-",
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    result = subprocess.run(
        [sys.executable, "-m", "tests.fuzz.worker", name, str(corpus), *flags],
        # As plain Python, the kernels show their coverage, and a read out of bounds is an error.
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    execution_count = re.search(r"number_of_executed_units: (\d+)", result.stdout)
    if result.returncode or not execution_count:
        log = [line for line in result.stdout.splitlines() if not re.match(r"#\d|INFO", line)]
        print(f"{name}: FAILED", *log[-60:], sep="\n", flush=True)
        return False
    print(f"{name}: {int(execution_count[1]):,} executions, no crash", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(SEEDS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for all the targets together")
    options = parser.parse_args()
    names = options.targets or list(SEEDS)
    if unknown := set(names) - set(SEEDS):
        parser.error(f"there is no target {unknown.pop()}")
    passed = [fuzz_target(name, max(options.seconds // len(names), 1)) for name in names]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
