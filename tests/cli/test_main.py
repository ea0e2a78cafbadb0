"""Behaviour common to all commands: help, settings options and error reporting."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from streamminer.cli import COMMAND_SUMMARIES, main

COMMAND_NAMES = [name for section in COMMAND_SUMMARIES.values() for name in section]


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "streamminer", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["mine", "trends", "--help"]])
def test_help_loads_no_heavy_library(arguments):
    modules = list_imported_modules(*arguments)
    assert "click" in modules
    assert not modules & {"numpy", "numba", "polars", "rich", "msgspec"}


def test_an_spmf_file_is_mined_without_the_libraries_of_other_paths(tmp_path):
    (path := tmp_path / "in.txt").write_text("1 2:5:2 3\n")
    modules = list_imported_modules("mine", "onshelf", path, "--paper", "-o", tmp_path / "out.txt")
    assert "llvmlite" in modules
    assert not modules & {"polars", "rich", "river", "sqlalchemy", "kafka"}


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_command_is_listed_and_takes_the_settings(name):
    assert name in CliRunner().invoke(main, ["--help"]).output
    command = main.get_command(None, name)
    for subcommand in getattr(command, "commands", {name: command}).values():
        assert {"-c", "--set"} <= {flag for option in subcommand.params for flag in option.opts}
    assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0


def test_version_is_printed(run_cli):
    assert run_cli("--version").stdout.startswith("streamminer 0.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mien", "Did you mean 'mine'?"),
        ("mine trends", "Missing argument"),
        ("mine trends absent.csv", "absent.csv"),
        ("mine trends kafka://localhost:9092/sales", "streamminer run"),
        ("mine trends x.csv --set trend.windw=3", "trend.window"),
        ("mine --set trend.window=1 trends x.csv", "at least 2"),
        ("mine trends x.csv --min-utility 1,5", "is not a number"),
        ("mine trends x.csv --min-utility nan", "min_utility"),
        ("mine trends x.csv --bin 7x", "write 15m"),
        ("mine trends x.csv --top 0", "--top"),
        ("mine trends x.csv -o found.doc", "which format"),
        ("mine trends x.csv --format html", "-o found.html"),
        ("mine alerts x.csv -o found.txt", "SPMF has no format for alerts"),
        ("mine trends \x1b[2J.csv", r"\x1b[2J.csv"),
        ("sample x.doc", "must end in"),
        ("sample x.csv --live", "needs a topic"),
        ("sample --stores 99999", "Lower --stores"),
    ],
)
def test_a_usage_error_prints_one_message_and_exits_with_status_2(
    arguments, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, arguments.split(" "))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("Error:") == 1
