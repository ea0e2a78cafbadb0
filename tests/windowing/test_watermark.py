"""A watermark does not depend on how its times are divided into calls."""

import numpy as np
import pytest

from streamminer.model.settings.load import load_settings
from streamminer.model.settings.time import DAY, HOUR, MINUTE
from streamminer.windowing.calendar import StreamCalendar
from streamminer.windowing.watermark import Watermark


@pytest.mark.parametrize("seed", range(10))
def test_chunks_of_times_advance_the_watermark_as_single_times_do(seed):
    rng = np.random.default_rng(seed)
    bins = StreamCalendar(load_settings(environ={}), None).bins
    times = 20_000 * DAY + rng.integers(-MINUTE, 3 * MINUTE, 4_000).cumsum()
    for start in rng.integers(0, len(times), 8):
        times[start : start + rng.integers(1, 7)] += rng.choice([-DAY, 3 * DAY])
    chunked, single = Watermark(), Watermark()
    for part in np.split(times, np.sort(rng.integers(0, len(times), 6))):
        chunked.observe_times(part, bins, 20_000 * DAY, HOUR)
        for time in part.tolist():
            single._observe_each([time], bins, 20_000 * DAY, HOUR)
        single.max_time = max(single.max_time, single.time)
        assert chunked == single
