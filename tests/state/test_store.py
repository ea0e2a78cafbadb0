"""The store, on both databases."""

from contextlib import closing

import pytest
from sqlalchemy import func, select, text

from streamminer.model.errors import SettingsError, StateError, Unavailable
from streamminer.model.events import make_event
from streamminer.model.source import Gap, Position
from streamminer.runtime.backend_factory import create_configured_backend
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.queries import StateReader
from streamminer.state import dead_letters, migrations, outbox, schema, store
from streamminer.state.assignments import RoutingHistory, StreamAssignment
from streamminer.state.backends import postgres
from streamminer.state.compatibility import open_for_run
from streamminer.state.outbox import EventGroup, SubscriberKey
from streamminer.state.records import DeadLetter
from streamminer.state.sql import read_meta, write_meta
from streamminer.state.store import (
    Checkpoint,
    CheckpointStore,
    GroupCheckpointStore,
    PartitionFencedError,
)
from streamminer.state.topics import TopicRequest
from tests.runtime.harness import make_settings

WEBHOOK = SubscriberKey("hook", "https://one", "https", ["window.closed", "alert.raised"])
UNUSUAL_TEXT = "NUL\x00 ' \" ; " + "𠀀" * 1000


@pytest.fixture
def open_store(state, name):
    """Open the same state, any number of times."""
    backends = []

    def open_connection(immutable_settings=None, topic="sales", shared=False, **flags):
        settings = make_settings(state, name=name, **flags)
        backends.append(create_configured_backend(settings))
        try:
            open_for_run(
                backends[-1],
                settings,
                immutable_settings or {"trend.bin": "1d"},
                topic and TopicRequest([topic]),
                shared,
            )
        except Exception:
            backends[-1].close()
            raise
        return (GroupCheckpointStore if shared else CheckpointStore)(backends[-1], settings)

    yield open_connection
    for backend in backends:
        backend.close()


def acquire_epochs(store, *partitions, readers=(WEBHOOK,)):
    leases, _ = store.acquire_leases(partitions, {}, readers)
    return {partition: lease.epoch for partition, lease in leases.items()}


def make_event_groups(stream, count, partition=0, size=1, kind="window.closed", **data):
    data = {"stream": stream, **data}
    return [
        EventGroup(partition, [make_event("n", kind, data, (n, k)) for k in range(size)])
        for n in range(count)
    ]


def make_dead_letter(offset, value=b"?", partition=0):
    location = {"topic": "sales", "partition": partition, "offset": offset, "timestamp_us": 0}
    return DeadLetter(
        **location, created_at=1.0, cause=UNUSUAL_TEXT, size=len(value), key=None, value=value
    )


def make_checkpoint(stream="a", partition=0, offset=7):
    return Checkpoint(
        assignments={stream: StreamAssignment(partition, RoutingHistory())},
        blobs=[(stream, "head", b"head"), (stream, "bin/1", b"\x00\xff")],
        positions={partition: Position(offset, "w")},
        event_groups=make_event_groups(stream, 2, partition),
        dead_letters=[make_dead_letter(3, partition=partition)],
        gaps=[Gap(partition, "retention", 1, 2, "gone")],
    )


def read_counts(store):
    reader = StateReader(store.backend)
    offsets = [entry.offset for entry in reader.list_partitions()]
    return (
        reader.list_streams(),
        offsets,
        len(reader.list_events()),
        reader.count_dead_letters(),
        len(reader.list_gaps()),
    )


def read_page(store, outboxes=(0,), keep_groups_whole=False, reader=WEBHOOK):
    with store.backend.begin_read() as connection:
        return outbox.read_page(connection, store.state_id, reader, outboxes, keep_groups_whole)


def advance_cursor(store, number, outboxes=(0,), **values):
    with store.backend.begin_write() as connection:
        outbox.update_cursors(connection, WEBHOOK.key, outboxes, number=number, **values)


def test_a_commit_is_visible_to_the_next_run(open_store):
    first = open_store()
    first.commit(make_checkpoint(UNUSUAL_TEXT), acquire_epochs(first, 0))
    first.backend.close()
    second = open_store()
    leases, _ = second.acquire_leases([0], {}, [WEBHOOK])
    assert leases[0] == (2, Position(7, "w"))
    assert second.read_blobs(UNUSUAL_TEXT, {}) == {"head": b"head", "bin/1": b"\x00\xff"}
    assert [entry.stream for (entry,) in read_page(second).groups] == [UNUSUAL_TEXT, UNUSUAL_TEXT]
    assert StateReader(second.backend).list_dead_letters()[0].cause == UNUSUAL_TEXT


