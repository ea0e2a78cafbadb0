"""Invented inputs in the layouts of real exports and messages, each with its expected reading."""

import json
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from streamminer.cli.check import command
from streamminer.model.errors import InputError

INPUT_DIRECTORY = Path(__file__).with_name("inputs")
CASES = tomllib.loads((INPUT_DIRECTORY / "inputs.toml").read_text("utf-8"))["case"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_check_reports_the_expected_reading(case):
    arguments = [str(INPUT_DIRECTORY / case["file"]), "--format", "json", *case.get("args", [])]
    result = CliRunner().invoke(command, arguments)
    if "refused" in case:
        assert isinstance(result.exception, InputError), result.output
        assert case["refused"] in str(result.exception)
        return
    if case.get("baskets") == 0 and isinstance(result.exception, InputError):
        assert "no rows of sales" in str(result.exception) or "no sale" in str(result.exception)
        return
    assert result.exception is None
    report = json.loads(result.stdout)
    for key in case.keys() & {"baskets", "lines", "utility", "items", "streams", "rejected"}:
        assert report[key] == case[key], (key, report["fields"])
    for key in case.keys() & {"first", "last"}:
        assert report[key][:19] == case[key]
    if "shows" in case:
        assert case["shows"] in json.dumps(report, ensure_ascii=False)
    if "not_noted" in case:
        assert not [note for note in report["notes"] if case["not_noted"] in note]
