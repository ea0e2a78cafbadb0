"""`streamminer schema`: print a JSON Schema."""

import click

from streamminer.cli.options import add_settings_options
lazy from streamminer.model import schemas


@click.command()
@click.argument("subject", type=click.Choice(["events", "settings"]), default="events")
@add_settings_options
def command(subject: str) -> None:
    """Print the JSON Schema of the events (the default) or of the settings."""
    schema = (
        schemas.build_events_schema() if subject == "events" else schemas.build_settings_schema()
    )
    click.echo(schemas.format_schema(schema).encode(), nl=False)
