"""The demo's terminal output: a header, sampled events and a summary."""

import time
from datetime import date, timedelta

from rich import progress as rich_progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamminer.demo.event_sampler import EventSampler, split_events_by_step
from streamminer.demo.harness import DemoHarness
from streamminer.demo.products import PlantedChange
from streamminer.demo.scenario import DemoScenario, merge_overdue_steps
from streamminer.demo.shop import START_DATE, STORE_NAMES
from streamminer.model.events import Event
from streamminer.output.terminal import format_event_parts
from streamminer.output.text import escape_control_characters, format_count, format_end_time

NEXT_COMMANDS = {
    "streamminer demo --stay": "again, and keep the dashboard up",
    "streamminer sample": "write these sales to simulated.csv",
    "streamminer mine alerts simulated.csv": "or your own till's export, as it is",
    "streamminer run kafka://HOST:9092/TOPIC": "follow a real topic",
}
NON_TERMINAL_WIDTH = 1_000
"""The console width for a pipe or a file, so that no line is wrapped."""


class DemoConsole:
    """Prints only `Text` objects, so rich parses no data as markup."""

    def __init__(self, scenario: DemoScenario, harness: DemoHarness) -> None:
        self._scenario, self._harness, self._sampler = scenario, harness, EventSampler()
        self._console = Console(highlight=False)
        if not self._console.is_terminal:
            self._console.width = NON_TERMINAL_WIDTH
        self._stream_column_width = 0

    def print_header(self) -> None:
        title = escape_control_characters(self._scenario.title)
        self._print_text(Text.assemble(("streamminer demo", "bold"), f"  {title}"))
        self._print_text(
            Text(f"Baskets go through {self._harness.topic_url} to the real service.", "dim")
        )
        self._print_text(
            Text.assemble("Dashboard: ", (self._harness.dashboard_url, "bold underline"))
        )
        self._print_text(Text("Some of the findings follow. The dashboard has them all.\n", "dim"))

    def run_scenario(self, duration_seconds: float) -> None:
        """Send the sales over about `duration_seconds`, and print a sample of the events."""
        scenario, harness, sampler = self._scenario, self._harness, self._sampler
        columns = (
            rich_progress.BarColumn(20),
            rich_progress.TextColumn("{task.description}", markup=False),
        )
        is_interactive = self._console.is_interactive
        with rich_progress.Progress(
            *columns, console=self._console, transient=True, disable=not is_interactive
        ) as progress:
            task, start_time = progress.add_task("", total=scenario.basket_count), time.monotonic()

            def get_slack_seconds(basket_count: int) -> float:
                fraction = (harness.sent_count + basket_count) / scenario.basket_count
                return start_time + duration_seconds * fraction - time.monotonic()

            for step_count, messages in merge_overdue_steps(
                scenario.steps, lambda basket_count: get_slack_seconds(basket_count) < 0
            ):
                events = harness.process_messages(messages)
                self._stream_column_width = max(
                    [self._stream_column_width, *(len(event.subject) for event in events)]
                )
                for step_events in split_events_by_step(events, step_count):
                    for event in sampler.select_events(step_events):
                        self._print_event(event)
                progress.update(
                    task, completed=harness.sent_count, description=self._format_progress()
                )
                harness.wait_while_running(get_slack_seconds(0))

    def print_summary(self) -> None:
        counts = self._sampler.event_counts
        baskets = format_count(self._harness.sent_count, "basket")
        trends = format_count(counts["trend.started"], "trend")
        itemsets = format_count(counts["onshelf.entered"], "on-shelf itemset")
        alerts = format_count(counts["alert.raised"], "alert")
        self._print_text(Text(f"\n{baskets} gave {trends}, {itemsets} and {alerts}.", "bold"))
        if self._scenario.planted_changes:
            self._print_text(Text("\nWhat was planted in the simulated sales:"))
        for change in self._scenario.planted_changes:
            self._print_text(self._format_detection(change))
        self._print_text(Text("\nNext:"))
        width = max(map(len, NEXT_COMMANDS))
        for command_line, description in NEXT_COMMANDS.items():
            self._print_text(
                Text.assemble((f"  {command_line:{width}}", "cyan"), (f"  {description}", "dim"))
            )

    def wait_for_interrupt(self) -> None:
        """Serve the dashboard until Ctrl-C, which is a normal exit here."""
        styled_url = (self._harness.dashboard_url, "bold underline")
        self._print_text(Text.assemble("\nThe dashboard stays at ", styled_url, " until Ctrl-C."))
        try:
            while True:
                self._harness.wait_while_running(1)
        except KeyboardInterrupt:
            self._print_text(Text())

    def _print_event(self, event: Event) -> None:
        """Print `event`, with wrapped lines indented past the date and the label."""
        prefix, body = format_event_parts(
            event, colour=True, stream_width=self._stream_column_width
        )
        if not self._console.is_terminal:
            self._print_text(Text.from_ansi(f"{prefix}  {body}"))
            return
        grid = Table.grid(padding=(0, 2))
        grid.add_column(no_wrap=True)
        grid.add_row(Text.from_ansi(prefix), Text.from_ansi(body))
        self._console.print(grid)

    def _format_progress(self) -> str:
        counts, end = self._sampler.event_counts, self._sampler.last_window_end
        totals = [
            format_count(self._harness.sent_count, "basket"),
            format_count(counts["trend.started"], "trend"),
            format_count(counts["alert.raised"], "alert"),
        ]
        return " · ".join(totals if end is None else [format_end_time(end), *totals])

    def _format_detection(self, change: PlantedChange) -> Text:
        alert = self._sampler.find_alert(change)
        outcome = "no alert"
        if alert:
            start_date = START_DATE + timedelta(change.first_day)
            alert_date = date.fromisoformat(format_end_time(alert.data["raised"])[:10])
            delay_days = (alert_date - start_date).days
            outcome = f"alert on day {delay_days + 1}"
        return Text.assemble(
            ("  ✓ ", "green") if alert else ("  ✗ ", "red"),
            f"{STORE_NAMES[change.store_index]}: {change.description}",
            (f", {outcome}", "dim"),
        )

    def _print_text(self, text: Text) -> None:
        self._console.print(text)
