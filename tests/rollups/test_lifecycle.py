"""When a rollup's bin closes, what it stores and refuses, and how it joins and leaves a state."""

from datetime import date, timedelta

import numpy as np
import pytest

from streamminer.engine.rollups.reader import read_rollup_snapshot
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.promotions import Promotion, RetailCalendar
from streamminer.model.rollup_tables import NO_TABLES
from streamminer.model.stream_names import compute_loose_key
from tests.support.sales import EngineHarness, Sale, make_settings

CHAIN = [{"name": "chain"}]
SHORT_RETENTION = {"trend__window": 3, "alerts__enabled": False, "onshelf__enabled": False}
SHORT_RETENTION |= {"findings__filter": "none"}


def create_harness(rollups=CHAIN, wall="2026-12-01T00:00", partitions=1, **flags):
    settings = make_settings(rollups=rollups, **SHORT_RETENTION | flags)
    return EngineHarness(settings, wall, partitions)


def make_sales(days, stores="ab", **fields):
    """One basket for each store and day, at noon. Day 1 is 1 March."""
    return [
        Sale(f"{date(2026, 2, 28) + timedelta(day)}T12:00", {"tea": day}, str(day), store, **fields)
        for day in days
        for store in stores
    ]


def send_and_settle(harness, sales):
    """Send `sales`, and stay caught up for longer than `time.idle`."""
    harness.send_sales(*sales)
    harness.advance_to(str(np.datetime64(harness.wall_time_us + 60_000_000, "us")), step=20)


def test_a_bin_waits_for_the_store_in_the_last_zone():
    zones = {"east": "America/New_York", "west": "America/Los_Angeles"}
    harness = create_harness(wall="2026-03-02T17:00", time__zones=zones)
    harness.send_sales(*make_sales([2], ["east"]))
    harness.advance_to("2026-03-02T20:00")
    harness.send_sales(*make_sales([2], ["west"]))
    harness.advance_to("2026-03-03T07:30")
    assert (harness.get_windows("east") != [], harness.get_windows("chain")) == (True, [])
    harness.send_sales(Sale("2026-03-02T23:29", {"tea": 1}, "last", "west"))
    harness.advance_to("2026-03-03T08:30")
    assert harness.get_windows("chain") == [("2026-03-02T00:00:00", 3)]


def test_a_store_that_is_behind_delays_a_bin_by_max_delay_and_its_open_sales_count():
    harness = create_harness(wall="2026-03-02T23:00", stores__max_delay="2h")
    harness.send_sales(Sale("2026-03-02T09:00", {"tea": 1}, "1", "behind"))
    harness.send_sales(Sale("2026-03-02T23:00", {"tea": 1}, "1", "punctual"))
    harness.advance_to("2026-03-03T01:50")
    assert harness.get_windows("chain") == []
    harness.advance_to("2026-03-03T02:10")
    assert harness.get_windows("behind") == []
    assert harness.get_windows("chain") == [("2026-03-02T00:00:00", 2)]


def test_no_bin_closes_before_an_unread_partition_has_shown_its_stores():
    harness = create_harness(partitions=2)
    for sale in make_sales(range(1, 12), "a"):
        harness.wall_time_us += 60_000_000
        harness.caught_up_times[0] = harness.wall_time_us
        harness.send_sales(sale)
        harness.save_checkpoint()
    assert harness.get_windows("chain") == []
    harness.restart_engine()
    send_and_settle(harness, make_sales(range(1, 12), "b", partition=1))
    assert list(harness.get_baskets_by_day("chain").values()) == [2] * 10
    harness.save_checkpoint()
    assert sum(name.startswith("bin/") for name in harness.blobs["a"]) == 3


def test_no_line_is_stored_twice_and_the_amounts_are_in_memory_once():
    harness = create_harness()
    for day in range(1, 6):
        send_and_settle(harness, make_sales([day]))
    harness.save_checkpoint()
    assert sorted(harness.blobs["chain"]) == ["findings", "head", "rollup"]
    pooled, own = (harness.engine.get_newest_bin(stream)[0] for stream in ("chain", "b"))
    assert np.shares_memory(pooled.utilities, own.utilities)

    for day in range(6, 12):  # The closed store must not keep the chain's expired bins in memory.
        send_and_settle(harness, make_sales([day], "a"))
    assert not np.shares_memory(pooled.utilities, own.utilities)
    assert own.utilities.tolist() == [40_000]


def test_a_reader_gets_the_bins_and_each_store_s_part():
    harness = create_harness()
    send_and_settle(harness, sorted(make_sales(range(1, 6), "a") + make_sales([3, 5], "b")))
    harness.save_checkpoint()

    def load_blobs(keys):
        return {(s, name): harness.blobs[s][name] for s, name in keys if name in harness.blobs[s]}

    snapshot = read_rollup_snapshot("chain", load_blobs, harness.settings, NO_TABLES)
    assert [row.utility for row in snapshot.bin_snapshot.query_itemset(["tea"]).bins] == [2, 6, 4]
    assert [
        (row.stream, row.utility, row.all_baskets) for row in snapshot.query_stores(["tea"])
    ] == [
        ("a", [2, 3, 4], [1, 1, 1]),
        ("b", [0, 3, 0], [0, 1, 0]),
    ]


