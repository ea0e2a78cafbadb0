"""One wrong record decides nothing, through the installed command."""

import json

import polars as pl
import pytest

import streamminer
from tests.scenarios.feeds import (
    count_baskets,
    encode_messages,
    generate_day,
    generate_days,
    get_alert_texts,
    get_events,
    make_basket,
    make_timestamp,
)

EAN_8, UPC_A, EAN_13 = 50123456, 36000291452, 5012345678900


def count_lines(baskets):
    """Each line has a profit of 1, so this is also the total profit."""
    return sum(len(basket["lines"]) for basket in baskets)


def test_a_first_message_in_another_currency_becomes_a_dead_letter_after_a_restart(runner):
    first = make_basket("test", make_timestamp(0), ["a"]) | {"currency": "USD"}
    runner.run_command("run", "-", "--follow", "--state", "state", stdin=encode_messages([first]))
    baskets = [make_basket(n, make_timestamp(n), ["a"]) | {"currency": "EUR"} for n in range(300)]
    assert count_baskets(runner.run_pipe(baskets, "--state", "state").stdout) == 300
    dead_letters = runner.run_command("dead-letters", "list", "--state", "state").stdout
    assert "it is in USD" in dead_letters


def test_a_first_message_dated_years_back_opens_no_bin(runner):
    baskets = generate_days(range(14))
    baskets[0]["time"] = "2015-01-01T00:00:10"
    result = runner.run_pipe(baskets)
    assert get_events(result.stdout, "window.closed")[0]["start"][:10] == "2026-03-02"
    assert get_alert_texts(result.stdout) == []
    assert "1 dead letter" in result.stderr


@pytest.mark.parametrize("lines_key", ["lines", "items"])
def test_barcodes_in_messages_are_rejected_line_by_line(runner, lines_key):
    baskets = generate_day(0)
    expected_totals = [(len(baskets), count_lines(baskets))]
    faults = [{field: code} for field in ("price", "cost") for code in (EAN_8, UPC_A, EAN_13)]
    faults += [{"quantity": EAN_8}, {"quantity": EAN_13}]
    for basket, fault in zip(baskets[::40], faults, strict=False):
        basket["lines"].append({"item": "typo", "price": 2.0, "cost": 1.0} | fault)
    for basket in baskets:
        basket[lines_key] = basket.pop("lines")
    result = runner.run_pipe(baskets)
    windows = get_events(result.stdout, "window.closed")
    assert [(data["baskets"], data["utility"]) for data in windows] == expected_totals
    assert f"{len(faults)} dead letters" in result.stderr


def test_barcodes_in_files_and_frames_are_rejected_line_by_line(runner):
    baskets = generate_day(0)
    expected_utility = count_lines(baskets)
    for basket, code in zip(baskets, (EAN_8, EAN_13), strict=False):
        basket["lines"].append({"item": "typo", "price": code, "cost": 1.0})
    name = runner.write_csv("sales.csv", baskets)
    run_result = runner.run_command("run", name, "--flush")
    assert get_events(run_result.stdout, "window.closed")[0]["utility"] == expected_utility
    report = json.loads(runner.run_command("check", name, "--format", "json").stdout)
    assert (report["utility"], report["rejected"]) == (expected_utility, 2)
    assert all("barcode" in rejection["cause"] for rejection in report["rejections"])
    frame = pl.read_csv(runner.directory / name, infer_schema_length=None)
    with pytest.warns(UserWarning, match="2 rows could not be used"):
        itemsets = streamminer.mine_onshelf(frame, min_utility=1, max_size=1, min_baskets=1)
    assert sum(row["utility"] for row in itemsets) == expected_utility


@pytest.mark.parametrize("command", ["mine trends", "mine alerts", "run"])
def test_every_command_refuses_a_file_with_a_quarter_of_its_rows_misdated(runner, command):
    baskets = generate_day(0)
    for basket in baskets[::4]:
        basket["time"] = "1970-01-01T00:00:10"
    result = runner.run_command(*command.split(), runner.write_csv("sales.csv", baskets))
    assert result.returncode == 2
    assert f"{count_lines(baskets[::4])} rows cannot be used" in result.stderr
