import random
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamminer.model.batch import LOCAL
from streamminer.model.errors import SettingsError
from streamminer.windowing.calendar import StreamCalendar
from tests.support.sales import make_settings, to_microseconds

# Changes at 1 am, at midnight, by half an hour, and of a zone that is off the hour.
OFFSET_CHANGES = [
    ("Europe/London", "2026-03-29"),
    ("Europe/London", "2026-10-25"),
    ("America/Santiago", "2026-09-06"),
    ("America/Santiago", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-04-04"),
    ("Pacific/Chatham", "2026-09-26"),
]
MINUTE = 60_000_000


@pytest.mark.parametrize(
    ("length", "start", "end"),
    [
        ("15m", "2026-03-04T13:30", "2026-03-04T13:45"),
        ("6h", "2026-03-04T12:00", "2026-03-04T18:00"),
        ("1d", "2026-03-04", "2026-03-05"),
        ("1w", "2026-03-02", "2026-03-09"),
        ("1mo", "2026-03-01", "2026-04-01"),
        ("3mo", "2026-01-01", "2026-04-01"),
    ],
)
def test_bins_have_fixed_boundaries(length, start, end):
    calendar = StreamCalendar(make_settings(trend__bin=length), None)
    assert calendar.bins.get_bounds(to_microseconds("2026-03-04T13:37")) == (
        to_microseconds(start),
        to_microseconds(end),
    )


@pytest.mark.parametrize("day_start", ["00:00", "01:30", "02:45"])
@pytest.mark.parametrize("length", ["15m", "40m", "1h", "2h", "1d"])
@pytest.mark.parametrize(("zone", "day"), OFFSET_CHANGES)
def test_bins_tile_time_and_periods_across_a_clock_change(zone, day, length, day_start):
    settings = make_settings(trend__bin=length, onshelf__period="1d", time__day_start=day_start)
    calendar = StreamCalendar(settings, zone)
    intervals = []
    for time in range(
        to_microseconds(day) - 1500 * MINUTE, to_microseconds(day) + 3000 * MINUTE, 5 * MINUTE
    ):
        start, end = StreamCalendar(settings, zone).bins.get_bounds(time)
        period = calendar.periods.get_bounds(time)
        assert period[0] <= start <= time < end <= period[1]
        assert not intervals or intervals[-1] == (start, end) or intervals[-1][1] == start
        intervals.append((start, end))


@pytest.mark.parametrize(("zone", "day"), OFFSET_CHANGES)
def test_local_times_resolve_as_in_zoneinfo(zone, day):
    rng = random.Random(day)
    local_times = [to_microseconds(day) + rng.randrange(-3000, 3000) * MINUTE for _ in range(300)]
    naive_times = [np.datetime64(local_time, "us").astype(datetime) for local_time in local_times]
    expected = [
        round(time.replace(tzinfo=ZoneInfo(zone)).timestamp() * 1e6) for time in naive_times
    ]
    calendar = StreamCalendar(make_settings(), zone)
    assert (
        calendar.resolve_times(np.array(local_times), np.full(300, LOCAL, np.int32)).tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ({"trend__bin": "1w", "onshelf__period": "1mo"}, "whole number of bins"),
        ({"trend__bin": 3}, "Give it a unit"),
    ],
)
def test_incompatible_intervals_are_rejected(flags, expected_text):
    with pytest.raises(SettingsError, match=expected_text):
        StreamCalendar(make_settings(**flags), None)
