"""`streamminer mine`, as a user runs it."""

import json
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from streamminer.cli import main
from streamminer.demo.shop import simulate
from tests.conftest import COMMAND, skip_or_fail

# The running examples of the two papers.
LTHUI_EXAMPLE = """2 3 5:9:4 2 3:1
2 3 4 5:18:8 3 4 3:3
2 3 5:14:10 1 3:4
1 2 3:32:10 20 2:4
1 3 5:22:10 6 6:6
2 3:11:8 3:7
2 3:34:32 2:9
1 3 5:22:10 6 6:10
2 3 5:15:10 2 3:12
"""
FOSHU_EXAMPLE = """1 3 4:3:-5 1 2:0
1 3 5 7:17:-10 6 6 5:0
1 2 3 4 5 6:25:-5 4 1 12 3 5:1
2 3 4 5:20:8 3 6 3:1
2 3 5 7:11:4 2 3 2:2
"""
LTHUI_PAPER_ARGUMENTS = [
    "--paper",
    "--bin",
    "3",
    "--window",
    "2",
    "--min-utility",
    "20",
    "--min-slope",
    "1.35",
]


def run_mine(*arguments, status=0, **options):
    result = CliRunner().invoke(
        main, ["mine", *map(str, arguments)], catch_exceptions=False, **options
    )
    assert result.exit_code == status, result.stderr
    return result


def write_input(directory, text, name="in.txt"):
    (directory / name).write_text(text)
    return directory / name


def write_wide_basket(directory, item_count):
    """Every subset of this one basket is a finding."""
    return write_input(
        directory, f"{' '.join(map(str, range(item_count)))}:0:{'1 ' * item_count}\n"
    )


def test_the_lthui_example_in_spmfs_format(tmp_path):
    result = run_mine(
        "trends", write_input(tmp_path, LTHUI_EXAMPLE), *LTHUI_PAPER_ARGUMENTS, "--format", "spmf"
    )
    fields = [line.split(" #PERIOD-UTIL-SLOPE ") for line in result.stdout.splitlines()]
    assert sorted((sorted(items.split()), rest) for items, rest in fields) == [
        (["2"], "[1,3] (82,14.0) "),
        (["2", "3"], "[1,3] (95,14.0) "),
        (["3", "5"], "[1,2] (27,5.0) "),
    ]


def test_the_foshu_example_from_stdin_in_spmfs_format():
    result = run_mine(
        "onshelf", "-", "--paper", "--min-share", 0.43, "--format", "spmf", input=FOSHU_EXAMPLE
    )
    fields = [re.split(" #UTIL: | #RUTIL: ", line) for line in result.stdout.splitlines()]
    shares = {frozenset(items.split()): float(share) for items, _, share in fields}
    assert (len(shares), shares[frozenset("35")]) == (30, 27 / 56)
    assert list(shares.values()) == sorted(shares.values(), reverse=True)


def test_precedence_is_flags_then_set_then_environment_then_file(tmp_path):
    path, config = (
        write_input(tmp_path, FOSHU_EXAMPLE),
        write_input(tmp_path, "[limits]\nmax_size = 1", "s.toml"),
    )

    def get_max_size(*arguments, env=None):
        result = run_mine(
            "onshelf", path, "--paper", "--min-utility", 1, "-c", config, *arguments, env=env
        )
        return max(line.count("+") + 1 for line in result.stdout.splitlines())

    env, assignments = {"STREAMMINER_LIMITS__MAX_SIZE": "2"}, ["--set", "limits.max_size=3"]
    sizes = (
        get_max_size(),
        get_max_size(env=env),
        get_max_size(*assignments, env=env),
        get_max_size(*assignments, "--max-size", 4),
    )
    assert sizes == (1, 2, 3, 4)


