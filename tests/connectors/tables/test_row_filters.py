"""Rows and columns that would inflate the sales if they were counted as written."""

import pytest

from streamminer.model.errors import InputError

HEADER = "Date,Receipt,Product,Qty,Unit Price,Total\n"


def make_receipts(*trailing_rows):
    """Return four receipts, with totals of 5, 8, 11 and 14, each followed by `trailing_rows`."""
    rows = []
    for number in range(1, 5):
        receipt_rows = [f"Tea,{number},3.00,{3 * number}.00", "Bun,1,2.00,2.00"]
        receipt_rows += [
            row.format(all=3 * number + 2, most=3 * number + 1, change=18 - 3 * number)
            for row in trailing_rows
        ]
        rows += [f"2026-03-13,{number},{row}\n" for row in receipt_rows]
    return HEADER + "".join(rows)


@pytest.mark.parametrize(
    "trailing_rows",
    [
        ["Card,,,{all}"],
        ["SumUp,,,{all}"],
        ["SumUp,,,-{all}"],
        ["Visa,1,{all},{all}"],
        ["Voucher,,,1", "SumUp,,,{most}"],
        ["Cash,,,20", "Change,,,{change}"],
        ["Subtotal,,,{all}", "Card,,,{all}"],
    ],
)
def test_payment_rows_are_excluded(read_sales, trailing_rows):
    result = read_sales(make_receipts(*trailing_rows))
    assert (result.totals, result.rejected) == ((4, 8, 38), [])
    assert "of payments" in result.notes


def test_goods_that_only_resemble_payments_count(read_sales):
    assert read_sales(make_receipts("Card,1,5.00,5.00")).totals == (4, 12, 58)
    assert read_sales(make_receipts("Delivery,,,5.00")).totals == (4, 12, 58)
    assert read_sales(make_receipts("Card,,,{all}") + "2026-03-13,9,Card,1,4.00,4.00\n").totals == (
        5,
        9,
        42,
    )


@pytest.mark.parametrize(
    ("header", "sale", "other", "total"),
    [
        ("Sale/Return", "Sale", "Return", 598),
        ("S/R", "SALE", "REFUND", 598),
        ("Art der Zeile", "Verkauf", "Retoure", 598),
        ("Remark", "", "Refund", 598),
        ("S/V", "Sale", "Void", 600),
        ("Journey", "Single", "Return", 602),
        ("orderstatus", "Paid", "Refunded", 602),
        ("Status", "Paid", "Partially refunded", 602),
    ],
)
def test_returns_are_inferred_from_status_values(read_sales, header, sale, other, total):
    rows = [
        f"2026-03-13,{number},Tea,1,2,2,{sale if number < 300 else other}\n"
        for number in range(301)
    ]
    assert read_sales(f"{HEADER.strip()},{header}\n" + "".join(rows)).totals[2] == total


@pytest.mark.parametrize("label", ["Day total", "Weekly total", "Tagessumme", "Total of 13 March"])
def test_daily_total_rows_are_skipped(read_sales, label):
    result = read_sales(make_receipts() + f"2026-03-13,,{label},,,38.00\n")
    assert (result.totals, result.rejected) == ((4, 8, 38), [])


def make_csv_with_column(name, value):
    return f"Date,Receipt,Item,Qty,Unit Price,{name}\n2026-03-13,1,Tea,2,5.00,{value}\n"


@pytest.mark.parametrize(
    ("name", "value"), [("Amount Off", "$1.00"), ("Promo Amount", "1.00"), ("% Off", "10")]
)
def test_amount_off_columns_are_discounts(read_sales, name, value):
    assert read_sales(make_csv_with_column(name, value)).utilities == [9]


def test_unmapped_numeric_columns_are_reported(read_sales):
    with pytest.raises(InputError, match="'You saved' may be a discount"):
        read_sales(make_csv_with_column("You saved", "$1.00"))
    assert (
        "not used: 'Knocked down'."
        in read_sales(make_csv_with_column("Knocked down", "1.50")).notes
    )


@pytest.mark.parametrize("per_line", [False, True])
def test_cogs_is_per_unit_or_per_line_as_its_values_show(read_sales, per_line):
    rows = [
        f"2026-03-13,{number},Tea,{number},5,{2 * number if per_line else 2}\n"
        for number in (1, 2, 3)
    ]
    assert read_sales("Date,Receipt,Item,Qty,Unit Price,COGS\n" + "".join(rows)).utilities == [
        3,
        6,
        9,
    ]
