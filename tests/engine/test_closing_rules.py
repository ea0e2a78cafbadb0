"""Each closing rule, with a scripted wall clock. 2 March 2026 is a Monday."""

from datetime import date, datetime, timedelta

import pytest

from streamminer.engine import engine
from streamminer.model.errors import SettingsError
from tests.support.sales import SECOND, EngineHarness, Sale, make_settings

TEA = {"tea": 2}


def make_harness(wall="2026-12-01T00:00", partitions=1, keyed=True, **flags):
    return EngineHarness(
        make_settings(alerts__enabled=False, **flags), wall, partitions, keyed=keyed
    )


def generate_day(start_date, stream="shop", hours=range(9, 17), per_hour=4, partition=0):
    """Return one day's sales: 32 baskets by default."""
    start = datetime.fromisoformat(
        f"2026-{start_date}" if isinstance(start_date, str) else start_date.isoformat()
    )
    times = [
        start + timedelta(hours=hour, minutes=60 // per_hour * slot)
        for hour in hours
        for slot in range(per_hour)
    ]
    return [Sale(time, TEA, f"{time}", stream, partition) for time in times]


def generate_days(first, count, **options):
    start = date.fromisoformat(f"2026-{first}")
    return [
        sale for index in range(count) for sale in generate_day(start + timedelta(index), **options)
    ]


def test_a_bin_closes_once_sales_pass_its_end_by_the_lateness():
    harness = make_harness()
    harness.send_sales(*generate_day("03-02"), Sale("2026-03-03T00:14:59", TEA))
    harness.send_sales(Sale("2026-03-02T23:59:00", TEA))
    assert harness.get_baskets_by_day() == {}
    harness.send_sales(Sale("2026-03-03T00:15:00", TEA))
    assert harness.get_baskets_by_day() == {"03-02": 33}


def test_dates_without_times_have_no_lateness():
    harness = make_harness()
    harness.send_sales(Sale("2026-03-02", TEA), Sale("2026-03-03", TEA))
    assert harness.get_baskets_by_day() == {"03-02": 1}


def test_a_year_backfilled_stream_by_stream_is_not_late():
    harness = make_harness(wall="2027-01-05T00:00", onshelf__enabled=False)
    for store in ("north", "south"):
        sales = generate_days("01-01", 365, stream=store, hours=[12])
        for index in range(0, len(sales), 500):
            harness.send_sales(*sales[index : index + 500])
    assert harness.rejections == []
    assert harness.get_baskets_by_day("north") == harness.get_baskets_by_day("south")
    assert list(harness.get_baskets_by_day("south").values()) == [4] * 364
    assert all(result.is_backfill for result in harness.results)


def test_a_stream_that_is_its_key_waits_for_no_other_partition():
    harness = make_harness(partitions=3)
    harness.send_sales(*generate_days("03-02", 2))
    assert harness.get_baskets_by_day() == {"03-02": 32}


def test_any_other_stream_waits_for_each_partition():
    harness = make_harness(partitions=2, keyed=False)
    harness.send_sales(*generate_days("03-02", 3, partition=0))
    assert harness.get_baskets_by_day() == {}
    harness.send_sales(*generate_days("03-02", 2, partition=1, hours=[18]))
    assert harness.get_baskets_by_day() == {"03-02": 36}


def test_an_idle_partition_holds_a_bin_for_the_idle_time_only():
    harness = make_harness(partitions=2, keyed=False)
    harness.send_sales(*generate_days("03-02", 2))
    harness.advance_to("2026-12-01T00:00:29", step=1)
    assert harness.get_baskets_by_day() == {}
    harness.advance_to("2026-12-01T00:00:30", step=1)
    assert harness.get_baskets_by_day() == {"03-02": 32}


def test_a_partition_with_an_unread_backlog_holds_a_bin_however_long_it_takes():
    harness = make_harness(partitions=2, keyed=False)
    harness.send_sales(*generate_days("03-02", 2))
    harness.wall_time_us += 3600 * SECOND
    harness.caught_up_times[0] = harness.wall_time_us
    harness.send_sales(*generate_day("03-02", hours=[18], partition=1))
    assert harness.get_baskets_by_day() == {}


def test_open_bins_spill_to_the_state_and_are_reloaded(monkeypatch):
    monkeypatch.setattr(engine, "MAX_OPEN_LINES_IN_MEMORY", 100)
    monkeypatch.setattr("streamminer.windowing.open_bins.MAX_INBOX_LINES", 150)
    harness = make_harness(partitions=2, keyed=False)
    max_line_count = 0
    for index in range(40):
        harness.send_sales(*generate_day(date(2026, 3, 2) + timedelta(index)))
        harness.save_checkpoint()
        open_bins = harness.engine._streams["shop"].open_bins
        max_line_count = max(
            max_line_count,
            sum(chunk.line_count for chunk in open_bins if chunk.entries is not None),
        )
    harness.send_sales(*generate_days("03-02", 40, partition=1, hours=[18]))
    assert max_line_count < 250
    assert list(harness.get_baskets_by_day().values()) == [36] * 39


def test_the_last_bin_of_an_idle_stream_closes_by_wall_time():
    harness = make_harness(wall="2026-03-02T08:00")
    harness.send_in_real_time(*generate_day("03-02"))
    harness.advance_to("2026-03-03T00:14")
    assert harness.get_baskets_by_day() == {}
    harness.advance_to("2026-03-03T00:16")
    assert harness.get_windows(fields=("baskets", "incomplete")) == [(32, False)]
    assert not harness.results[0].is_backfill


def test_an_idle_watermark_never_jumps_to_the_wall_clock():
    harness = make_harness()
    harness.send_sales(*generate_day("03-02"))
    harness.advance_to("2026-12-01T07:00")
    assert harness.get_baskets_by_day() == {}
    harness.advance_to("2026-12-01T08:00")
    assert harness.get_baskets_by_day() == {"03-02": 32}


def test_downtime_does_not_advance_the_watermark():
    harness = make_harness(wall="2026-03-02T08:00")
    harness.send_in_real_time(*generate_day("03-02", hours=range(9, 12)))
    harness.save_checkpoint()
    harness.wall_time_us += 3 * 86_400 * SECOND
    harness.restart_engine()
    harness.advance_to("2026-03-05T12:30")
    assert harness.get_baskets_by_day() == {}
    harness.send_sales(*generate_day("03-02", hours=range(12, 17)), *generate_day("03-03"))
    assert harness.get_baskets_by_day() == {"03-02": 32}


@pytest.mark.parametrize("live_sales_first", [False, True])
def test_late_data_from_a_store_offline_from_monday_noon_to_thursday(live_sales_first):
    harness = make_harness(
        wall="2026-02-16T08:00", trend__window=3, trend__min_utility=1, trend__min_slope=1
    )
    harness.send_in_real_time(
        *generate_days("02-16", 14), *generate_day("03-02", hours=range(9, 12))
    )
    harness.advance_to("2026-03-05T10:00")
    assert harness.get_windows(fields=("baskets", "incomplete"))[-2:] == [(32, False), (12, True)]
    assert list(harness.get_baskets_by_day())[-1] == "03-02"
    assert [change["change"] for change in harness.get_event_data("feed.changed")] == ["silent"]

    backlog = [*generate_day("03-02", hours=range(12, 17)), *generate_days("03-03", 2)]
    today = generate_day("03-05", hours=[9])
    for sale in today + backlog if live_sales_first else backlog + today:
        harness.send_sales(sale)
    harness.send_in_real_time(*generate_day("03-05", hours=range(10, 17)))
    assert harness.rejections == []
    assert list(harness.get_baskets_by_day().items())[-2:] == [("03-03", 32), ("03-04", 32)]
    assert [change["change"] for change in harness.get_event_data("feed.changed")] == [
        "silent",
        "returned",
    ]
    # Monday looked like a fall until it was amended.
    assert [(event.kind, event.data["end"][5:10]) for event in harness.get_events("trend")] == [
        ("trend.started", "03-03"),
        ("trend.ended", "03-03"),
    ]


def test_nights_and_closed_sundays_are_not_reported_as_idle():
    harness = make_harness(wall="2026-02-02T08:00")
    harness.send_in_real_time(*generate_days("02-02", 6), *generate_days("02-09", 6))
    harness.results.clear()  # The traffic profile had no Sunday yet.
    harness.send_in_real_time(*generate_days("02-16", 6), *generate_days("02-23", 6))
    assert harness.get_event_data("feed.changed") == []
    assert harness.get_windows(fields=("incomplete",)) == [(False,)] * 12


@pytest.mark.parametrize("backlog", [False, True])
def test_a_terminal_clock_twelve_hours_fast_closes_no_bin_early(backlog):
    harness = make_harness(wall="2026-12-01T00:00" if backlog else "2026-03-02T08:00")
    for sale in generate_day("03-02"):
        sent = sale.time.isoformat()
        harness.advance_to(sent)
        fast = sale._replace(time=sale.time + timedelta(hours=12), id="fast", sent=sent)
        harness.send_sales(sale._replace(sent=sent), fast)
    assert harness.get_baskets_by_day() == {}
    harness.send_sales(Sale("2026-03-03T09:00", TEA)) if backlog else harness.advance_to(
        "2026-03-03T01:00"
    )
    assert harness.get_baskets_by_day() == {"03-02": 32 + 12}
    assert harness.engine.late_count == 0


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("time", "cause"), [("1970-01-01T00:05", "1980"), ("2099-01-01", "future")]
)
def test_sales_dated_1970_or_2099_are_rejected(time, cause, first):
    harness = make_harness()
    misdated = [Sale(time, TEA)] * 5
    harness.send_sales(
        *(misdated if first else []),
        *generate_day("03-02", hours=[9]),
        *([] if first else misdated),
    )
    harness.send_sales(*generate_day("03-02", hours=[10]), *generate_day("03-03"))
    assert harness.get_baskets_by_day() == {"03-02": 8}
    assert [cause in rejected.cause for rejected in harness.rejections] == [True] * 5


