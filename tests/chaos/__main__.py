"""python -m tests.chaos --kills 200"""

import random
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.chaos.trial import run_trial
from tests.support.brokers import open_benchmark_broker


@click.command()
@click.option("--kills", default=200, show_default=True)
@click.option("--seed", type=int, help="Of the sales and the moments. By default a new one.")
def main(kills: int, seed: int | None) -> None:
    """Send kill -9 to a service at work, again and again, and compare its events."""
    seed = random.randrange(10**6) if seed is None else seed
    click.echo(f"{kills} kills, seed {seed}")
    start_time = time.monotonic()
    with tempfile.TemporaryDirectory() as directory, open_benchmark_broker() as broker:
        result = run_trial(broker, Path(directory), kills, seed)
    for pending_work, count in result.kills.most_common():
        click.echo(f"{count:5} kills left {pending_work}")
    for mismatch in result.mismatches:
        click.echo(f"FAILED: {mismatch}")
    if not result.mismatches:
        click.echo(
            f"The file and the topic each hold the clean run's {result.events:,} events "
            f"({result.alerts:,} of them alerts), byte for byte and in each stream's order, and "
            f"the {result.dead_letters:,} dead letters are the same. "
            f"It took {time.monotonic() - start_time:.0f} s."
        )
    sys.exit(bool(result.mismatches))


if __name__ == "__main__":
    main()
