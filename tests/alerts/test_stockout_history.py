"""A restored stock-out history equals the one in memory, as items join and leave it."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from streamminer.alerts.stockout.detector import StockoutDetector
from streamminer.model.settings.load import load_settings
from streamminer.model.settings.time import DAY, HOUR
from streamminer.windowing.calendar import EPOCH, BusinessCalendar
from streamminer.windowing.sale_batch import ItemLabels, SaleBatch

FIRST_DAY = (datetime(2026, 3, 2) - EPOCH) // timedelta(days=1)
LABELS = ItemLabels.from_texts([*"abcdef"], [""] * 6)


def create_detector():
    settings = load_settings(environ={})
    return StockoutDetector(settings.alerts, BusinessCalendar(settings.time, None))


def create_day(rng, day, basket_counts):
    labels = rng.permutation(np.arange(6, dtype=np.int32).repeat(basket_counts))
    times = day * DAY + np.sort(rng.integers(8 * HOUR, 20 * HOUR, len(labels)))
    keys, ones = rng.integers(1, 1 << 62, len(labels), np.uint64), np.ones(len(labels), np.int64)
    return SaleBatch(keys, keys, times, np.arange(len(labels) + 1), labels, ones, ones, LABELS)


@pytest.mark.parametrize("seed", range(3))
def test_restored_history_and_forecasts_equal_those_in_memory(seed, monkeypatch):
    monkeypatch.setattr("streamminer.alerts.stockout.detector.MAX_HISTORY_ITEMS", 4)
    rng, detector, blobs, late_day_count = np.random.default_rng(seed), create_detector(), {}, 0
    for day in range(FIRST_DAY, FIRST_DAY + 70):
        if day % 9 == 0 or day == FIRST_DAY:
            means = np.append(200, rng.choice([0, 3, 40, 150], 5))
        if rng.random() < 0.1:
            continue
        sales = create_day(rng, day, rng.poisson(means))
        # On some days, the first item's sales all arrive after the others have been checked.
        is_late = (sales.label == 0) & (day % 17 == 0)
        for rows, until in ((~is_late, 21 * HOUR), (is_late, 23 * HOUR)):
            detector.add_file_baskets(sales.take(np.flatnonzero(rows)))
            while detector.run_until(day * DAY + until):
                pass
        late_day_count += detector._today["is_late"].any()
        blobs |= dict(detector.take_changes())
        restored = create_detector()
        restored.restore_blobs({name: data for name, data in blobs.items() if data})
        assert np.array_equal(restored._history.item_days, detector._history.item_days)
        assert np.array_equal(restored._history.store_days, detector._history.store_days)
        assert np.array_equal(restored._forecasts, detector._forecasts)
    assert late_day_count
