"""No single record decides a stream's currency, first bin or totals."""

import random
from datetime import datetime, timedelta

import pytest

from streamminer.batch.mining import mine_files
from streamminer.engine import validation
from streamminer.model.errors import InputError
from tests.support.sales import EngineHarness, Sale, make_batch, make_read_result, make_settings

START = datetime(2026, 3, 2, 8)
BARCODE = 50123456


def make_harness(**flags):
    return EngineHarness(make_settings(alerts__enabled=False, **flags))


def generate_sales(day_indices, utility=2, currency=None):
    """Return 40 sales a day."""
    return [
        Sale(START + timedelta(day, minutes=10 * n), {"a": utility}, f"{day}-{n}")._replace(
            currency=currency
        )
        for day in day_indices
        for n in range(40)
    ]


def replay_messages(messages, rng):
    """Return the events and the sorted ids of the rejected messages."""
    harness, rejected_ids = make_harness(), []

    def take_deferred():
        deferred = harness.engine.take_deferred_rejections()
        rejected_ids.extend(rejection.record.decode() for rejection in deferred)

    while messages:
        size = rng.choice([1, 1, 2, 30]) if rng else len(messages)
        harness.send_sales(*messages[:size])
        rejected_ids += [messages[rejection.source_index].id for rejection in harness.rejections]
        messages, harness.rejections = messages[size:], []
        take_deferred()
        if rng and rng.random() < 0.3:
            harness.finish_input() if rng.random() < 0.3 else None
            take_deferred()
            harness.save_checkpoint()
            harness.restart_engine()
    harness.finish_input(flush=True)
    take_deferred()
    return [event.encode() for event in harness.get_events()], sorted(rejected_ids)


@pytest.mark.parametrize("seed", range(20))
def test_outliers_change_no_event_for_any_batches_and_restarts(seed):
    rng = random.Random(seed)
    sales = generate_sales(range(3), currency="EUR" if seed % 4 else None)
    faults = [
        {"time": datetime(2015, 1, 1, 0, 0, 10)},
        {"lines": {"a": BARCODE}},
        {"lines": [("a", BARCODE, 2 * BARCODE)]},
        {"currency": "USD"},
    ][: 4 if seed % 4 else 3]
    messages = list(sales)
    for index in range(3):
        position = 0 if index == 2 else rng.randrange(30)
        messages.insert(position, sales[position]._replace(id=f"bad{index}", **rng.choice(faults)))
    expected = replay_messages(sales, None)[0], ["bad0", "bad1", "bad2"]
    assert replay_messages(messages, None) == expected
    assert replay_messages(messages, rng) == expected


@pytest.mark.parametrize(
    "fault", [{"currency": "USD"}, {"time": datetime(2015, 1, 1)}, {"lines": {"a": BARCODE}}]
)
def test_a_lone_first_message_decides_nothing_during_days_of_silence(fault):
    harness, sales = make_harness(), generate_sales(range(3), currency="EUR")
    harness.send_sales(sales[0]._replace(**{"id": "bad", "currency": None} | fault))
    harness.advance_to("2026-12-04T00:00", step=3600)
    harness.send_sales(*sales)
    assert harness.get_windows(fields=("baskets", "utility")) == [(40, 80)] * 2
    assert [rejection.record for rejection in harness.engine.take_deferred_rejections()] == [b"bad"]


@pytest.mark.parametrize("currency", [None, "EUR"])
@pytest.mark.parametrize(("utility", "expected"), [(2, {"12-01": 1}), (BARCODE, {})])
def test_a_lone_current_sale_closes_its_bin_on_idle_time(currency, utility, expected):
    harness = make_harness()
    harness.send_in_real_time(Sale("2026-12-01T09:00", {"a": utility}, "1", currency=currency))
    harness.advance_to("2026-12-02T00:20")
    assert harness.get_baskets_by_day() == expected


def test_a_small_sample_in_one_currency_delays_no_bin():
    by_sales, by_wall_time = make_harness(), make_harness()
    sales = generate_sales(range(2), currency="EUR")
    by_sales.send_sales(sales[0], sales[40])
    by_wall_time.send_sales(*sales[:4])
    by_wall_time.advance_to("2026-12-01T16:20")
    assert (by_sales.get_baskets_by_day(), by_wall_time.get_baskets_by_day()) == (
        {"03-02": 1},
        {"03-02": 4},
    )


def test_validation_does_not_modify_the_metadata():
    harness = make_harness()
    harness.send_sales(*generate_sales([0]))
    metadata_by_stream = harness.engine._streams.metadata
    encoded_metadata = metadata_by_stream["shop"].to_blob()
    sales = [Sale("2026-03-02T12:00+02:00", {"a": 1}, "1", currency="USD")]
    validation.check_file(
        make_batch(sales, live=False),
        metadata_by_stream,
        {},
        harness.get_processing_time(),
        harness.settings,
    )
    harness.send_sales(*[sales[0]._replace(time="2099-01-01T00:00+02:00")] * 30)
    assert len(harness.rejections) == 30
    assert metadata_by_stream["shop"].to_blob() == encoded_metadata


