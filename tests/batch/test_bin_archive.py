"""The bins that a replay archives are those that one-pass binning gives."""

import time
from datetime import datetime, timedelta

import pytest

from streamminer.api.input_summary import InputSummary
from streamminer.api.pipeline import replay_alerts
from streamminer.batch.binning import BatchBinner
from streamminer.engine import ProcessingTime
from tests.support.sales import Sale, make_read_result, make_settings


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("closed_bins", ["skip", "keep"])
def test_archived_bins_outlive_retention_and_the_reuse_of_item_codes(closed_bins, flush):
    sales = [
        Sale(datetime(2025, 1, 1) + timedelta(day), {"tea": 1, f"{day // 3}": day}, "1", stream)
        for day in range(150)
        for stream in ("east", "west")
        if day % 7
    ]
    read_results = [make_read_result(sales, currency="EUR")]
    settings = make_settings(onshelf__horizon=2, time__closed_bins=closed_bins)
    summary = InputSummary.from_read_results(read_results, [])
    results = replay_alerts(read_results, settings, summary, flush=flush)
    binner = BatchBinner(read_results, settings, ProcessingTime.from_timestamp(time.time()))
    assert results.currencies == {"east": "EUR", "west": "EUR"}
    for stream, expected in binner.iterate_snapshots(flush=flush):
        for items in (["tea"], ["0", "tea"], ["25"], ["49", "tea"]):
            history = results.bin_snapshots[stream].query_itemset(items)
            assert history == expected.query_itemset(items)
            assert any(measurement.baskets for measurement in history.bins)