def test_a_watermark_jump_is_confirmed_by_three_more_baskets():
    harness = make_harness()
    harness.send_sales(
        *generate_day("03-02", hours=[9]),
        Sale("2026-06-01T12:00", TEA),
        *generate_day("03-02", hours=[10]),
    )
    later = generate_day("03-09", hours=[9])
    harness.send_sales(*later[:3])
    assert harness.get_baskets_by_day() == {}
    harness.send_sales(later[3])
    assert harness.get_baskets_by_day() == {"03-02": 8}


def test_a_watermark_jump_is_confirmed_by_the_end_of_input():
    harness = make_harness()
    harness.send_sales(*generate_day("03-02"), Sale("2026-03-09T12:00", TEA))
    harness.finish_input()
    assert harness.get_baskets_by_day() == {"03-02": 32}


def test_a_store_closed_for_two_weeks_has_no_falling_trend():
    harness = make_harness(wall="2026-03-02T08:00", trend__min_utility=1, trend__min_slope=0.01)
    harness.send_in_real_time(*generate_days("03-02", 7), *generate_days("03-23", 8))
    assert list(harness.get_baskets_by_day().values()) == [32] * 14
    assert harness.get_event_data("trend") == []


def test_closed_days_can_be_kept_as_zeros():
    harness = make_harness(time__closed_bins="keep")
    harness.send_sales(*generate_day("03-02"), *generate_day("03-05"))
    assert harness.get_baskets_by_day() == {"03-02": 32}
    harness.send_sales(*generate_day("03-06"))
    assert harness.get_baskets_by_day() == {"03-02": 32, "03-03": 0, "03-04": 0, "03-05": 32}


