"""Simulated feeds, and a runner that passes them through the installed command."""

import csv
import json
import random
import subprocess
from datetime import datetime, timedelta

from tests.conftest import COMMAND

FIRST_DAY = datetime(2026, 3, 2)


class CommandRunner:
    """Runs `streamminer` with `directory` as its working directory."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []

    def run_command(self, *arguments, stdin=None):
        return subprocess.run(
            [COMMAND, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.directory,
            check=False,
        )

    def run_pipe(self, messages, *arguments):
        """Feed `messages` to `run` as a live pipe, and close the last bin at its end."""
        stdin = encode_messages(messages)
        return self.run_command("run", "-", "--follow", "--flush", *arguments, stdin=stdin)

    def start_process(self, *arguments, **options):
        """Start the command with a pipe as stdin. Its stderr goes to the file `stderr.log`."""
        with (self.directory / "stderr.log").open("a") as stderr:
            process = subprocess.Popen(
                [COMMAND, *map(str, arguments)],
                cwd=self.directory,
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                **options,
            )
        self.processes.append(process)
        return process

    def write_csv(self, name, baskets):
        """Write one row for each line of `baskets`, and return `name`."""
        with (self.directory / name).open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["receipt", "time", "store", "item", "price", "cost"])
            for basket in baskets:
                for line in basket["lines"]:
                    writer.writerow(
                        [basket["id"], basket["time"], basket["stream"], *line.values()]
                    )
        return name

    def read_output(self, name):
        """Return the complete lines that the file `name` has so far."""
        path = self.directory / name
        return path.read_text().rpartition("\n")[0] if path.exists() else ""


def encode_messages(messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def get_events(output, event_type):
    """Return the `data` of each event of `event_type` in the JSON Lines text `output`."""
    events = map(json.loads, output.splitlines())
    return [event["data"] for event in events if event["type"] == f"streamminer.{event_type}"]


def get_alert_texts(output):
    assert get_events(output, "window.closed"), "expected at least one window.closed event"
    return [alert["text"] for alert in get_events(output, "alert.raised")]


def count_baskets(output):
    return sum(window["baskets"] for window in get_events(output, "window.closed"))


def make_basket(basket_id, timestamp, items, stream="S1"):
    lines = [{"item": item, "price": 2.0, "cost": 1.0} for item in items]
    return {"id": str(basket_id), "time": timestamp.isoformat(), "stream": stream, "lines": lines}


def make_timestamp(minutes):
    """Return the time `minutes` after 09:00 on the first day."""
    return FIRST_DAY + timedelta(hours=9, minutes=minutes)


def generate_day(day_index, basket_count=400, seed=0):
    """Return stationary sales, 08:00 to 20:00. Croissants sell before 12:00, wine from 16:00."""
    generator = random.Random(f"{seed}/{day_index}")
    names, weights = [f"item{n:02}" for n in range(40)], [1 / (n + 4) for n in range(40)]
    seconds = sorted(generator.randrange(8 * 3600, 20 * 3600) for _ in range(basket_count))
    baskets = []
    for index, second in enumerate(seconds):
        items = set(generator.choices(names, weights, k=generator.randint(1, 4)))
        if second < 12 * 3600 and generator.random() < 0.4:
            items.add("croissant")
        if second >= 16 * 3600 and generator.random() < 0.4:
            items.add("wine")
        timestamp = FIRST_DAY + timedelta(days=day_index, seconds=second)
        baskets.append(make_basket(f"{day_index}-{index}", timestamp, sorted(items)))
    return baskets


def generate_days(day_indices, seed=0):
    return [basket for index in day_indices for basket in generate_day(index, seed=seed)]
