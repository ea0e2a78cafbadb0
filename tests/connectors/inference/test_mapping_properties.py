"""Simulated sales, with columns renamed and reordered among decoys, are read right or refused."""

import csv
import io
import random
from datetime import datetime, timedelta

import pytest

from streamminer.model.errors import InputError

NAMES = {
    "basket": ["Receipt No", "order_id", "Transaction", "Invoice", "txn_no", "订单编号", "Beleg"],
    "time": ["Order Date", "created_at", "Date", "sold_at", "売上日時", "Transaction Time"],
    "store": ["Store", "store_cd", "Branch Name", "매장명", "Location", "Filiale"],
    "item": ["SKU", "product_cd", "Item ID", "Listing ID", "商品编码", "Artikelnummer", "Code"],
    "title": ["Product Name", "Description", "Title", "商品名"],
    "quantity": ["Qty", "quantity_ordered", "Units", "数量", "Menge", "xq"],
    "price": ["Unit Price", "Price", "単価", "Einzelpreis", "Selling Price"],
    "amount": ["Line Total", "Sales", "Amount", "Subtotal", "销售金额", "Net Sales"],
}


def format_money(cents):
    return f"{cents / 100:.2f}"


def format_later_time(line, days):
    return str(line["time"] + timedelta(days=days + line["order"] % 3, hours=line["order"] % 5))


# For each decoy: its possible names, and its value for a line.
DECOYS = [
    (["item_id", "Line Item ID", "Row ID", "id", "序号"], lambda line: 9000 + line["row"]),
    (["Transaction ID", "Sale ID"], lambda line: 70_000 + line["row"]),
    (["Item No", "Item", "Pos"], lambda line: 10 * line["position"]),
    (["Document", "Bill No", "Ticket"], lambda _: "000111"),
    (["Invoice No", "Check No"], lambda line: "" if line["order"] % 3 else line["order"]),
    (["Customer ID"], lambda line: f"C{line['order'] % 4}" if line["order"] % 2 else ""),
    (["date_completed", "Ship Date", "paid_at"], lambda line: format_later_time(line, 2)),
    (["Invoice Date"], lambda line: "" if line["order"] % 2 else format_later_time(line, 1)),
    (["timestamp", "Export Date"], lambda _: "2026-06-01 03:00:00"),
    (["qty_invoiced", "Billed Qty"], lambda line: line["quantity"] * (line["order"] % 2)),
    (["Total Quantity", "Item Count"], lambda line: line["order_quantity"]),
    (["Order Total", "Grand Total"], lambda line: format_money(line["order_cents"])),
    (["List Price", "Regular Price"], lambda line: format_money(line["cents"] + 100)),
    (["Gross Sales"], lambda line: format_money(line["cents"] * line["quantity"] * 1.2)),
    (["Barcode"], lambda line: "" if line["product"] % 2 else 4_000_000 + line["product"]),
    (["Reference"], lambda line: f"R{line['order']}"),
    (["Shop", "Site"], lambda _: "Main"),
    (["Supplier ID", "Aisle"], lambda line: 40 + line["product"] % 3),
    (["Weight", "Points"], lambda line: line["row"] * 37 % 91 + 5),
]


def simulate_lines(generator):
    prices = [generator.randrange(150, 3000) for _ in range(8)]
    store_count, restarts_numbers = generator.choice([1, 3]), generator.random() < 0.3
    lines, time, counters = [], datetime(2026, 3, 2, 8), {}
    for order in range(generator.choice([12, 40, 150])):
        time += timedelta(minutes=generator.randrange(5, 600))
        store = f"S{order % store_count}"
        counter_key = (store, time.date()) if restarts_numbers else None
        counters[counter_key] = counters.get(counter_key, 100) + 1
        products = generator.sample(range(8), generator.randint(1, 4))
        quantities = [generator.choice([1, 1, 1, 2, 3]) for _ in products]
        order_cents = sum(prices[p] * q for p, q in zip(products, quantities, strict=True))
        for position, (product, quantity) in enumerate(zip(products, quantities, strict=True), 1):
            lines.append(
                {
                    "row": len(lines),
                    "order": order,
                    "position": position,
                    "product": product,
                    "cents": prices[product],
                    "order_cents": order_cents,
                    "order_quantity": sum(quantities),
                    "basket": counters[counter_key],
                    "time": time,
                    "store": store,
                    "item": str(501 + product),
                    "title": f"Blend {'ABCDEFGH'[product]}",
                    "quantity": quantity,
                    "price": format_money(prices[product]),
                    "amount": format_money(prices[product] * quantity),
                }
            )
    return lines


def write_export(lines, generator):
    omitted = {generator.choice(["price", "amount", None]), generator.choice(["title", None])}
    columns = {
        generator.choice(names): [line[field] for line in lines]
        for field, names in NAMES.items()
        if field not in omitted
    }
    for names, get_value in generator.sample(DECOYS, generator.randint(0, 6)):
        columns.setdefault(generator.choice(names), list(map(get_value, lines)))
    header = generator.sample(list(columns), len(columns))
    file = io.StringIO()
    csv.writer(file).writerows([header, *zip(*map(columns.get, header), strict=True)])
    return file.getvalue()


@pytest.mark.parametrize("first_seed", range(0, 200, 100))
def test_an_export_is_read_correctly_or_refused_with_a_setting(read_sales, first_seed):
    refusals, misreadings = [], []
    for seed in range(first_seed, first_seed + 100):
        generator = random.Random(seed)
        lines = simulate_lines(generator)
        text = write_export(lines, generator)
        try:
            result = read_sales(text)
        except InputError as error:
            refusals.append((seed, str(error).splitlines()[0]))
            continue
        expected = {
            "baskets": lines[-1]["order"] + 1,
            "lines": len(lines),
            "rejected": 0,
            "items": len({line["item"] for line in lines}),
            "streams": len({line["store"] for line in lines}),
            "utility": sum(line["cents"] * line["quantity"] for line in lines) / 100,
            "first": lines[0]["time"].isoformat(),
        }
        actual = {key: result.report[key] for key in expected}
        if actual != expected or result.quantities != [line["quantity"] for line in lines]:
            wrong_keys = [key for key in expected if actual[key] != expected[key]]
            misreadings.append((seed, wrong_keys, text.splitlines()[0], result.fields))
    assert not misreadings, "\n".join(map(str, misreadings))
    assert all("fields." in message for _, message in refusals), refusals
    assert len(refusals) <= 20, "\n".join(map(str, refusals))