def test_a_rollup_added_to_a_state_starts_where_all_its_stores_have_bins():
    harness = create_harness(rollups=[])
    for day in range(1, 10):
        send_and_settle(harness, make_sales([day], "ab" if day % 2 else "a"))
    harness.save_checkpoint()
    harness.settings = create_harness().settings
    harness.restart_engine()
    send_and_settle(harness, make_sales([10]))
    assert harness.get_baskets_by_day("chain") == {"03-06": 1, "03-07": 2, "03-08": 1, "03-09": 2}


@pytest.mark.parametrize("rollups", [[], [{"name": "chain", "bin": "2d"}]])
def test_a_rollup_that_is_removed_or_redefined_leaves_nothing_behind(rollups):
    harness = create_harness([{"name": "chain", "window": 6}])
    for day in range(1, 10):
        send_and_settle(harness, make_sales([day]))
    harness.save_checkpoint()
    assert sum(name.startswith("bin/") for name in harness.blobs["a"]) == 6
    harness.settings, harness.results = create_harness(rollups).settings, []
    harness.restart_engine()
    send_and_settle(harness, make_sales([10]))
    harness.save_checkpoint()
    if rollups:
        assert harness.get_baskets_by_day("chain") == {"03-04": 4, "03-06": 4, "03-08": 4}
    else:
        assert harness.blobs["chain"] == {}
        assert sum(name.startswith("bin") for name in harness.blobs["a"]) == 3


def test_mixed_currencies_are_refused_at_the_start_and_left_out_later():
    harness = create_harness()
    with pytest.raises(InputError, match=r"'chain' cannot be mined: the store 'c' sells in EUR"):
        send_and_settle(
            harness,
            sorted(make_sales([1, 2], currency="GBP") + make_sales([1, 2], "c", currency="EUR")),
        )
    harness = create_harness()
    send_and_settle(harness, make_sales([1, 2], currency="GBP"))
    for day in (3, 4):
        send_and_settle(
            harness, make_sales([day], currency="GBP") + make_sales([day], "c", currency="EUR")
        )
    assert [(d["change"], d["store"]) for d in harness.get_event_data("feed", "chain")] == [
        ("refused", "c")
    ]
    assert harness.get_baskets_by_day("chain") == {"03-01": 2, "03-02": 2, "03-03": 2}


def test_mixed_measures_are_refused():
    harness = create_harness()
    harness.send_sales(*make_sales([1, 2]))
    harness.send_sales(*make_sales([1, 2], "c"), measure="revenue")
    with pytest.raises(InputError, match="'c' is measured by revenue, and others by profit"):
        harness.finish_input(flush=True)


def test_a_rollup_that_would_outgrow_the_limit_is_refused_at_its_first_bin():
    send_and_settle(create_harness(limits__rollup_lines=6), make_sales(range(1, 3)))
    harness = create_harness(limits__rollup_lines=5)
    with pytest.raises(SettingsError, match="its 2 stores need about 6 lines in memory"):
        send_and_settle(harness, make_sales(range(1, 3)))
    assert harness.get_windows("chain") == []


def test_a_store_with_a_rollup_s_name_is_rejected():
    harness = create_harness()
    harness.send_sales(*make_sales([1], ["chain"]))
    assert [rejection.code for rejection in harness.rejections] == ["invalid_member"]
    with pytest.raises(InputError, match="has a name that the rollup chain uses"):
        harness.feed_sales(make_sales([1], ["chain"]))


@pytest.mark.parametrize(
    ("rollups", "flags", "message"),
    [
        ([{"name": "fast", "bin": "1h"}], {}, "must be a whole number of the stores' bins"),
        (
            [{"name": "x", "bin": "2w", "period": "1w"}],
            {"onshelf__enabled": True},
            "In the rollup x",
        ),
        (CHAIN, {"trend__bin": 10}, "the times are integers"),
        (CHAIN * 2, {}, "Two rollups are named chain"),
    ],
)
def test_invalid_rollups_are_refused_before_any_sale(rollups, flags, message):
    with pytest.raises(SettingsError, match=message):
        create_harness(rollups, **flags)


def test_a_promotion_applies_to_a_rollup_if_half_of_its_stores_run_it():
    calendar = RetailCalendar(
        Promotion(item, False, 1, 5, stream_keys=frozenset({compute_loose_key(store)}))
        for item, stores in (("tea", "ab"), ("jam", "c"))
        for store in stores
    ).restrict_to_stores("abcd")
    assert [promotion.subject for promotion in calendar.promotions] == ["tea"]
    assert list(calendar.find_promotions("chain", "tea", ""))
