"""The columnar serializers, against event data and the standard library's parsers."""

import csv
import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from streamminer.engine.finding_set import FindingSet
from streamminer.mining.result_tables import Itemsets, OnshelfTable, TrendTable
from streamminer.model.hashing import hash_texts
from streamminer.model.settings.load import load_settings
from streamminer.model.settings.time import DAY
from streamminer.output import serializer_kernel
from streamminer.output.csv import escape_formula, format_csv
from streamminer.output.formats import serialize_findings
from streamminer.output.ranking import argsort_descending
from streamminer.windowing.calendar import StreamCalendar

SETTINGS = load_settings(overrides={"trend.window": 3, "limits.threads": 1})
ITEMS = ["10", "9", "=1+1", 'a "b", c', "é 茶", "x" * 300, "-", "12345678"]
NAMES = ["", "Nine", "@SUM(A1)", "line\nbreak;=2", "", "<b>", "\\", "\x1b[2J"]


def make_finding_set(kind, seed, row_count=60, has_integer_times=False):
    rng = np.random.default_rng(seed)
    item_codes = [rng.permutation(len(ITEMS))[: rng.integers(1, 5)] for _ in range(row_count)]
    itemsets = Itemsets(
        np.cumsum([0, *map(len, item_codes)]), np.concatenate(item_codes).astype(np.int32)
    )

    def make_amounts(*shape):
        return rng.integers(-999, 999, shape) * 10 ** rng.integers(0, 12, shape)

    start = (
        rng.permutation(row_count)
        if has_integer_times
        else (20_000 + rng.integers(0, 300, row_count)) * DAY
    )
    columns = {
        "itemsets": itemsets,
        "itemset_hash": np.bitwise_xor.reduceat(
            hash_texts(ITEMS)[itemsets.items], itemsets.offsets[:-1]
        ),
        "start": start,
        "end": start + (3 if has_integer_times else 3 * DAY),
        "utility": make_amounts(row_count),
        "baskets": rng.integers(0, 10**6, row_count),
        "z": np.full(row_count, np.nan),
    }
    if kind == "trends":
        directions, slopes = rng.choice([-1, 1], row_count), make_amounts(row_count) / 7
        table = replace(
            TrendTable.create_empty(3),
            **columns,
            direction=directions,
            slope=slopes,
            bins=make_amounts(row_count, 3),
        )
    else:
        shares = rng.random(row_count) ** 9
        table = replace(
            OnshelfTable.create_empty(), **columns, share=shares, periods=columns["baskets"] % 9
        )
    calendar = StreamCalendar(SETTINGS, "Europe/Paris", 0 if has_integer_times else None)
    return FindingSet('=s"1', table, np.array(ITEMS, object), np.array(NAMES, object), calendar)


def serialize_to_text(kind, streams, format, score="utility", settings=SETTINGS):
    return b"".join(serialize_findings(kind, streams, settings, score, format)).decode()


def get_sorted_rows(findings):
    return sorted(findings.to_rows(), key=lambda row: -row["utility"])


@pytest.mark.parametrize("has_integer_times", [False, True])
@pytest.mark.parametrize("kind", ["trends", "onshelf"])
@pytest.mark.parametrize("seed", range(3))
def test_json_lines_equal_event_data_in_score_order(kind, seed, has_integer_times):
    findings = make_finding_set(kind, seed, has_integer_times=has_integer_times)
    rows = [*map(json.loads, serialize_to_text(kind, [findings], "jsonl").splitlines())]
    assert rows == get_sorted_rows(findings)
    assert [*rows[0]] == [*findings.to_rows()[0]]


@pytest.mark.parametrize("kind", ["trends", "onshelf"])
def test_both_csv_writers_agree_and_escape_formulas(kind):
    def parse_csv(text):
        header, body = text.split("\n", 1)
        rows = csv.reader(io.StringIO(body, newline=""), quoting=csv.QUOTE_NONNUMERIC)
        return header.replace('"', ""), list(rows)

    findings = make_finding_set(kind, 0)
    header, rows = parse_csv(serialize_to_text(kind, [findings], "csv"))
    assert (header, rows) == parse_csv(format_csv(get_sorted_rows(findings)))
    texts = [cell for row in rows for cell in row if isinstance(cell, str)]
    assert "'@SUM(A1)" in " ".join(texts)
    assert not [text for text in texts if text[0] in "=+-@" or ";=" in text]


@pytest.mark.parametrize("text", ["=A1", "+1", "-1", "@x", "  =A1", "\t=A1", "a;=A1", "＝A1"])
def test_formula_is_escaped(text):
    assert escape_formula(text).count("'") >= 1
    assert escape_formula(text).replace("'", "") == text


def test_amounts_are_exact_beyond_float_precision():
    findings = make_finding_set("onshelf", 0, row_count=4)
    findings.table.utility[:] = [2**62 + 1, 1, -10_000, -(2**62) - 5]
    lines = serialize_to_text("onshelf", [findings], "jsonl").splitlines()
    parsed = [json.loads(line, parse_float=Decimal)["utility"] * 10_000 for line in lines]
    assert parsed == findings.table.utility.tolist()


def test_spmf_has_all_of_an_itemsets_trends_on_one_line_in_time_order():
    findings = make_finding_set("trends", 1, row_count=200, has_integer_times=True)
    expected = {}
    for row in sorted(findings.to_rows(), key=lambda row: row["start"]):
        key = frozenset(item.replace(" ", "_") for item in row["items"])
        expected.setdefault(key, []).append(
            (row["start"] + 1, row["end"], row["utility"], row["slope"])
        )
    lines = serialize_to_text("trends", [findings], "spmf").splitlines()
    parsed = {}
    for line in lines:
        items, trends = line.split(" #PERIOD-UTIL-SLOPE ")
        parts = [part.strip().replace("] (", ",")[1:-1] for part in trends.split("  ")]
        parsed[frozenset(items.split())] = [tuple(json.loads(f"[{part}]")) for part in parts]
    assert len(lines) == len(expected) < 200
    assert parsed == expected


def test_no_thread_count_or_chunk_size_changes_the_bytes(monkeypatch):
    streams = [make_finding_set("trends", seed, row_count=300) for seed in range(2)]
    expected = serialize_to_text("trends", streams, "jsonl")
    monkeypatch.setattr(serializer_kernel, "CHUNK_BYTES", 9_000)
    threaded = load_settings(overrides={"trend.window": 3, "limits.threads": 3})
    assert serialize_to_text("trends", streams, "jsonl", settings=threaded) == expected


@pytest.mark.parametrize("score_range", [5, 2**40, 2**61])
def test_argsort_descending_is_stable(score_range):
    scores = np.random.default_rng(0).integers(-score_range, score_range, 500)
    assert argsort_descending(scores).tolist() == sorted(range(500), key=lambda row: -scores[row])


def test_kernels_pass_with_jit_disabled():
    test_filter = "json_lines or amounts_are_exact or formatting_variants or bad_line"
    files = [__file__, "tests/api/test_spmf_input.py"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        "-k",
        test_filter,
        *files,
    ]
    result = subprocess.run(
        command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, check=False
    )
    assert result.returncode == 0, result.stdout.decode()
