"""The `streamminer` command. Subcommand NAME is the `command` of the module `cli.NAME`."""

from importlib import import_module
from typing import Any
lazy from difflib import get_close_matches

import click

from streamminer.cli.error_handler import handle_errors
from streamminer.runtime.gc_policy import defer_collections

COMMAND_SUMMARIES = {
    "Start here": {
        "demo": "Run the service on a simulated shop.",
        "mine": "Find trends, on-shelf itemsets or alerts in past sales.",
        "check": "Validate the settings, and show how the input is read.",
        "tune": "Suggest settings from past sales.",
    },
    "Run the service": {
        "run": "Mine a topic or a file, and send events to subscribers.",
        "status": "Show streams, clocks, lag, open findings and dead letters.",
        "silence": "Withhold matching alerts from the subscribers for a time.",
        "dead-letters": "List, export or replay messages that could not be read.",
        "rejected-events": "List or resend events that a subscriber rejected.",
        "state": "Back up the state, or move it to another database.",
    },
    "Tools": {
        "produce": "Replay a file into a topic, as basket messages.",
        "sample": "Write simulated sales to a file or a topic.",
        "test-alert": "Send a test alert to the subscribers.",
        "schema": "Print the JSON Schema of the events or the settings.",
        "compile": "Compile the kernels ahead of the first run.",
    },
}
"""The summaries are defined here so that `--help` imports no command module."""


class LazyCommandGroup(click.Group):
    """Imports a subcommand's module on first use, and reports its errors."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMAND_SUMMARIES.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name in names:
            module = import_module(f"streamminer.cli.{cmd_name.replace('-', '_')}")
            command: click.Command = module.command
            command.name = cmd_name
            return command
        if ctx.resilient_parsing:
            return None
        hints = [f" Did you mean '{name}'?" for name in get_close_matches(cmd_name, names, 1)]
        raise click.UsageError(f"No such command {cmd_name!r}.{''.join(hints)}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, section in COMMAND_SUMMARIES.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        with handle_errors(), defer_collections():
            return super().invoke(ctx)


@click.group(
    "streamminer",
    cls=LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Try `streamminer demo`, then `streamminer mine trends sales.csv`.",
)
@click.version_option(package_name="streamminer", message="%(prog)s %(version)s")
def main() -> None:
    """Find the product combinations that gain, lose and earn the most profit."""
