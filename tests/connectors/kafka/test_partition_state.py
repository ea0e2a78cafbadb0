"""`PartitionState` on scripted records: topic ids, compaction, truncation and transactions."""

from types import SimpleNamespace
from zlib import crc32

import pytest
from kafka.errors import LeaderNotAvailableError

from streamminer.model.source import Position
from streamminer_connectors.kafka.metadata import (
    EpochEnd,
    OffsetRange,
    TopicMetadata,
    _select_newer,
    fetch_topic_metadata,
)
from streamminer_connectors.kafka.partition_state import PartitionState
from streamminer_connectors.kafka.sink_deduplication import WrittenEventIndex


def make_records(*offsets, value=b"v", epoch=0):
    return [
        SimpleNamespace(offset=n, timestamp=n, key=None, value=value, leader_epoch=epoch)
        for n in offsets
    ]


def make_resumed_state(topic_id="A", offset=None):
    """Return a state restored after reading offsets 0 to 4 and the marker at 5."""
    first = PartitionState("sales", 0, Position(0), 6)
    first.resolve_fetch_offset(topic_id, OffsetRange(0, 6))
    first.accept_records(make_records(0, 1, 2, 3, 4))
    first.skip_to(6)
    return PartitionState("sales", 0, first.position._replace(offset=offset or 6), 9)


def list_gaps(state):
    return [gap[1:4] for gap in state.gaps]


@pytest.mark.parametrize("topic_id", ["", "A"])
@pytest.mark.parametrize("remaining_offsets", [(4, 6, 8), (6, 8)])
def test_compaction_of_fingerprinted_record_is_no_gap(topic_id, remaining_offsets):
    state = make_resumed_state(topic_id)
    assert state.resolve_fetch_offset(topic_id, OffsetRange(0, 9)) == 4
    assert state.accept_records(make_records(*remaining_offsets)) == make_records(6, 8)
    assert (state.is_at_target, state.gaps) == (True, [])


def test_target_is_reached_when_no_record_remains():
    state = make_resumed_state()
    state.resolve_fetch_offset("A", OffsetRange(0, 9))
    state.record_end_offset(1000, 9)
    for position, is_done in [(4, False), (8, False), (9, True)]:
        state.skip_to(position)
        state.advance_read_to()
        assert (state.is_at_target, state.read_to) == (is_done, 1000 * is_done)


@pytest.mark.parametrize(
    "offset_range", [OffsetRange(0, 0), OffsetRange(0, 6), OffsetRange(50, 90)]
)
def test_new_topic_id_is_a_recreated_topic(offset_range):
    state = make_resumed_state()
    assert state.resolve_fetch_offset("B", offset_range) == offset_range.start
    assert list_gaps(state) == [("recreated", 6, offset_range.start)]
    restored = PartitionState("sales", 0, state.position, 0)
    assert (restored.resolve_fetch_offset("B", offset_range), restored.gaps) == (
        offset_range.start,
        [],
    )


def test_broker_upgrade_to_topic_ids_is_no_gap():
    state = make_resumed_state("")
    state.resolve_fetch_offset("A", OffsetRange(0, 9))
    assert (state.accept_records(make_records(4, 6)), state.gaps) == (make_records(6), [])


def test_truncated_log_is_not_reread_from_its_start():
    shorter, regrown = make_resumed_state(), make_resumed_state()
    assert shorter.resolve_fetch_offset("A", OffsetRange(0, 3)) == 3
    assert list_gaps(shorter) == [("truncated", 6, 3)]
    regrown.resolve_fetch_offset("A", OffsetRange(0, 9))
    assert regrown.accept_records(make_records(4, 5, value=b"other")) is None
    assert list_gaps(regrown) == [("truncated", 6, 4)]


def read_two_epochs():
    """Return a state that read offsets 0 to 9 in epoch 0, 10 to 19 in epoch 2, and a marker."""
    first = PartitionState("sales", 0, Position(0), 21)
    first.resolve_fetch_offset("A", OffsetRange(0, 21, leader_epoch=2))
    first.accept_records(make_records(*range(10)) + make_records(*range(10, 20), epoch=2))
    first.skip_to(21)
    return PartitionState("sales", 0, first.position, 40)


@pytest.mark.parametrize(
    ("leader_epoch", "end_offset", "expected_offset", "expected_gaps"),
    [
        (2, 30, 21, []),
        (2, 20, 20, []),
        (2, 15, 15, [("truncated", 21, 15)]),
        (0, 7, 7, [("truncated", 21, 7)]),
        (0, 25, 10, [("truncated", 21, 10)]),
        (-1, -1, 21, []),
    ],
    ids=["clean", "marker", "within-epoch", "before-epoch", "longer-former-epoch", "unknown"],
)
def test_reading_resumes_where_the_new_leaders_log_diverges(
    leader_epoch, end_offset, expected_offset, expected_gaps
):
    state, offset_range = read_two_epochs(), OffsetRange(0, 40, leader_epoch=4)
    assert state.get_epoch_query("A", offset_range) == 2
    state.resolve_fetch_offset("A", offset_range, EpochEnd(2, leader_epoch, end_offset))
    assert (state.offset, list_gaps(state)) == (expected_offset, expected_gaps)