@pytest.mark.parametrize(
    ("night", "start", "end", "hours"),
    [
        ("2026-03-28", "2026-03-29T00:00:00+00:00", "2026-03-30T00:00:00+01:00", 23),
        ("2026-10-24", "2026-10-25T00:00:00+01:00", "2026-10-26T00:00:00+00:00", 25),
    ],
)
def test_daylight_saving_days_have_23_or_25_hours(night, start, end, hours):
    first = datetime.fromisoformat(f"{night}T12:30")
    sales = [Sale(f"{(first + timedelta(hours=index)).isoformat()}Z", TEA) for index in range(48)]
    daily = make_harness(time__zone="Europe/London")
    daily.send_sales(*sales)
    assert daily.get_windows(fields=("start", "end", "baskets"))[1] == (start, end, hours)
    hourly = make_harness(time__zone="Europe/London", trend__bin="1h")
    hourly.send_sales(*sales)
    assert [baskets for _, baskets in hourly.get_windows()] == [1] * 47
    assert len({event.id for event in hourly.get_events("window")}) == 47


def test_day_start_keeps_sales_after_midnight_in_their_business_day():
    harness = make_harness(time__day_start="05:00", time__zone="America/New_York")
    harness.send_sales(
        *generate_day("03-02", hours=range(20, 27)),
        Sale("2026-03-02", TEA),
        *generate_day("03-03", hours=[20]),
    )
    assert harness.get_windows() == [("2026-03-02T05:00:00-05:00", 29)]