def test_a_commit_that_fails_at_its_last_step_leaves_nothing(open_store, monkeypatch):
    current_store = open_store()
    epochs = acquire_epochs(current_store, 0)
    monkeypatch.setattr(store, "write_meta", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        current_store.commit(make_checkpoint(), epochs)
    assert read_counts(current_store) == ([], [], 0, 0, 0)


def test_a_commit_whose_response_was_lost_is_not_applied_twice(open_store):
    current_store = open_store()
    epochs, checkpoint = acquire_epochs(current_store, 0), make_checkpoint()
    assert (
        current_store.commit(checkpoint, epochs).last_event_number
        == current_store.commit(checkpoint, epochs).last_event_number
        == 2
    )
    assert read_counts(current_store) == (["a"], [7], 2, 1, 1)


def test_only_the_given_blobs_change(open_store):
    current_store = open_store()
    epochs, reader = acquire_epochs(current_store, 0), StateReader(current_store.backend)
    current_store.commit(make_checkpoint("a"), epochs)
    current_store.commit(make_checkpoint("b"), epochs)
    before = reader.read_blob_versions("head")
    changed = [("a", "head", b"new"), ("a", "bin/1", None)]
    current_store.commit(Checkpoint({"a": StreamAssignment(0, RoutingHistory())}, changed), epochs)
    assert reader.read_stream_blobs("a") == {"head": b"new"}
    assert reader.read_blob_by_stream("head") == {"a": b"new", "b": b"head"}
    assert reader.read_blob_by_stream("bin/1", ["a", "b", "c"]) == {"b": b"\x00\xff"}
    assert [
        s for s, version in reader.read_blob_versions("head").items() if version != before[s]
    ] == ["a"]


def test_a_former_owner_can_commit_nothing_of_the_partition_that_it_lost(open_store):
    old_owner = open_store(shared=True)
    epochs = acquire_epochs(old_owner, 0, 1)
    acquire_epochs(GroupCheckpointStore(old_owner.backend, make_settings()), 1)
    owned_checkpoint, fenced_checkpoint = make_checkpoint("a", 0), make_checkpoint("b", 1)
    for part in ("assignments", "positions"):
        getattr(owned_checkpoint, part).update(getattr(fenced_checkpoint, part))
    for part in ("blobs", "event_groups", "dead_letters", "gaps"):
        getattr(owned_checkpoint, part).extend(getattr(fenced_checkpoint, part))
    assert old_owner.commit(owned_checkpoint, epochs).lost_partitions == {1}
    assert read_counts(old_owner) == (["a"], [7], 2, 1, 1)
    with pytest.raises(PartitionFencedError):
        old_owner.read_blobs("b", {1: epochs[1]})


@pytest.mark.parametrize("state", ["postgresql"], indirect=True)
def test_a_member_that_freezes_in_mid_commit_is_disconnected(open_store, monkeypatch):
    monkeypatch.setattr(postgres, "LOCK_TIMEOUT_SECONDS", 0.3)
    frozen, other = open_store(shared=True), open_store(shared=True)
    epochs = acquire_epochs(frozen, 0)

    def freeze_transaction(connection, _):
        with pytest.raises(Unavailable, match="lock timeout"):
            acquire_epochs(other, 0)
        assert Lifecycle().call_with_retry(lambda: acquire_epochs(other, 0)) == {0: epochs[0] + 1}

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(store, "write_meta", freeze_transaction)
        frozen.commit(make_checkpoint(), epochs)
    assert frozen.commit(make_checkpoint(), epochs).lost_partitions == {0}
    assert read_counts(other) == ([], [], 0, 0, 0)


def test_a_partition_that_nobody_took_meanwhile_keeps_its_epoch(open_store):
    current_store = open_store(shared=True)
    epochs = acquire_epochs(current_store, 0, 1)
    acquire_epochs(current_store, 1)
    assert current_store.acquire_leases([0, 1], epochs, [WEBHOOK])[0] == {1: (3, None)}


def test_a_second_run_is_refused_until_the_first_has_ended(open_store):
    first = open_store()
    for shared in (False, True):
        with pytest.raises(StateError, match="in use by another"):
            open_store(shared=shared)
    first.backend.close()
    open_store()


def test_pages_keep_the_order_and_can_keep_groups_whole(open_store, monkeypatch):
    monkeypatch.setattr(outbox, "PAGE_SIZE", 4)
    current_store = open_store()
    unsubscribed = make_event_groups("a", 2, kind="trend.started")
    current_store.commit(
        Checkpoint(event_groups=make_event_groups("a", 3, size=3) + unsubscribed),
        acquire_epochs(current_store, 0),
    )

    def get_numbers(outbox_page):
        return [[entry.number for entry in group] for group in outbox_page.groups]

    assert get_numbers(read_page(current_store)) == [[1, 2, 3], [4]]
    assert get_numbers(read_page(current_store, keep_groups_whole=True)) == [[1, 2, 3], [4, 5, 6]]
    advance_cursor(current_store, 6)
    advance_cursor(current_store, 2)  # A cursor never goes back.
    assert (
        get_numbers(read_page(current_store)),
        read_page(current_store).end_number,
        read_page(current_store).is_last,
    ) == ([[7, 8, 9]], 11, True)
    assert StateReader(current_store.backend).list_subscribers()[0].pending_count == 3


def test_a_moved_streams_events_wait_for_those_in_its_former_outbox(open_store):
    current_store = open_store(shared=True)
    moved = (
        make_event_groups("other", 1, 1)
        + make_event_groups("a", 1, 0)
        + make_event_groups("a", 1, 1)
    )
    current_store.commit(Checkpoint(event_groups=moved), acquire_epochs(current_store, 0, 1))
    assert [entry.number for (entry,) in read_page(current_store, [1]).groups] == [1]
    advance_cursor(current_store, 3, [0])
    assert [entry.number for (entry,) in read_page(current_store, [1]).groups] == [1, 3]


def test_history_is_bounded_but_never_loses_an_undelivered_event(open_store):
    current_store = open_store(service__history=5)
    epochs, reader = acquire_epochs(current_store, 0), StateReader(current_store.backend)
    current_store.commit(Checkpoint(event_groups=make_event_groups("a", 20)), epochs)
    assert reader.read_first_event_number() == 1
    advance_cursor(current_store, 10)
    current_store.commit(Checkpoint(event_groups=make_event_groups("b", 1)), epochs)
    assert reader.read_first_event_number() == 11
    advance_cursor(current_store, 11, is_disabled=True)
    current_store.commit(Checkpoint(event_groups=make_event_groups("a", 1)), epochs)
    assert [entry.number for entry in reader.list_events()] == [18, 19, 20, 21, 22]


def test_the_cursor_of_a_partition_that_is_gone_keeps_no_history(open_store):
    current_store = open_store(shared=True, service__history=2)
    epochs = acquire_epochs(current_store, 0, 1)
    current_store.commit(Checkpoint(event_groups=make_event_groups("a", 5)), epochs)
    advance_cursor(current_store, 5)
    current_store.commit(Checkpoint(event_groups=make_event_groups("a", 1)), epochs)
    assert [entry.number for entry in StateReader(current_store.backend).list_events()] == [5, 6]


def test_open_alerts_outlive_the_history(open_store):
    current_store = open_store(service__history=0)
    epochs, reader = (
        acquire_epochs(current_store, 0, readers=[]),
        StateReader(current_store.backend),
    )
    raised = [make_event_groups("a", 1, kind="alert.raised", key=key)[0] for key in "xyz"]
    resolved = {key: make_event_groups("a", 1, kind="alert.resolved", key=key) for key in "xy"}
    current_store.commit(Checkpoint(event_groups=raised + resolved["x"]), epochs)
    current_store.commit(Checkpoint(event_groups=resolved["y"]), epochs)
    assert reader.list_events() == []
    with current_store.backend.begin_read() as connection:
        bodies = connection.scalars(select(schema.alerts.c.body)).all()
    assert bodies == [raised[2].events[0].encode()]


def test_a_corrected_address_inherits_the_backlog_and_a_new_kind_of_subscriber_does_not(open_store):
    current_store = open_store()
    current_store.commit(
        Checkpoint(event_groups=make_event_groups("a", 3)), acquire_epochs(current_store, 0)
    )
    file = WEBHOOK._replace(key="file", label="a.jsonl", scheme="file")
    assert current_store.acquire_leases([0], {}, [file])[1] == {"https://one"}
    corrected = WEBHOOK._replace(key="other", label="https://two")
    assert current_store.acquire_leases([0], {}, [file, corrected])[1] == set()
    waiting = {
        entry.url: entry.pending_count
        for entry in StateReader(current_store.backend).list_subscribers()
    }
    assert waiting == {"a.jsonl": 0, "https://two": 3}


def test_dead_letters_are_bounded_in_number_and_in_bytes(open_store, monkeypatch):
    monkeypatch.setattr(dead_letters, "MAX_STORED_BYTES", 100)
    current_store = open_store(service__dead_letters=4)
    epochs, reader = acquire_epochs(current_store, 0), StateReader(current_store.backend)
    current_store.commit(Checkpoint(dead_letters=[make_dead_letter(0)]), epochs)
    assert (
        current_store.commit(
            Checkpoint(dead_letters=[*map(make_dead_letter, range(1, 9))]), epochs
        ).evicted_count
        == 5
    )
    assert [entry.offset for entry in reader.list_dead_letters()] == [8, 7, 6, 5]
    current_store.commit(Checkpoint(dead_letters=[make_dead_letter(9, b"\xff" * 99)]), epochs)
    assert [entry.value for entry in reader.list_dead_letters(preview_size=2)] == [
        b"\xff\xff",
        b"?",
    ]


def test_other_immutable_settings_and_topics_are_refused_once_a_sale_is_stored(open_store):
    open_store({"trend.bin": "1h"}, "first").backend.close()
    current_store = open_store()
    current_store.commit(make_checkpoint(), acquire_epochs(current_store, 0))
    current_store.backend.close()
    with pytest.raises(SettingsError, match=r'trend.bin was "1d" and is now "1w".*new --state'):
        open_store({"trend.bin": "1w"})
    with pytest.raises(SettingsError, match=r"offsets in the topic sales, not other.*forget-topic"):
        open_store(topic="other")
    assert read_counts(open_store(topic=None))[0] == ["a"]


def test_a_corrupt_blob_is_refused(open_store):
    current_store = open_store()
    current_store.commit(make_checkpoint(), acquire_epochs(current_store, 0))
    with current_store.backend.begin_write() as connection:
        connection.execute(schema.blobs.update().values(data=b"rot"))
    current_store.backend.close()
    with pytest.raises(StateError, match=r"corrupt .* fails its checksum"):
        open_store()


def test_an_older_format_is_migrated_whole_or_not_at_all(open_store, monkeypatch):
    current_store = open_store()
    current_store.commit(make_checkpoint(), acquire_epochs(current_store, 0))
    current_store.backend.close()
    current_format = migrations.FORMAT
    monkeypatch.setattr(migrations, "FORMAT", current_format + 2)
    steps = {
        current_format: [lambda c: write_meta(c, {"added": b"yes"})],
        current_format + 1: [lambda _: 1 / 0],
    }
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    with pytest.raises(ZeroDivisionError):
        open_store()
    with current_store.backend.begin_read() as connection:
        assert read_meta(connection) == current_store.meta
    steps[current_format + 1] = []
    migrated = open_store()
    assert (migrated.meta["format"], migrated.meta["added"]) == (
        b"%d" % (current_format + 2),
        b"yes",
    )
    migrated.backend.close()
    monkeypatch.undo()
    with pytest.raises(StateError, match="from a newer streamminer"):
        open_store()


def test_a_full_sqlite_file_is_an_outage_and_not_damage(tmp_path):
    settings = make_settings(tmp_path)
    with closing(create_configured_backend(settings)) as backend:
        open_for_run(backend, settings, {})
        current_store = CheckpointStore(backend, settings)
        epochs, checkpoint = acquire_epochs(current_store, 0), make_checkpoint()
        checkpoint.blobs.append(("a", "big", bytes(1 << 20)))
        with backend.begin_read() as connection:
            connection.execute(text("PRAGMA max_page_count = 1"))
        with pytest.raises(Unavailable, match="disk is full"):
            current_store.commit(checkpoint, epochs)
        with backend.begin_read() as connection:
            assert connection.scalar(select(func.count()).select_from(schema.events)) == 0
            connection.execute(text("PRAGMA max_page_count = 100000"))
        assert current_store.commit(checkpoint, epochs).last_event_number == 2