def test_a_second_truncation_is_found_before_any_record_is_read():
    state = read_two_epochs()
    state.resolve_fetch_offset("A", OffsetRange(0, 40, leader_epoch=4), EpochEnd(2, 2, 15))
    state = PartitionState("sales", 0, state.position, 40)
    assert state.get_epoch_query("A", OffsetRange(0, 40, leader_epoch=6)) == 2
    assert (
        state.resolve_fetch_offset("A", OffsetRange(0, 40, leader_epoch=6), EpochEnd(2, 2, 12))
        == 12
    )


def test_record_with_newer_epoch_than_metadata_forces_one_epoch_query():
    state, offset_range = read_two_epochs(), OffsetRange(0, 40, leader_epoch=2)
    assert state.get_epoch_query("A", offset_range) is None
    state.resolve_fetch_offset("A", offset_range)
    assert [state.observe_epoch(epoch) for epoch in (2, 3, 3)] == [False, True, False]
    assert state.get_epoch_query("A", offset_range) == 2


def test_fingerprint_without_epoch_is_verified_and_gains_one():
    state = PartitionState("sales", 0, Position(5, f"A:4:{crc32(b'4 v')}"), 9)
    offset_range = OffsetRange(0, 9, leader_epoch=3)
    assert (
        state.get_epoch_query("A", offset_range),
        state.resolve_fetch_offset("A", offset_range),
    ) == (
        None,
        4,
    )
    assert (state.accept_records(make_records(4, epoch=1)), state.gaps) == ([], [])
    assert PartitionState("sales", 0, state.position, 9).get_epoch_query("A", offset_range) == 1


def test_only_a_stalled_transaction_moves_the_target():
    state = PartitionState("sales", 0, Position(0), 9)
    state.resolve_fetch_offset("A", OffsetRange(0, 9))
    for now, stable_end in [(0, 0), (1, 0), (1.5, 3), (3, 3)]:
        state.skip_to(stable_end)
        assert (state.track_transaction(now, stable_end), state.is_at_target) == (None, False)
    assert "Offsets 3 to 8" in state.track_transaction(4, 3)
    assert (state.is_at_target, state.track_transaction(100, 3)) == (True, None)


@pytest.mark.parametrize(("value", "offset"), [(b"v", 2), (b"other", 0)])
def test_position_stored_within_a_poll_keeps_its_fingerprint(value, offset):
    state = make_resumed_state("", offset=2)
    assert state.resolve_fetch_offset("", OffsetRange(0, 9)) == 4
    assert state.accept_records(make_records(4, 6, value=value)) is None
    assert (state.offset, len(state.gaps)) == (offset, value != b"v")
    assert state.accept_records(make_records(offset)) == make_records(offset)


def test_end_samples_are_bounded_and_read_to_is_conservative():
    state = PartitionState("sales", 0, Position(0), 0)
    state.resolve_fetch_offset("", OffsetRange(0, 0))
    for second in range(1, 10_001):
        state.record_end_offset(second, 10 * second)
    assert len(state._end_samples) <= 64
    for second in range(1, 10_001, 97):
        state.skip_to(10 * second)
        state.advance_read_to()
        assert second - 400 <= state.read_to <= second


def test_leaderless_partition_has_no_offsets_and_blocks_the_sink():
    partitions = [{"partition_index": 0, "leader_id": -1}, {"partition_index": 1, "leader_id": 3}]
    admin = SimpleNamespace(
        describe_topics=lambda names: [
            {"error_code": 0, "topic_id": "A", "partitions": partitions}
        ],
        list_partition_offsets=lambda requested, *_: dict.fromkeys(
            requested, SimpleNamespace(offset=7)
        ),
    )
    assert fetch_topic_metadata(admin, "sales")[2:5] == ("A", {0, 1}, {1: OffsetRange(7, 7)})
    # What that partition holds cannot be seen, so a sink that wrote now might repeat an event.
    topic = SimpleNamespace(
        name="events", create_admin=lambda: admin, create_consumer=lambda **_: None
    )
    with pytest.raises(LeaderNotAvailableError):
        list(WrittenEventIndex(topic).iterate_written_events({b"outbox": 1}))


@pytest.mark.parametrize(("topic_id", "is_accepted"), [("A", False), ("B", True), ("", True)])
def test_fewer_partitions_are_accepted_only_if_the_topic_may_differ(topic_id, is_accepted):
    earlier = TopicMetadata(0, 0, topic_id and "A", frozenset({0, 1}), {})
    later = TopicMetadata(1, 1, topic_id, frozenset({0}), {})
    assert _select_newer(earlier, later) is (later if is_accepted else earlier)
