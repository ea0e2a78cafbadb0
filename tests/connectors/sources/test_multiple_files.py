"""Files that affect each other through their basket ids, date order or costs."""

import json
from datetime import date, datetime, timedelta

import pytest

from streamminer.model.errors import InputError
from streamminer_connectors.sources.files import read_files
from tests.support.read_results import make_input_settings

HEADER = "Date,Receipt,Item,Unit Price\n"


def make_export(time_of_day, *items):
    rows = (f"2026-03-13{time_of_day},{number},{item},2\n" for number in range(5) for item in items)
    return HEADER + "".join(rows)


@pytest.mark.parametrize("times_of_day", [(" 09:00", " 10:00"), ("", "")])
def test_colliding_basket_ids_raise(read_sales, times_of_day):
    exports = make_export(times_of_day[0], "Tea"), make_export(times_of_day[1], "Bun")
    with pytest.raises(InputError, match=r'5 of its baskets(?s:.*)\["\$file", "Receipt"\]'):
        read_sales(*exports)
    assert read_sales(*exports, basket=["$file", "Receipt"]).totals == (10, 10, 20)
    assert read_sales(*exports, stream="$file").report["streams"] == 2


@pytest.mark.parametrize("time_of_day", [" 09:00", ""])
def test_corrections_still_replace(read_sales, time_of_day):
    assert read_sales(
        make_export(time_of_day, "Tea"), make_export(time_of_day, "Tea", "Bun")
    ).totals == (
        5,
        10,
        20,
    )
    assert read_sales(make_export(time_of_day, "Tea"), make_export(" 10:00", "Tea")).totals == (
        5,
        5,
        10,
    )


@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_locale_hints_apply_only_to_ambiguous_files(tmp_path, file_format):
    locale_hints = {}

    def read_sale(day, price):
        row = {"Date": day, "Receipt": "1", "Item": "Tea", "Unit Price": price}
        text = json.dumps(row) if file_format == "jsonl" else f'{HEADER}{day},1,Tea,"{price}"'
        (tmp_path / "day").write_text(f"{text}\n{text}\n" if file_format == "jsonl" else text)
        [read_result] = read_files([tmp_path / "day"], make_input_settings(), locale_hints)
        sale_time = datetime(1970, 1, 1) + timedelta(microseconds=int(read_result.batch.time[0]))
        return sale_time.month, read_result.batch.utility[0] / 10_000

    assert (read_sale("10/10/2026", "2"), locale_hints) == ((10, 2), {})
    with pytest.raises(InputError, match="time_format"):
        read_sale("08/10/2026", "2")
    assert read_sale("30/09/2026", "2.50") == (9, 2.5)
    assert locale_hints == {"order": "dmy", "mark": "."}
    assert read_sale("08/10/2026", "1,250") == (10, 1250)
    assert read_sale("08/13/2026", "2,50") == (8, 2.5)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("day_count", [20, 365])
@pytest.mark.parametrize("is_serial", [False, True])
def test_dates_that_a_spreadsheet_swapped_are_swapped_back(
    read_sales, date_format, day_count, is_serial
):
    def format_cell(day):
        if day.day > 12:
            return day.strftime(date_format)
        swapped = date(day.year, day.day, day.month)
        return (swapped - date(1899, 12, 30)).days if is_serial else f"{swapped} 00:00:00"

    days = [date(2026, 1, 1) + timedelta(number) for number in range(day_count)]
    result = read_sales(HEADER + "".join(f"{format_cell(day)},1,Tea,2\n" for day in days))
    assert [time.date() for time in result.times] == days
    assert "swapped back" in result.notes


def test_dates_in_two_formats_are_not_swapped(read_sales):
    result = read_sales(HEADER + "2026-09-11,1,Tea,2\n2026-09-12,2,Tea,2\n13/09/2026,3,Tea,2\n")
    assert [(time.month, time.day) for time in result.times] == [(9, 11), (9, 12), (9, 13)]


def test_a_cost_list_matches_in_any_case_unless_two_items_differ_only_so(read_sales, tmp_path):
    costs = tmp_path / "costs.csv"
    costs.write_text("Item,Cost\nPumpkin  Latte,0.5\nab,1\nAB,1.5\n")
    sales = make_export("", "pumpkin latte", "AB", "Ab")
    result = read_sales(sales, catalogue={"file": str(costs)})
    assert result.totals == (5, 10, 10)
    assert "No cost is known for 'Ab': 5 lines." in result.notes
    assert [row["cause"] for row in result.report["rejections"]] == ["no cost is known for 'Ab'"]
    with pytest.raises(InputError, match=r"--set catalogue\.file=\S*1sales\.csv"):
        read_sales(sales, costs.read_text())