@pytest.mark.parametrize(
    ("usual_utility", "quantity", "utility", "is_rejected"),
    [
        (2, 1, BARCODE, True),
        (2, 1, -BARCODE, True),  # As a cost.
        (2, 1, 1234565, True),  # UPC-E, with its leading zero lost.
        (2, 1, 50123400, True),
        (2, "0.25", 308641.25, True),
        (2, 60, BARCODE, True),
        (2, BARCODE, 2, True),
        (400, 1, 49123456, True),  # Yen.
        (15_000, 1, 89912345678, True),  # Rupiah.
        (2, 80_995, 168_469.6, False),
        (2, 900_001, 1_800_002, False),
        (2, 2_000_000, 4_000_000, False),
        (10, 1, 2_500_000, False),
        (400, 1, 1_234_567, False),
        (4_500, 1, 38_749_123, False),  # Won.
        (15_000, 1, BARCODE, False),
    ],
)
@pytest.mark.parametrize("is_file", [True, False])
def test_barcodes_are_detected_relative_to_the_typical_line(
    usual_utility, quantity, utility, is_rejected, is_file
):
    harness, sales = make_harness(), generate_sales(range(3), usual_utility)
    sales[0] = sales[0]._replace(lines=[("a", 1, usual_utility), ("b", quantity, utility)])
    harness.feed_sales(sales) if is_file else harness.send_sales(*sales)
    assert [
        (rejection.source_index, rejection.is_partial, "barcode" in rejection.cause)
        for rejection in harness.rejections
    ] == [(0, True, True)] * is_rejected
    assert harness.get_windows(fields=("baskets", "utility"))[0] == pytest.approx(
        (40, 40 * usual_utility + (0 if is_rejected else utility))
    )


def test_spmf_utilities_are_never_barcodes():
    harness = make_harness(trend__bin=1)
    sales = [Sale(n, {"1": BARCODE if n == 5 else 1}, str(n)) for n in range(1, 9)]
    harness.feed_sales(sales, measure="utility")
    assert harness.rejections == []
    assert (BARCODE,) in harness.get_windows(fields=("utility",))


@pytest.mark.parametrize("is_file", [True, False])
def test_a_real_day_before_a_long_closure_counts(is_file):
    harness, sales = make_harness(), generate_sales([-300, *range(9)])
    harness.feed_sales(sales) if is_file else harness.send_sales(*sales)
    assert harness.rejections == harness.engine.take_deferred_rejections() == []
    assert list(harness.get_baskets_by_day().values()) == [40] * 9


@pytest.mark.parametrize(
    ("time", "count", "is_error"),
    [("2099-01-01", 3, False), ("2015-01-01", 3, False), ("2099-01-01", 30, True)],
)
def test_mine_and_run_have_one_policy_for_misdated_rows(time, count, is_error):
    harness, sales = make_harness(), generate_sales(range(3))
    sales[:count] = [sale._replace(time=time) for sale in sales[:count]]

    def run_mine():
        mining_result = mine_files(
            "trends", [make_read_result(sales)], harness.settings, harness.get_processing_time()
        )
        return [rejection for _, rejection in mining_result.rejections]

    def run_service():
        harness.feed_sales(sales)
        return harness.rejections

    for run in (run_mine, run_service):
        if is_error:
            with pytest.raises(InputError, match="30 rows cannot be used"):
                run()
        else:
            assert [(rejection.source_index, rejection.row_count) for rejection in run()] == [
                (0, count)
            ]


@pytest.mark.parametrize("closed_bins", ["skip", "keep"])
@pytest.mark.parametrize("is_file", [True, False])
def test_a_new_state_counts_earlier_days_inside_the_horizon(is_file, closed_bins):
    harness = make_harness(onshelf__min_utility=1, time__closed_bins=closed_bins)
    harness.feed_sales(generate_sales([4, 5]))
    harness.save_checkpoint()
    harness.restart_engine()
    earlier = generate_sales([-60, 0, 1])
    harness.feed_sales(earlier) if is_file else harness.send_sales(*earlier)
    harness.finish_input(flush=True)
    assert harness.rejections == []
    assert [data["baskets"] for data in harness.get_event_data("onshelf.entered")] == [200]
    bin_count = len(harness.engine._streams["shop"].closed_bins.tulists)
    assert bin_count == {"skip": 5, "keep": 66}[closed_bins]
    harness.send_sales(*generate_sales([-160])[:1])
    assert "oldest retained bin" in harness.rejections[0].cause
