"""A sale counts once in any mix of files, basket messages and line messages."""

import random
from collections import Counter, defaultdict
from datetime import datetime, timedelta

import numpy as np
import pytest

from streamminer.batch.mining import mine_files
from streamminer.model.errors import InputError
from streamminer.model.hash_arrays import recover_first, recover_second
from streamminer.model.hashing import combine_hashes
from tests.engine.test_deduplication import read_stored_bins
from tests.support import reference
from tests.support.sales import (
    EngineHarness,
    Sale,
    make_read_result,
    make_settings,
    to_microseconds,
)

START = datetime(2026, 3, 2, 8)
DAY_COUNT = 4


def make_harness():
    return EngineHarness(make_settings(alerts__enabled=False))


def generate_sales(rng, *, has_daily_ids, terminal=0, per_day=12):
    """Return sales in time order. Terminals have the same ids, but never the same items or time."""
    return [
        Sale(
            START + timedelta(days=day, minutes=30 * n + 7 * terminal, seconds=rng.randint(1, 59)),
            {item: rng.randint(1, 5) for item in [*rng.sample("abcde", 2), f"terminal{terminal}"]},
            f"{n}" if has_daily_ids else f"{day}-{n}",
        )
        for day in range(DAY_COUNT)
        for n in range(per_day)
    ]


def split_into_lines(sales):
    return [
        sale._replace(lines={item: utility}, line_id=item)
        for sale in sales
        for item, utility in sale.lines.items()
    ]


def make_cancellation(sale, **delay):
    return sale._replace(time=sale.time + timedelta(**delay), is_cancellation=True)


def send_in_batches(harness, rng, messages, **options):
    while messages:
        size = rng.choice([1, 3, 40])
        harness.send_sales(*messages[:size], **options)
        messages = messages[size:]
        if rng.random() < 0.2:
            harness.save_checkpoint()
            harness.restart_engine()


def deliver_sales(harness, rng, input_format, sales):
    if input_format == "rows":
        harness.feed_sales(
            split_into_lines(sales), chunk_line_count=rng.choice([10, 1000]), per_line=True
        )
    elif input_format == "documents":
        harness.feed_sales(sales)
    elif input_format == "lines":
        send_in_batches(harness, rng, split_into_lines(sales), per_line=True)
    else:
        send_in_batches(harness, rng, sales, unique_id=input_format == "unique")
    if rng.random() < 0.5:
        harness.finish_input()
    harness.save_checkpoint()
    harness.restart_engine()


def assert_bins_contain(harness, sales):
    harness.finish_input(flush=True)
    expected = defaultdict(Counter)
    for sale in sales:
        expected[to_microseconds(str(sale.time.date()))][frozenset(sale.lines.items())] += 1
    assert harness.rejections == []
    assert read_stored_bins(harness) == expected


def test_both_inputs_of_a_combined_hash_can_be_recovered():
    first, second = np.random.default_rng(0).integers(2**64, size=(2, 1000), dtype=np.uint64)
    assert (recover_first(combine_hashes(first, second), second) == first).all()
    assert (recover_second(combine_hashes(first, second), first) == second).all()


