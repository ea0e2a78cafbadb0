"""Parsing of amounts and times, against the standard library's arithmetic."""

import random
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

from streamminer.model.batch import DATE, LOCAL, TICK, UTC
from streamminer_connectors.inference.table_reader import TableReader
from streamminer_connectors.tables.parsing.decimals import parse_decimal
from streamminer_connectors.tables.table import RawRows
from tests.support.read_results import ReadSummary, make_input_settings


def make_frame(**columns):
    count = len(next(iter(columns.values())))
    default_columns = {
        "receipt": range(count),
        "time": ["2026-03-13"] * count,
        "item": ["A"] * count,
    }
    return pl.DataFrame(default_columns | columns)


@pytest.mark.parametrize("decimals", [2, 5, 9, 17])
@pytest.mark.parametrize("extras", [(), ("discount_percent",), ("discount", "tax_percent")])
def test_utility_is_exact_and_rounded_once(decimals, extras):
    generator = random.Random(decimals)

    def generate_numbers(low, high, max_decimals):
        scales = [generator.randint(0, max_decimals) for _ in range(400)]
        return [
            f"{Decimal(generator.randint(low * 10**scale, high * 10**scale)).scaleb(-scale):f}"
            for scale in scales
        ]

    columns = {"quantity": generate_numbers(-3, 9, 3), "price": generate_numbers(0, 999, decimals)}
    columns |= {"cost": generate_numbers(0, 99, decimals)} | {
        name: generate_numbers(1, 25, 1) for name in extras
    }
    expected = []
    for texts in zip(*columns.values(), strict=True):
        row = dict(zip(columns, map(Fraction, texts), strict=True))
        amount = row["quantity"] * row["price"]
        amount -= row.get("discount", 0) * (-1 if amount < 0 else 1)
        amount *= 1 - row.get("discount_percent", Fraction()) / 100
        amount /= 1 + row.get("tax_percent", Fraction()) / 100
        expected.append(round((amount - row["quantity"] * row["cost"]) * 10_000))
    result = ReadSummary.from_frame(
        make_frame(**columns), decimal=".", **{name: name for name in columns}
    )
    assert result.batch.utility.tolist() == expected


@pytest.mark.parametrize("separator", ".,")
def test_bulk_and_scalar_number_parsing_agree(separator):
    generator = random.Random(1)
    expected = [
        Decimal(generator.randint(-(10**9), 10**9)).scaleb(-generator.randint(0, 8))
        for _ in range(5_000)
    ]
    texts = [
        f"{number:f}{generator.choice(['', '', ' €'])}".replace(".", separator)
        for number in expected
    ]
    result = ReadSummary.from_frame(make_frame(amount=[*texts, "x"]))
    assert result.batch.utility.tolist() == [round(number * 10_000) for number in expected]
    assert (result.batch.currencies, len(result.rejected)) == (["EUR"], 1)


def test_rounding_is_half_even_and_floats_use_their_shortest_decimal():
    amounts = [0.00005, 0.00015, -0.00025, 2.67505, 0.1 + 0.2, 99_999_999_999.0]
    result = ReadSummary.from_frame(make_frame(amount=amounts))
    assert result.batch.utility.tolist() == [0, 2, -2, 26_750, 3_000, 999_999_999_990_000]


def test_a_product_that_would_overflow_is_rejected():
    result = ReadSummary.from_frame(make_frame(quantity=[1, 2, 10**10], unit_price=[1, 2, 10**10]))
    assert result.utilities == [1, 4]
    assert "over the limit" in result.rejected[0][1]


def test_order_discount_shares_sum_exactly():
    frame = make_frame(receipt=[1, 2, 1, 1], amount=[10, 5, 10, 10], off=[1, None, None, None])
    result = ReadSummary.from_frame(frame, order_discount="off", amount="amount")
    assert result.utilities == [9.6667, 5, 9.6666, 9.6667]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("-$8.00", -8), ("$-8", -8), ("($1,234.50)", -1234.5), ("8,00-", -8), ("−8", -8)],
        *[("1 234,5", 1234.5), ("1'234.50", 1234.5), ("1,23,456.7", 123456.7), ("0,125", 0.125)],
        *[("12,-", 12), ("EUR 5", 5), ("1.5E-05", 1.5e-5), ("1.234.567", 1234567), ("2 kg", 2)],
        *[("1,2,3", None), ("12.03.2026", None), ("(5", None), ("--5", None), ("inf", None)],
        *[("1 2", None), ("5k", None), ("1.2.3", None), ("$", None), ("1e999", None)],
    ],
)
def test_parse_decimal_accepts_locale_formats(text, value):
    number = parse_decimal(text)
    assert (number and number.digits / 10**number.decimals) == value