def test_each_stream_has_its_own_zone():
    harness = make_harness(time__zone="Europe/Paris", time__zones={"tokyo": "Asia/Tokyo"})
    harness.send_sales(
        *(Sale("2026-03-02T20:00:00Z", TEA, stream=name) for name in ("paris", "tokyo"))
    )
    harness.finish_input(flush=True)
    assert harness.get_windows() == [
        ("2026-03-02T00:00:00+01:00", 1),
        ("2026-03-03T00:00:00+09:00", 1),
    ]


def test_utc_times_require_a_zone():
    harness = make_harness()
    harness.send_sales(Sale("2026-03-02T20:00:00Z", TEA))
    assert "time.zone" in harness.rejections[0].cause
    with pytest.raises(SettingsError, match=r"time\.zone"):
        harness.feed_sales([Sale("2026-03-02T20:00:00Z", TEA, "1")])


def test_a_sale_older_than_the_retained_bins_is_rejected():
    harness = make_harness(trend__window=3, onshelf__enabled=False, findings__filter="none")
    harness.send_sales(*generate_days("03-02", 6))
    harness.send_sales(Sale("2026-03-04T12:00", TEA), Sale("2026-03-03T12:00", TEA))
    assert [
        (rejection.source_index, "oldest retained bin" in rejection.cause)
        for rejection in harness.rejections
    ] == [(1, True)]
    harness.feed_sales(generate_day("03-02"))
    assert harness.rejections[1].row_count == 32


def test_a_file_is_read_in_time_order():
    harness = make_harness()
    harness.feed_sales(generate_days("03-02", 4)[::-1], chunk_line_count=10)
    harness.finish_input()
    assert harness.get_baskets_by_day() == {"03-02": 32, "03-03": 32, "03-04": 32}


@pytest.mark.parametrize(
    ("stored", "wall", "windows", "entered"),
    [
        (False, "2026-03-03T18:00", 2, 1),
        (True, "2026-03-03T18:00", 1, 0),
        (True, "2026-03-04T00:00", 2, 0),
        (True, "2026-03-09T00:00", 2, 1),
    ],
)
def test_a_flush_of_stored_state_closes_only_what_has_ended(stored, wall, windows, entered):
    harness = EngineHarness(make_settings(onshelf__min_share=0.5), wall, stored=stored)
    harness.feed_sales(generate_days("03-02", 2))
    harness.finish_input(flush=True)
    assert (len(harness.get_windows()), len(harness.get_events("onshelf.entered"))) == (
        windows,
        entered,
    )
