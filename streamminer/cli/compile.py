"""`streamminer compile`: fill the kernel cache."""

from typing import get_args

import click

from streamminer.cli.console import print_message, show_progress
from streamminer.cli.options import add_settings_options
lazy from streamminer.demo.precompile import Workload, expect_workloads
lazy from streamminer.demo.warmup import compile_all_kernels


@click.command()
@add_settings_options
def command() -> None:
    """Compile the kernels ahead of the first run.

    They are cached in NUMBA_CACHE_DIR if that is set, else in the installation, else in the user's
    cache directory. The cache is specific to the processor type.
    """
    expect_workloads(*get_args(Workload.__value__))
    with show_progress("Compiling"):
        compile_all_kernels()
    print_message("Compiled. Later runs start at once.")