@pytest.mark.parametrize(
    "time_format",
    [
        *("%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p"),
        *("%d.%m.%Y %H.%M.%S", "%d-%b-%Y %I:%M:%S %p", "%a %b %d %H:%M:%S %Y", "%Y%m%d%H%M%S"),
        *("%H:%M %d/%m/%Y", "%B %d, %Y", "%Y%m%d", "%y-%m-%d %H:%M", "%Y/%m/%d"),
    ],
)
@pytest.mark.parametrize("count", [30, 600])
def test_common_time_formats_are_parsed(time_format, count):
    generator = random.Random(count)
    moments = [
        datetime(2026, 1, 1) + timedelta(days=generator.uniform(0, 300)) for _ in range(count)
    ]
    texts = [moment.strftime(time_format) for moment in moments]
    expected = [datetime.strptime(text, time_format) for text in texts]
    frame = make_frame(time=texts, amount=[1] * count)
    assert ReadSummary.from_frame(frame).times == expected
    assert ReadSummary.from_frame(frame, time_format=time_format).times == expected


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize(
    ("text", "time", "zone"),
    [
        ("2026-03-13T09:15:07+05:30", "2026-03-13 09:15:07", 19_800),
        ("2026-03-13 09:15:07 -0400", "2026-03-13 09:15:07", -14_400),
        ("2026-03-13T09:15:07.5Z", "2026-03-13 09:15:07.500000", UTC),
        ("13-Mar-2026 12:15 AM EST", "2026-03-13 00:15:00", -18_000),
        ("13 de marzo de 2026, 9:15 p. m.", "2026-03-13 21:15:00", LOCAL),
        ("2026-03-13 00:00:00", "2026-03-13 00:00:00", DATE),
        ("1773393307", "2026-03-13 09:15:07", UTC),
        ("1773393307250", "2026-03-13 09:15:07.250000", UTC),
        ("46094.385497685", "2026-03-13 09:15:07", LOCAL),
        ("12", "1970-01-01 00:00:00.000012", TICK),
    ],
)
def test_a_time_keeps_its_offset_or_zone_kind(text, time, zone, copies):
    texts = [text + " " * (copy % 2) for copy in range(copies)]
    result = ReadSummary.from_frame(make_frame(time=texts, amount=[1] * copies))
    assert set(map(str, result.times)) == {time}
    assert set(result.batch.zone.tolist()) == {zone}


def test_times_that_do_not_exist_are_rejected():
    invalid_times = [
        "2026-02-30",
        "2026-03-13 25:00",
        "2026-03-13 09:61",
        "0001-01-01",
        "7",
        "soon",
    ]
    result = ReadSummary.from_frame(
        make_frame(time=["2026-03-13"] * 9 + invalid_times, amount=[1] * 15)
    )
    assert [row for row, _ in result.rejected] == list(range(9, 15))


def test_a_table_larger_than_one_chunk_is_read_exactly(read_sales):
    generator = np.random.default_rng(0)
    count = 150_000
    cents, units, items = (generator.integers(1, high, count) for high in (9_999, 9, 500))
    seconds = np.sort(generator.integers(0, 10**7, count)) * 10**6
    names = np.where(np.arange(count) < 140_000, items, 0)
    frame = make_frame(time=pl.Series(seconds).cast(pl.Datetime), item=items, product_name=names)
    result = read_sales(frame.with_columns(quantity=units, unit_price=cents / 100).write_csv())
    assert (result.batch.utility == cents * units * 100).all()
    assert (result.batch.time == seconds).all()
    assert (result.items, result.names) == (items.astype(str).tolist(), names.astype(str).tolist())


def test_a_live_row_does_not_depend_on_its_poll():
    times = ["2026-03-13", "13/03/2026", "01/03/2026", "2026-03-13", "2026-03-13"]
    frame = make_frame(time=times, amount=["1.5", "2", "3", "1,234", "1,5"])

    def read_live_rows(rows):
        reader = TableReader(make_input_settings(), is_live=True)
        read_result = reader.read_rows(
            "topic", RawRows(frame[rows], np.array(rows), prefers_decimal_point=True)
        )
        return read_result.batch.utility.tolist(), [
            rejection.cause for rejection in read_result.rejections
        ]

    utilities, causes = read_live_rows([0, 1, 2, 3, 4])
    assert utilities == [15_000, 20_000, 15_000]
    assert "fields.time_format" in causes[0] and "fields.decimal" in causes[1]
    single_row_results = [read_live_rows([row]) for row in range(5)]
    assert [value for values, _ in single_row_results for value in values] == utilities
    assert [value for _, values in single_row_results for value in values] == causes
