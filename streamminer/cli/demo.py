"""`streamminer demo`: run the service on an embedded broker."""

import time

import click
lazy from msgspec.structs import replace

from streamminer.cli.console import print_input_summary, print_rejections, show_progress
from streamminer.cli.options import (
    add_miner_options,
    add_settings_options,
    create_setting_option,
    read_settings,
)
from streamminer.model.errors import import_optional
lazy from streamminer.demo import scenario, warmup
lazy from streamminer.demo.console import DemoConsole
lazy from streamminer.demo.harness import start_demo_harness
lazy from streamminer.demo.precompile import expect_workloads
lazy from streamminer.model.settings.rollups import CHAIN_NAME, RollupSettings
lazy from streamminer.runtime.gc_policy import apply_gc_policy
lazy from streamminer.runtime.logging import configure_logging

MAX_DURATION_SECONDS = 45.0
"""The target time from start-up to the last sale, compilation included."""
SECONDS_PER_STEP = 0.5
"""The time per simulated day, if `MAX_DURATION_SECONDS` allows it."""


@click.command()
@click.argument("file", required=False)
@click.option("--stay", is_flag=True, help="Serve the dashboard afterwards, until Ctrl-C.")
@click.option("--fast", is_flag=True, help="Send the sales with no pauses.")
@create_setting_option(
    "--listen", "web.listen", "The dashboard's address (default: a free port).", metavar="ADDRESS"
)
@add_miner_options
@add_settings_options
def command(file: str | None, stay: bool, fast: bool) -> None:
    """Run the service on a simulated shop, or on the sales in FILE.

    The sales go through an in-process Kafka broker to the real service, which serves its dashboard.
    The simulated stores are mined as a chain too. Nothing is stored, and no subscriber is notified.
    """
    deadline = time.monotonic() + MAX_DURATION_SECONDS
    settings = read_settings()
    if not (file or settings.rollups):
        settings = replace(settings, rollups=[RollupSettings(name=CHAIN_NAME)])
    import_optional("confluent_kafka", "demo")
    expect_workloads("service")
    with show_progress("Getting ready"):
        demo_scenario = (
            scenario.create_file_scenario(file, settings)
            if file
            else scenario.create_simulated_scenario()
        )
    if demo_scenario.input_summary:
        print_input_summary(demo_scenario.input_summary)
        print_rejections(demo_scenario.input_summary)
    with show_progress("Compiling for this machine, which only the first run does"):
        warmup.compile_service_kernels()
    configure_logging("warning", "plain")
    with start_demo_harness(settings) as harness, apply_gc_policy(limit_pauses=True):
        console = DemoConsole(demo_scenario, harness)
        console.print_header()
        console.run_scenario(
            0 if fast else min(deadline - time.monotonic(), SECONDS_PER_STEP * scenario.STEP_COUNT)
        )
        console.print_summary()
        if stay:
            console.wait_for_interrupt()
