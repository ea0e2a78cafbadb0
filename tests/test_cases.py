"""Every case of the shared collection, through the installed command."""

import gzip
import json
import tomllib
from decimal import Decimal

import msgspec
import pytest

from tests.conftest import ROOT

CASES_FILE = ROOT.parent / "shared" / "cases" / "cases.toml"
CASES = tomllib.loads(CASES_FILE.read_text())["case"] if CASES_FILE.exists() else [{"name": "all"}]
UTILITY_DECODER = msgspec.json.Decoder(msgspec.defstruct("Row", [("utility", Decimal)]))
TOLERANCES = {"slope": 0.51e-4, "share": 0.51e-6}


def get_row_key(row):
    return row["stream"], row["items"], row.get("direction"), row["start"] if "slope" in row else 0


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_mine_gives_the_expected_rows(case, shared, run_cli):
    arguments = ["mine", case["miner"], case["file"], *case["args"].split(), "--format", "jsonl"]
    lines = run_cli(*arguments, cwd=shared).stdout.splitlines()
    assert len(lines) == case["rows"]
    assert sum(UTILITY_DECODER.decode(line).utility for line in lines) == Decimal(
        str(case["utility"])
    )
    if "expected" in case:
        rows = map(json.loads, lines)
        with gzip.open(shared / case["expected"], "rt") as file:
            expected = sorted(map(json.loads, file), key=get_row_key)
        for row, expected_row in zip(sorted(rows, key=get_row_key), expected, strict=True):
            for field, value in expected_row.items():
                expected_value = (
                    pytest.approx(value, abs=TOLERANCES[field]) if field in TOLERANCES else value
                )
                assert row[field] == expected_value, (field, row)