def test_every_format_has_every_finding(sales_csv, tmp_path):
    rows = run_mine("trends", sales_csv, "--filter=none", "--format", "jsonl").stdout.splitlines()
    assert len(rows) > 20
    assert len(run_mine("trends", sales_csv, "--filter=none").stdout.splitlines()) == len(rows) + 1
    result = run_mine("trends", sales_csv, "--filter=none", "-o", tmp_path / "found.csv")
    assert (result.stdout, "Measuring profit" in result.stderr) == ("", True)
    assert len((tmp_path / "found.csv").read_text().splitlines()) == len(rows) + 1
    run_mine("trends", sales_csv, "-o", tmp_path / "report.html")
    assert "Strawberries" in (tmp_path / "report.html").read_text()


def test_top_returns_n_findings_in_rank_order(sales_csv):
    result = run_mine("onshelf", sales_csv, "--top", 7, "--format", "jsonl")
    shares = [json.loads(line)["share"] for line in result.stdout.splitlines()]
    assert (len(shares), shares) == (7, sorted(shares, reverse=True))


def test_alerts_include_the_planted_demand_spike(sales_csv):
    alerts = map(json.loads, run_mine("alerts", sales_csv, "--format", "jsonl").stdout.splitlines())
    assert any(alert["kind"] == "rising" and "Strawberries" in alert["text"] for alert in alerts)


@pytest.mark.parametrize("target", ["in.txt", "s.txt"])
def test_output_never_overwrites_an_input(tmp_path, target):
    path, config = (
        write_input(tmp_path, FOSHU_EXAMPLE),
        write_input(tmp_path, "name = 'x'", "s.txt"),
    )
    result = run_mine("onshelf", path, "-c", config, "-o", tmp_path / target, status=2)
    assert "is an input" in result.stderr
    assert (path.read_text(), config.read_text()) == (FOSHU_EXAMPLE, "name = 'x'")


def test_an_empty_result_has_a_diagnostic(sales_csv, tmp_path):
    stderr = run_mine("trends", sales_csv, "--bin", "1w").stderr
    assert "4 whole bins of 1w, and a window needs 7. Try --window 4." in stderr
    simulate(days=9, baskets=30).frame().write_csv(short_csv := tmp_path / "short.csv")
    assert "8 bins of 1d are few for that" in run_mine("alerts", short_csv).stderr
    assert "--top 10" in run_mine("onshelf", sales_csv, "--min-share", 0.9).stderr
    assert "has no times" in run_mine("trends", write_wide_basket(tmp_path, 2), status=2).stderr


def test_a_dominant_item_is_reported_with_the_setting_that_excludes_it(tmp_path):
    rows = [
        f"{index},2025-03-03,{line}"
        for index in range(60)
        for line in (f"t{index % 20},1", "P&P's,50")
    ]
    arguments = [
        "onshelf",
        write_input(tmp_path, "\n".join(["receipt,time,item,price", *rows]), "a.csv"),
    ]
    stderr = run_mine(*arguments, "--min-utility", 100).stderr
    assert "P&P's is in 21 of them" in stderr
    suggested_arguments = shlex.split(stderr.splitlines()[-1])
    assert (
        "20 on-shelf itemsets"
        in run_mine(*arguments, "--min-utility", 1, *suggested_arguments).stderr
    )


def test_common_usage_errors_are_accepted_or_explained(sales_csv):
    assert "trends|onshelf|alerts" in run_mine(sales_csv, status=2).stderr
    assert "--min-share 5%" in run_mine("onshelf", sales_csv, "--min-share", 5).stderr
    as_percent = run_mine("onshelf", sales_csv, "--min-share", "5%").stdout
    assert as_percent == run_mine("onshelf", sales_csv, "--min-share", 0.05).stdout != ""


def test_revenue_measure_and_rejected_rows_are_reported(tmp_path):
    rows = [f"{index},2025-03-03 10:00,tea,{'free' if index == 7 else 2}" for index in range(400)]
    path = write_input(tmp_path, "\n".join(["receipt,time,item,price", *rows]), "sales.csv")
    stderr = run_mine("onshelf", path).stderr
    for expected_text in (
        "basket=receipt",
        "Measuring revenue",
        "1 row could not",
        "sales.csv, line 9",
    ):
        assert expected_text in stderr