@pytest.mark.parametrize("seed", range(40))
def test_overlapping_input_formats_count_each_sale_once(seed):
    rng, has_daily_ids = random.Random(seed), seed % 2
    sales, harness = generate_sales(rng, has_daily_ids=has_daily_ids), make_harness()
    input_formats = ["rows", "documents", "lines", "baskets", *["unique"] * (not has_daily_ids)]
    delivered, cancellations = [], []
    for input_format in rng.choices(input_formats, k=4):
        start = rng.randrange(len(sales) // 2)
        part = sales[start : rng.randrange(start + 5, len(sales))]
        deliver_sales(harness, rng, input_format, part)
        delivered += part
        delay = {"minutes": 2} if has_daily_ids else {"hours": rng.choice([1, 30])}
        cancellations += [make_cancellation(sale, **delay) for sale in rng.sample(part, 2)]
        send_in_batches(harness, rng, cancellations)
    assert_bins_contain(harness, reference.count_each_sale_once(delivered, cancellations))


@pytest.mark.parametrize("seed", range(20))
def test_cancellations_match_in_any_order_and_mine_agrees(seed):
    rng, has_daily_ids = random.Random(seed), seed % 2
    sales = generate_sales(rng, has_daily_ids=has_daily_ids)
    if seed % 4 > 1:
        sales += generate_sales(rng, has_daily_ids=has_daily_ids, terminal=1)
    delays = [0, 2, 20] if seed % 4 else [0, 2, 2000]
    cancellations = [
        make_cancellation(sale, minutes=rng.choice(delays)) for sale in rng.sample(sales, 8)
    ]
    expected = reference.count_each_sale_once(sales, cancellations)
    # A cancellation with a time of its own may arrive before its sale.
    early = [
        cancellation
        for cancellation in cancellations
        if cancellation.time not in {sale.time for sale in sales}
    ][:2]
    messages = sorted(
        sales + cancellations * 2,
        key=lambda message: message.time - timedelta(minutes=25) * (message in early),
    )
    live, from_file = make_harness(), make_harness()
    send_in_batches(live, rng, messages)
    from_file.feed_sales(messages, chunk_line_count=10)
    for harness in (live, from_file):
        assert_bins_contain(harness, expected)
        assert harness.engine.take_unmatched_cancellations() == []
    [finding_set] = mine_files(
        "onshelf", [make_read_result(messages)], live.settings, live.get_processing_time()
    ).finding_sets
    assert sum(tulist.basket_count for tulist in finding_set.bin_snapshot.bins) == len(expected)


@pytest.mark.parametrize("seed", range(12))
def test_terminals_with_equal_ids_keep_their_sales_through_reexports(seed):
    rng, harness = random.Random(seed), make_harness()
    terminals = [generate_sales(rng, has_daily_ids=True, terminal=index) for index in range(3)]
    for sales in terminals:
        deliver_sales(harness, rng, "rows", sales[: rng.randrange(15, len(sales))])
    for sales in rng.sample(terminals, 3):
        for index in rng.sample(range(12), 2):
            sales[index] = sales[index]._replace(lines=sales[index].lines | {"added": 9})
        deliver_sales(harness, rng, "rows", sales)
    assert_bins_contain(harness, [sale for sales in terminals for sale in sales])


def test_three_terminals_with_equal_ids_and_one_equal_time_all_count():
    rng, harness, expected = random.Random(0), make_harness(), []
    for index in range(3):
        sales = generate_sales(rng, has_daily_ids=True, terminal=index)
        sales[0] = sales[0]._replace(time=START)
        deliver_sales(harness, rng, "rows", sales)
        expected += sales
    assert_bins_contain(harness, expected)


@pytest.mark.parametrize("change", ["times", "items", "one basket"])
def test_a_corrected_reexport_replaces(change):
    rng, harness = random.Random(1), make_harness()
    sales = generate_sales(rng, has_daily_ids=True)
    deliver_sales(harness, rng, "rows", sales)
    if change == "times":
        sales = [sale._replace(time=sale.time + timedelta(hours=1)) for sale in sales]
    elif change == "items":
        sales = [sale._replace(lines={"recoded": 3}) for sale in sales]
    else:
        sales[5] = sales[5]._replace(time=sales[5].time + timedelta(hours=1), lines={"other": 1})
    deliver_sales(harness, rng, "rows", sales)
    assert_bins_contain(harness, sales)


@pytest.mark.parametrize("length", [10, 16])
@pytest.mark.parametrize("is_file_first", [True, False])
def test_a_file_with_dates_or_minutes_matches_messages_with_seconds(length, is_file_first):
    rng, harness = random.Random(2), make_harness()
    sales = generate_sales(rng, has_daily_ids=True)
    rows = [sale._replace(time=sale.time.isoformat()[:length]) for sale in sales]
    for input_format, part in [("rows", rows), ("baskets", sales)][:: 1 if is_file_first else -1]:
        deliver_sales(harness, rng, input_format, part)
    assert_bins_contain(harness, sales)


def test_line_messages_complete_a_basket_that_a_file_cut_short():
    harness, sale = make_harness(), Sale(START, {"a": 1, "b": 2, "c": 3}, "1")
    harness.feed_sales(split_into_lines([sale])[:2], per_line=True)
    harness.send_sales(*split_into_lines([sale])[1:], per_line=True)
    assert_bins_contain(harness, [sale])


def test_another_terminal_with_dates_alone_is_rejected_and_changes_nothing():
    harness = make_harness()
    first, second = (
        [Sale(START, {f"terminal{index}": 1}, str(n)) for n in range(5)] for index in range(2)
    )
    harness.feed_sales([sale._replace(time="2026-03-02") for sale in first], per_line=True)
    with pytest.raises(InputError, match=r"5 baskets .* a different stored sale"):
        harness.feed_sales([sale._replace(time="2026-03-02") for sale in second], per_line=True)
    assert_bins_contain(harness, first)


def test_an_unpaid_void_keeps_the_previous_days_sale_with_its_id():
    harness = make_harness()
    sales = [
        Sale(START + timedelta(days=day, minutes=n), {"coffee": 1}, str(n))
        for day in range(2)
        for n in range(10)
    ]
    void = sales.pop(15)._replace(is_cancellation=True)
    harness.send_sales(*sales[:15], void, void, *sales[15:])
    assert_bins_contain(harness, sales)
    assert harness.engine.take_unmatched_cancellations() == [("shop", "2026-03-03T08:05:00")]


def test_a_cancellation_after_midnight_matches_although_ids_restart_daily():
    harness, midnight = make_harness(), datetime(2026, 3, 3)
    sales = [Sale(midnight + timedelta(days=day, minutes=-2), {"a": 1}, "1") for day in range(3)]
    harness.send_sales(*sales, make_cancellation(sales[-1], minutes=5))
    assert_bins_contain(harness, sales[:-1])


def test_a_line_is_cancelled_on_a_later_day():
    harness, sale = make_harness(), Sale(START, {"a": 1, "b": 2}, "1")
    lines = split_into_lines([sale])
    harness.send_sales(*lines, make_cancellation(lines[0], days=1), per_line=True)
    assert_bins_contain(harness, [sale._replace(lines={"b": 2})])


def test_a_delete_with_no_time_removes_a_sale_that_came_from_a_file():
    rng, harness = random.Random(3), make_harness()
    sales = generate_sales(rng, has_daily_ids=False)
    deliver_sales(harness, rng, "rows", sales)
    harness.send_sales(Sale(None, {}, sales[3].id, is_cancellation=True), unique_id=True)
    assert_bins_contain(harness, sales[:3] + sales[4:])


def test_a_basket_whose_lines_are_all_excluded_cancels_nothing():
    harness, sale = make_harness(), Sale(START, {"a": 1}, "1")
    harness.send_sales(sale, Sale(START + timedelta(hours=1), {}, "1"))
    assert_bins_contain(harness, [sale])
    assert harness.engine.take_unmatched_cancellations() == []
