"""Resends, corrections, tombstones and late data, against a reference implementation."""

import random
from collections import Counter, defaultdict
from datetime import datetime, timedelta

import pytest

from streamminer.engine.snapshot_reader import read_bin_snapshot
from streamminer.model.errors import InputError
from tests.support.sales import EngineHarness, Sale, get_sale_lines, make_settings, to_microseconds

START = datetime(2026, 3, 2)
HOUR = 3_600_000_000


def generate_feed(rng, per_line, unique_id):
    """Return sales with few distinct ids and times, so that keys often collide, out of order."""
    sales = [Sale(START, {"first": 1}, "first", line_id="first")]
    for index in range(rng.randint(20, 80)):
        time = START + timedelta(hours=5 * max(0, index // 6 - rng.choice([0, 0, 0, 1, 2, 5])))
        count = 1 if per_line else rng.randint(1, 4)
        lines = [
            (rng.choice("abc"), rng.choice([1, 1, -1]), rng.randint(-2, 2)) for _ in range(count)
        ]
        sale = Sale(time, lines, rng.choice(["", *"uvwxyz"]), line_id=rng.choice(["", *"12345678"]))
        if unique_id and rng.random() < 0.15:
            sale = sale._replace(time=None, lines=[], stream=rng.choice(["shop", None]))
        sales.append(sale)
    return sales


def compute_expected_bins(sales, per_line, unique_id, bin_hours):
    latest_by_key = {}
    for index, sale in enumerate(sales):
        time_key = None if unique_id else sale.time.date() if per_line else sale.time
        basket = key = (sale.id, time_key) if sale.id else index
        if per_line:
            key = (
                (sale.line_id if unique_id else (sale.line_id, sale.id and basket))
                if sale.line_id
                else index
            )
        latest_by_key[key] = basket, sale
    baskets = defaultdict(list)
    for basket, sale in latest_by_key.values():
        if sale.lines:
            baskets[basket].append(sale)
    bins = defaultdict(Counter)
    for members in baskets.values():
        quantity, utility = Counter(), Counter()
        for item, count, amount, _ in (line for sale in members for line in get_sale_lines(sale)):
            quantity[item] += count
            utility[item] += amount
        contents = frozenset(
            (item, utility[item]) for item in utility if utility[item] or quantity[item]
        )
        if contents:
            time = to_microseconds(min(sale.time for sale in members))
            bins[time - time % (bin_hours * HOUR)][contents] += 1
    return bins


def read_stored_bins(harness):
    harness.save_checkpoint()
    snapshot = read_bin_snapshot(harness.blobs["shop"], harness.settings)
    bins = {}
    for tulist in snapshot.bins:
        lines = [*zip(snapshot.items.texts[tulist.items], tulist.utilities / 10_000, strict=True)]
        ends = zip(tulist.offsets, tulist.offsets[1:], strict=False)
        bins[tulist.start] = Counter(frozenset(lines[low:high]) for low, high in ends)
    return bins


@pytest.mark.parametrize("unique_id", [False, True])
@pytest.mark.parametrize("per_line", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_stored_bins_equal_the_reference(seed, per_line, unique_id):
    rng = random.Random(seed)
    sales, hours = generate_feed(rng, per_line, unique_id), rng.choice([2, 24])
    settings = make_settings(trend__bin=f"{hours}h", onshelf__horizon=0, alerts__enabled=False)
    harness = EngineHarness(settings, per_line=per_line, unique_id=unique_id)
    offset = 0
    while offset < len(sales):
        size = rng.choice([1, 1, 3, 20])
        harness.send_sales(*sales[offset : offset + size])
        offset += size
        if rng.random() < 0.5:
            harness.save_checkpoint()
            if rng.random() < 0.3:
                harness.restart_engine()
    harness.finish_input(flush=True)
    assert harness.rejections == []
    assert read_stored_bins(harness) == compute_expected_bins(sales, per_line, unique_id, hours)
    assert not [name for name in harness.blobs["shop"] if name.startswith(("open", "inbox"))]


def test_overlapping_exports_count_each_basket_once():
    def make_row(day, hour, receipt, item, utility):
        return Sale(START + timedelta(days=day, hours=hour), {item: utility}, receipt)

    monday = [
        make_row(0, 9, "1", "tea", 2),
        make_row(0, 9, "1", "tea", 2),
        make_row(1, 9, "1", "bun", 1),
    ]
    tuesday = [
        make_row(1, 9, "1", "bun", 1),
        make_row(1, 11, "1", "jam", 3),
        make_row(2, 9, "2", "tea", 2),
    ]
    harness = EngineHarness(make_settings(trend__bin="1h"), per_line=True)
    for export in (monday, tuesday, monday[:2], tuesday):
        harness.feed_sales(export)
        harness.finish_input()
        harness.save_checkpoint()
        harness.restart_engine()
    harness.finish_input(flush=True)
    assert harness.get_windows(fields=("baskets", "utility")) == [(1, 4), (1, 4), (1, 2)]
    assert sum(map(len, read_stored_bins(harness).values())) == 3


def test_a_write_off_does_not_rename_an_item():
    harness = EngineHarness(make_settings(paper=True, onshelf__period="1d", onshelf__min_share=0.9))
    harness.send_sales(Sale("2026-03-02", [("1", 1, 1, "Tea"), ("2", 1, 50, "Bun")]))
    harness.send_sales(
        Sale("2026-03-03", [("1", -1, 0, "damaged"), ("2", 1, 1, "Iced bun"), ("3", 1, 900, "")])
    )
    harness.finish_input(flush=True)
    assert harness.get_event_data("onshelf.entered")[-3]["names"] == ["Tea", "3"]
    assert ["Iced bun", "3"] in [
        data["names"] for data in harness.get_event_data("onshelf.entered")
    ]


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [({"currency": "USD"}, "is in EUR"), ({"measure": "revenue"}, "costs")],
)
def test_another_currency_or_measure_is_rejected(options, expected_text):
    harness = EngineHarness(make_settings(), currency="EUR")
    harness.send_sales(*[Sale("2026-03-02", {"tea": 1})] * 25)
    harness.send_sales(Sale("2026-03-02", {"tea": 1}), **options)
    assert expected_text in harness.rejections[0].cause
    with pytest.raises(InputError, match=expected_text):
        harness.feed_sales([Sale("2026-03-02", {"tea": 1}, "1")], **options)


def test_amounts_that_could_overflow_are_rejected():
    harness = EngineHarness(make_settings())
    harness.send_sales(*[Sale("2026-03-02", {"gold": 10**11})] * 400)
    harness.finish_input(flush=True)
    assert harness.get_windows(fields=("baskets", "utility")) == [(329, 329 * 10**11)]
    assert len(harness.rejections) == 400 - 329


def test_a_late_sale_counts_in_a_trend_that_is_open():
    settings = make_settings(trend__window=3, trend__min_utility=1, trend__min_slope=5)
    harness = EngineHarness(settings)
    for day, utility in [(2, 10), (3, 20), (4, 30), (5, 40)]:
        harness.send_sales(Sale(f"2026-03-0{day}", {"tea": utility}))
    harness.send_sales(Sale("2026-03-04", {"tea": 7}))
    for day in (6, 7):
        harness.send_sales(Sale(f"2026-03-0{day}", {"tea": 1}))
    [trend] = harness.get_event_data("trend.ended")
    assert (trend["bins"], trend["utility"], trend["baskets"]) == ([20, 37, 40], 107, 5)