def test_terminal_output_has_top_rows_sparklines_and_a_progress_bar(
    run_in_terminal, tmp_path, sales_csv
):
    text = sales_csv.read_text().replace("Coffee beans", "[red]Tea\x1b[2J")
    output = run_in_terminal(
        "mine", "trends", write_input(tmp_path, text, "sales.csv"), "--filter=none"
    )
    assert "\x1b[2J" not in output
    for expected_text in (r"[red]Tea\x1b[2J", "█", "Mining", "These moved furthest"):
        assert expected_text in output
    rows = [line for line in click.unstyle(output).splitlines() if re.search("[▲▼]", line)]
    assert len(rows) == 20
    assert max(map(len, rows)) <= 100


def test_a_closed_pipe_is_not_an_error(tmp_path):
    arguments = [
        COMMAND,
        "mine",
        "onshelf",
        write_wide_basket(tmp_path, 15),
        "--paper",
        "--min-utility",
        "1",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        stderr = process.stderr.read()
    assert process.returncode == 0
    assert b"Error" not in stderr


def test_a_full_disk_is_reported(tmp_path, run_cli):
    if not Path("/dev/full").exists():
        skip_or_fail("there is no /dev/full")
    arguments = "--paper", "--format", "csv", "-o", "/dev/full"
    result = run_cli("mine", "onshelf", write_input(tmp_path, FOSHU_EXAMPLE), *arguments, status=1)
    assert "Error: /dev/full: No space left" in result.stderr


def test_ctrl_c_stops_a_search_that_would_not_end(tmp_path):
    """Each basket lacks one item, so no two subsets merge and no bound prunes."""
    baskets = [[item for item in range(60) if item != missing_item] for missing_item in range(60)]
    text = "".join(f"{' '.join(map(str, entry))}:0:{'1 ' * 59}\n" for entry in baskets)
    arguments = [
        COMMAND,
        "mine",
        "onshelf",
        write_input(tmp_path, text),
        "--paper",
        "--min-utility",
        "901",
    ]
    arguments += ["--threads", "1", "-o", tmp_path / "found.csv"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not process.stderr.readline().startswith("Read"):
                assert process.poll() is None
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert process.stderr.read().endswith("Stopped.\n")
    assert [entry.name for entry in tmp_path.iterdir()] == ["in.txt"]


def test_only_an_incomplete_last_bin_is_reported(tmp_path):
    rows = [f"{day},2025-03-0{day} 10:30,tea,2" for day in (4, 9, 3)]
    path = write_input(tmp_path, "\n".join(["receipt,time,item,price", *rows]), "sales.csv")
    assert "The last day (2025-03-09) is left out" in run_mine("alerts", path).stderr
    assert "bin (from 2025-03-09 10:00) is" in run_mine("trends", path, "--bin", "1h").stderr
    assert "left out" not in run_mine("trends", path, "--flush").stderr
    assert (
        "left out"
        not in run_mine("trends", write_input(tmp_path, LTHUI_EXAMPLE), "--bin", 3).stderr
    )
    assert (
        "bin (from 11) is left out"
        in run_mine("trends", write_input(tmp_path, LTHUI_EXAMPLE), "--bin", 5).stderr
    )


def test_timestamps_read_as_periods_are_reported(tmp_path):
    assert (
        "8 periods of 9 baskets" in run_mine("onshelf", write_input(tmp_path, LTHUI_EXAMPLE)).stderr
    )
    assert (
        "--period"
        not in run_mine("onshelf", write_input(tmp_path, LTHUI_EXAMPLE), "--period", 4).stderr
    )
    assert "--period" not in run_mine("onshelf", write_input(tmp_path, FOSHU_EXAMPLE)).stderr


def test_a_suffix_that_may_mislead_is_explained(tmp_path):
    arguments = "onshelf", write_input(tmp_path, FOSHU_EXAMPLE), "-o"
    assert "add --format table" in run_mine(*arguments, tmp_path / "out.txt").stderr
    assert (
        "add --format table"
        not in run_mine(*arguments, tmp_path / "out.txt", "--format", "table").stderr
    )
    assert (
        "out.csv, which opens in Excel"
        in run_mine(*arguments, tmp_path / "out.xlsx", status=2).stderr
    )
