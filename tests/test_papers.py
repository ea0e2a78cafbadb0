"""The running examples of the two papers, typed from their tables, through `mine` and `run`."""

import json

import pytest

LTHUI_PROFITS = {"a": 5, "b": 2, "c": 1, "d": 2, "e": 3}
LTHUI_BASKETS = [
    (1, "b2 c2 e1"),
    (3, "b4 c3 d2 e1"),
    (4, "b5 c1 e1"),
    (4, "a2 b10 c2"),
    (6, "a2 c6 e2"),
    (7, "b4 c3"),
    (9, "b16 c2"),
    (10, "a2 c6 e2"),
    (12, "b5 c2 e1"),
]
FOSHU_PROFITS = {"a": -5, "b": 2, "c": 1, "d": 2, "e": 3, "f": 1, "g": 1}
FOSHU_BASKETS = [
    (1, "a1 c1 d1"),
    (1, "a2 c6 e2 g5"),
    (2, "a1 b2 c1 d6 e1 f5"),
    (2, "b4 c3 d3 e1"),
    (3, "b2 c2 e1 g2"),
]
LETTERS = " abcdefg"


def write_spmf_file(directory, baskets, profits):
    lines = []
    for time, text in baskets:
        items = " ".join(str(LETTERS.index(line[0])) for line in text.split())
        utilities = [profits[line[0]] * int(line[1:]) for line in text.split()]
        lines.append(f"{items}:{sum(utilities)}:{' '.join(map(str, utilities))}:{time}\n")
    (directory / "example.txt").write_text("".join(lines))
    return directory / "example.txt"


def format_items(row):
    return "".join(LETTERS[int(item)] for item in row["items"])


def parse_output(process, kind=None):
    rows = [json.loads(line) for line in process.stdout.splitlines()]
    return [row["data"] for row in rows if row["type"] == f"streamminer.{kind}"] if kind else rows


@pytest.mark.parametrize("command", ["mine", "run"])
def test_the_trends_of_the_lthui_paper(command, run_cli, tmp_path):
    file = write_spmf_file(tmp_path, LTHUI_BASKETS, LTHUI_PROFITS)
    flags = ["--paper", "--bin", 3, "--window", 2, "--min-utility", 20, "--min-slope", 1.35]
    if command == "mine":
        rows = parse_output(run_cli("mine", "trends", file, *flags, "--format", "jsonl"))
    else:
        process = run_cli("run", file, *flags)
        rows = parse_output(process, "trend.ended")
        assert len(parse_output(process, "trend.started")) == 3
    trends = sorted(
        (format_items(row), row["start"], row["end"], row["utility"], row["slope"]) for row in rows
    )
    assert trends == [("b", 1, 10, 82, 14), ("bc", 1, 10, 95, 14), ("ce", 1, 7, 27, 5)]


def test_the_itemsets_of_the_foshu_paper(run_cli, tmp_path):
    file = write_spmf_file(tmp_path, FOSHU_BASKETS, FOSHU_PROFITS)
    flags = ["--paper", "--min-share", 0.43]
    rows = parse_output(run_cli("mine", "onshelf", file, *flags, "--format", "jsonl"))
    shares = {format_items(row): row["share"] for row in rows}
    assert len(shares) == 30
    assert shares["ce"] == pytest.approx(27 / 56)

    process = run_cli("run", file, *flags, "--flush")
    assert [window["utility"] for window in parse_output(process, "window.closed")] == [5, 40, 11]
    entered, left = (
        [*map(format_items, parse_output(process, f"onshelf.{change}"))]
        for change in ("entered", "left")
    )
    assert {items for items in entered if entered.count(items) > left.count(items)} == set(shares)
