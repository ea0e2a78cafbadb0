"""The file driver, the deadline for buffering, and the stored form of the metadata."""

from datetime import datetime, timedelta

import pytest

from streamminer.engine import ReplayListener, replay_files
from streamminer.engine.blob_codec import decode_blob, encode_blob
from streamminer.engine.stream_metadata import StreamMetadata
from streamminer.model.errors import SettingsError, StateError
from tests.support.sales import (
    EngineHarness,
    Sale,
    make_read_result,
    make_settings,
    to_microseconds,
)

START = datetime(2026, 3, 2, 9)


class RecordingListener(ReplayListener):
    def __init__(self, max_progress_count=None):
        self.calls, self.progress_count = [], 0
        self._max_progress_count = max_progress_count

    def on_file_started(self, read_result):
        self.calls.append(("started", read_result.name))

    def on_progress(self, processed_count, total_count):
        self.progress_count += 1

    def on_rows_rejected(self, read_result, rejections):
        self.calls.append(("rejected", read_result.name, [row.code for row in rejections]))

    def should_stop(self):
        return self.progress_count == self._max_progress_count


def generate_sales(day_indices):
    return [Sale(START + timedelta(day), {"tea": 2}, str(day)) for day in day_indices]


def replay_and_count_baskets(read_results, listener):
    harness = EngineHarness(make_settings())
    get_time = harness.get_processing_time
    harness.results += replay_files(harness.engine, read_results, listener, get_time, flush=True)
    return list(harness.get_baskets_by_day().values())


def test_overlapping_files_close_no_bin_until_all_are_added():
    future_sale = Sale("2099-01-01T00:00", {"tea": 2}, "future")
    later = make_read_result([*generate_sales([2, 3, 4]), future_sale], "later")
    listener = RecordingListener()
    earlier = make_read_result(generate_sales([0, 1, 2]), "earlier")
    assert replay_and_count_baskets([later, earlier], listener) == [1] * 5
    assert listener.calls == [
        ("started", "later"),
        ("rejected", "later", ["future_time"]),
        ("started", "earlier"),
    ]


def test_a_stop_ends_the_replay_after_the_current_bin():
    listener = RecordingListener(max_progress_count=3)
    assert replay_and_count_baskets([make_read_result(generate_sales(range(9)))], listener) == [
        1,
        1,
    ]
    assert listener.calls == [("started", "sales")]


def test_an_error_names_its_file():
    read_result = make_read_result([Sale("2026-03-02T09:00:00Z", {"tea": 2}, "1")], "utc.csv")
    with pytest.raises(SettingsError, match=r"^utc\.csv, line 0: .*time\.zone"):
        replay_and_count_baskets([read_result], ReplayListener())


def test_the_next_deadline_is_the_first_sale_time_that_closes_a_bin():
    harness = EngineHarness(make_settings())
    assert harness.engine.get_next_deadline("shop") is None
    harness.send_sales(*generate_sales([0]))
    expected = to_microseconds("2026-03-02T00:00"), to_microseconds("2026-03-03T00:15")
    assert harness.engine.get_next_deadline("shop") == expected
    harness.send_sales(Sale("2026-03-03T00:14:59", {"tea": 2}))
    assert harness.results == []
    harness.send_sales(Sale("2026-03-03T00:15:00", {"tea": 2}))
    assert harness.get_baskets_by_day() == {"03-02": 1}


def test_there_is_no_deadline_during_an_unconfirmed_jump():
    harness = EngineHarness(make_settings())
    harness.send_sales(*generate_sales([0, 9]))
    assert harness.engine.get_next_deadline("shop") is None


def test_the_parts_of_the_metadata_are_stored_as_one_flat_map():
    harness = EngineHarness(make_settings(), currency="EUR")
    harness.send_sales(*generate_sales(range(3)))
    harness.save_checkpoint()
    blob = harness.blobs["shop"]["head"]
    fields = decode_blob(blob, dict)
    assert (fields["currency"], fields["bins_closed"], fields["totals"]) == ("EUR", 2, [20_000] * 2)
    assert not {"progress", "amounts", "keys", "recent"} & fields.keys()
    assert StreamMetadata.from_blob(blob) == harness.engine._streams.metadata["shop"]
    with pytest.raises(StateError, match="invalid stream metadata"):
        StreamMetadata.from_blob(encode_blob(fields | {"closed": "never"}))
