"""Processes the dead letters for which `dead-letters replay` has asked."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from streamminer.model.errors import Unavailable
from streamminer.model.source import Owner, Position, Source
from streamminer.model.source_records import SourceRecord, build_messages
from streamminer.model.topics import get_partition_number
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log
from streamminer.runtime.pipeline import Pipeline
from streamminer.runtime.range_reader import read_offsets
from streamminer.runtime.record_processor import create_dead_letter
from streamminer.state.backends.base import StateBackend
from streamminer.state.dead_letters import PAGE_SIZE, ReplayResult, list_pending_replays
from streamminer.state.evicted_ranges import list_pending_ranges


class DeadLetterReplayer:
    """Replays stored dead letters, and restores evicted ones from the topic.

    `reopen_source` opens the topic outside the group. It is None for a pipe.
    """

    def __init__(
        self,
        max_dead_letters: int,
        reopen_source: Callable[[Owner], Source] | None,
        backend: StateBackend,
        pipeline: Pipeline,
        assignment: Assignment,
        checkpoints: CheckpointManager,
        lifecycle: Lifecycle,
    ) -> None:
        self._restore_page_size = min(PAGE_SIZE, max_dead_letters)
        self._reopen_source = reopen_source
        self._backend = backend
        self._pipeline = pipeline
        self._assignment = assignment
        self._checkpoints = checkpoints
        self._lifecycle = lifecycle

    def replay_page(self, committed_positions: Mapping[int, Position]) -> bool:
        """Process one page of requested dead letters. Return whether there was any."""
        return self._replay_stored() or self._restore_evicted(committed_positions)

    def _replay_stored(self) -> bool:
        owned_partitions = list(self._assignment.epochs)
        page = self._lifecycle.read_with_retry(
            self._backend, list_pending_replays, owned_partitions
        )
        if not page:
            return False
        failure_count = 0
        for topic in dict.fromkeys(letter.topic for _, letter in page):
            owners, letters = zip(*(pair for pair in page if pair[1].topic == topic), strict=True)
            records = [
                SourceRecord(partition, d.offset, d.timestamp_us, d.key, d.value, d.headers)
                for partition, d in zip(owners, letters, strict=True)
            ]
            updates = self._pipeline.replay_messages(build_messages(topic, records), letters)
            self._checkpoints.add_replay_results(
                ReplayResult(owners[index], letter.number, updates.get(index))
                for index, letter in enumerate(letters)
            )
            failure_count += sum("cause" in columns for columns in updates.values())
        log.info(f"Replayed {len(page):,} dead letters, of which {failure_count:,} failed again")
        return True

    def _restore_evicted(self, committed_positions: Mapping[int, Position]) -> bool:
        """Read a page of evicted dead letters from the topic, and store them for replay."""
        if self._reopen_source is None or self._lifecycle.source_health.last_error:
            return False
        ranges = self._lifecycle.read_with_retry(
            self._backend,
            list_pending_ranges,
            list(self._assignment.epochs),
            self._restore_page_size,
        )
        if not ranges:
            return False
        partition = ranges[0].partition
        topic = self._pipeline.topics.get_topic(partition)
        is_partial = {o: r.is_partial for r in ranges for o in range(r.start_offset, r.end_offset)}
        try:
            records = read_offsets(
                self._reopen_source, committed_positions, partition, sorted(is_partial)
            )
        except Unavailable as error:
            log.warning(f"Cannot read evicted dead letters from the topic yet: {error}")
            return False
        if missing_count := len(is_partial) - len(records):
            log.warning(
                f"{missing_count:,} evicted dead letters of partition "
                f"{get_partition_number(partition)} cannot be replayed, because {topic} no longer "
                "has them"
            )
        cause = "It was read from the topic again for replay"
        restored = [create_dead_letter(topic, r, cause, is_partial[r.offset]) for r in records]
        self._checkpoints.add_dead_letters(
            (replace(letter, is_replay_pending=True) for letter in restored), ranges
        )
        return True
