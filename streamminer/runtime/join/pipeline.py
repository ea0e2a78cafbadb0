"""The pipeline of a join: store each row, and release its order once both topics have been read.

1. Each poll is decoded into rows, which are committed with its offsets. Their orders are pending.
2. When the `ReadBarrier` opens, the pending orders go to the engine, a page at a time, in the order
   of their times. So the result does not depend on how the topics were interleaved.
3. Orders are deleted with their bins, and lines without a header after `source.lines.timeout`.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from streamminer.model.join_rows import JoinedOrder, JoinRow, join_rows
from streamminer.model.settings import Settings
from streamminer.model.settings.time import DAY, SECOND, parse_duration
from streamminer.model.source import Messages
from streamminer.model.source_records import SourceRecord, build_messages, get_record
from streamminer.model.topics import PARTITION_STRIDE, TopicIndex
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.circuit_breaker import DecodeCircuitBreaker
from streamminer.runtime.join.barrier import ReadBarrier, SnapshotProgress
from streamminer.runtime.join.dead_letters import create_line_letter, restore_rows
from streamminer.runtime.join.release import OrderReleaser
from streamminer.runtime.lifecycle import Lifecycle
from streamminer.runtime.logging import log
from streamminer.runtime.metrics import Metrics
from streamminer.runtime.pipeline import Pipeline, ReplayUpdates
from streamminer.runtime.record_processor import RecordProcessor, create_dead_letter
from streamminer.runtime.sample_buffer import MIN_SAMPLE_SIZE, SMALL_SAMPLE_TIMEOUT_SECONDS
from streamminer.state import join_store
from streamminer.state.join_store import UNKNOWN_TIME, OrderExpiry, PendingOrder
from streamminer.state.records import DeadLetter
from streamminer.state.schema import JOIN_SNAPSHOT_KEY, hash_name
from streamminer.state.store import CheckpointStore, GroupCheckpointStore
from streamminer_connectors.decoding.sampling import SAMPLE_SIZE
from streamminer_connectors.joining.baskets import describe_missing_header
from streamminer_connectors.joining.row_decoder import DecodedRows, RowDecoder
from streamminer_connectors.serialization.json import DecodeError

PAGE_SIZE = 4_000
"""The number of orders that are in memory at one time."""
MAX_UNCOMMITTED_ROWS = 30_000
INVALID_ORDER_RETENTION_US = 35 * DAY
"""How long an order whose header has no valid time or store is kept for a correction."""
_END_OF_TIME = 1 << 62


class JoinPipeline(Pipeline):
    """`topics` has the topic of the headers, and then that of the lines."""

    def __init__(
        self,
        topics: TopicIndex,
        create_processor: Callable[[str], RecordProcessor],
        settings: Settings,
        store: CheckpointStore,
        assignment: Assignment,
        checkpoints: CheckpointManager,
        lifecycle: Lifecycle,
        metrics: Metrics,
    ) -> None:
        super().__init__(topics, create_processor)
        self._header_topic, self._lines_topic = topics.names
        self._processor = self.get_processor(self._header_topic)
        self._is_group_member = isinstance(store, GroupCheckpointStore)
        self._releaser = OrderReleaser(
            topics.names, self._processor, assignment, checkpoints, self._is_group_member
        )
        self._backend = store.backend
        self._assignment = assignment
        self._checkpoints = checkpoints
        self._lifecycle = lifecycle
        self._metrics = metrics
        self._timeout_text = settings.source.lines.timeout
        self._timeout_us = parse_duration(self._timeout_text, "source.lines.timeout")
        self._decoders = RowDecoder(settings, False), RowDecoder(settings, True)
        create_breaker = partial(DecodeCircuitBreaker, settings.service.failures, False)
        self._row_breakers = create_breaker(), create_breaker()
        self._basket_breaker = create_breaker()
        self._barrier = ReadBarrier(store.meta.get(JOIN_SNAPSHOT_KEY), _get_wall_time())
        self._release_times: dict[int, int] = {}
        self._sample_deadline: float | None = None
        self._retention_starts: dict[str, int] = {}
        self._logged_notes: set[str] = set()

    @property
    def is_holding_sales(self) -> bool:
        return self._barrier.is_snapshot_running

    def get_caught_up_times(self, read_to: Mapping[int, int]) -> Mapping[int, int]:
        """A row that has been read is in the engine only after the next release."""
        return {partition: self._release_times.get(partition, 0) for partition in read_to}

    def close(self) -> None:
        super().close()
        for decoder in self._decoders:
            decoder.close()

    def add_messages(self, messages: Messages, lag: Mapping[int, int], is_at_end: bool) -> None:
        for _, part in self.topics.split_messages(messages):
            is_line, was_running = part.topic == self._lines_topic, self.is_holding_sales
            self._metrics.record_messages(len(part))
            decoded = self._decode_rows(part)
            self._add_rows(decoded.rows)
            progress = SnapshotProgress(decoded.snapshot_timestamp_us, decoded.stream_timestamp_us)
            self._barrier.observe_timestamps(is_line, progress, _get_wall_time())
            if self.is_holding_sales and not was_running:
                log.info(f"{part.topic} has a snapshot. Its orders are mined once it has ended.")
            letters = [
                create_dead_letter(part.topic, get_record(part, r.source_index), r.cause, False)
                for r in decoded.rejections
            ]
            breaker = self._row_breakers[is_line]
            breaker.has_read_sale |= bool(decoded.rows) or (
                breaker.is_armed
                and self._lifecycle.read_with_retry(self._backend, join_store.has_rows, is_line)
            )
            self._processor.store_dead_letters(_apply_breaker(breaker, letters), part)

    def release_sales(
        self, read_to: Mapping[int, int], is_at_end: bool, flush: bool
    ) -> Iterator[None]:
        complete_time = self._get_complete_time(read_to)
        is_open = self._barrier.try_pass(complete_time) or is_at_end
        self._checkpoints.set_meta(JOIN_SNAPSHOT_KEY, self._barrier.serialize_state())
        if len(self._checkpoints.join_changes.rows) >= (1 if is_open else MAX_UNCOMMITTED_ROWS):
            yield
        if not is_open:
            return
        epochs = dict(self._assignment.epochs)
        changed_until = _END_OF_TIME if is_at_end else complete_time
        waiting_until = _END_OF_TIME if is_at_end and flush else complete_time - self._timeout_us
        while epochs == self._assignment.epochs and not self._lifecycle.is_stopping:
            self._lifecycle.record_progress()
            self._expire_released_orders()
            if not (
                self._release_page(changed_until, is_at_end)
                or self._expire_waiting_orders(waiting_until, has_header=False)
                or self._expire_waiting_orders(complete_time - INVALID_ORDER_RETENTION_US, True)
            ):
                self._release_times = dict.fromkeys(read_to, complete_time)
                return
            yield

    def replay_messages(self, messages: Messages, letters: Sequence[DeadLetter]) -> ReplayUpdates:
        rows: list[JoinRow] = []
        updates: ReplayUpdates = {}
        for index, letter in enumerate(letters):
            try:
                rows += self._decode_letter(letter)
            except DecodeError as error:
                updates[index] = {"is_replay_pending": False, "cause": str(error)}
        stored = self._lifecycle.read_with_retry(self._backend, join_store.read_rows_by_id, rows)
        stored |= {(row.is_line, row.id): row for row in self._checkpoints.join_changes.rows}
        self._add_rows([row for row in rows if not _is_superseded(row, stored)])
        return updates

    def _decode_rows(self, messages: Messages) -> DecodedRows:
        decoder = self._decoders[messages.topic == self._lines_topic]
        decoded = self._lifecycle.call_with_retry(
            lambda: decoder.decode_messages(messages), self._lifecycle.registry_health
        )
        for note in decoder.notes.keys() - self._logged_notes:
            self._logged_notes.add(note)
            log.info(note)
        return decoded

    def _decode_letter(self, letter: DeadLetter) -> list[JoinRow]:
        if letter.topic not in self.topics.names:
            raise DecodeError("its topic is not one of the two that are joined", code="other_topic")
        if (rows := restore_rows(letter, self._decoders)) is not None:
            return rows
        position = letter.partition, letter.offset, letter.timestamp_us
        record = SourceRecord(*position, letter.key, letter.value, letter.headers)
        decoded = self._decode_rows(build_messages(letter.topic, [record]))
        for rejection in decoded.rejections:
            raise DecodeError(rejection.cause, rejection.code)
        return decoded.rows

    def _add_rows(self, rows: Sequence[JoinRow]) -> None:
        if rows:
            self._checkpoints.join_changes.rows += rows
            self._barrier.add_changes(_get_wall_time())

    def _list_header_partitions(self) -> list[int] | None:
        """Return the partitions whose orders this process releases, or None for all."""
        if not self._is_group_member:
            return None
        return [partition for partition in self._assignment.epochs if partition < PARTITION_STRIDE]

    def _get_complete_time(self, read_to: Mapping[int, int]) -> int:
        """Return the wall time before which every record of the owned orders has been read."""
        if (partitions := self._list_header_partitions()) is None:
            return min(read_to.values(), default=0)
        times = [read_to.get(p + first, 0) for p in partitions for first in (0, PARTITION_STRIDE)]
        return min(times, default=0)

    def _read_orders(
        self, page: Sequence[PendingOrder], headers_only: bool = False
    ) -> dict[bytes, JoinedOrder]:
        keys = [pending.key for pending in page]
        read_rows = partial(join_store.read_order_rows, keys=keys, headers_only=headers_only)
        return join_rows(self._lifecycle.read_with_retry(self._backend, read_rows))

    def _release_page(self, changed_until: int, is_at_end: bool) -> bool:
        """Take the next step for the pending orders. Return False if there is none to take."""
        has_schema = self._processor.decoder.has_schema()
        page = self._lifecycle.read_with_retry(
            self._backend,
            join_store.list_pending_orders,
            self._list_header_partitions(),
            changed_until,
            PAGE_SIZE if has_schema else SAMPLE_SIZE,
            complete_only=not has_schema,
        )
        if not page or not (has_schema or is_at_end or self._is_sample_complete(len(page))):
            return False
        if has_schema and len(page) == PAGE_SIZE and page[0].time == UNKNOWN_TIME:
            page = [pending for pending in page if pending.time == UNKNOWN_TIME]
            self._releaser.assign_sort_times(page, self._read_orders(page, headers_only=True))
            return True
        orders = self._read_orders(page)
        if not has_schema and self._releaser.infer_schema(list(orders.values())):
            return True
        letters = self._releaser.release_orders(page, orders)
        self._basket_breaker.has_read_sale |= bool(self._checkpoints.engine.stream_names)
        self._processor.store_dead_letters(_apply_breaker(self._basket_breaker, letters))
        return True

    def _is_sample_complete(self, order_count: int) -> bool:
        now = time.monotonic()
        self._sample_deadline = self._sample_deadline or now + SMALL_SAMPLE_TIMEOUT_SECONDS
        return order_count >= MIN_SAMPLE_SIZE or now >= self._sample_deadline

    def _expire_waiting_orders(self, waiting_until: int, has_header: bool) -> bool:
        """Delete a page of orders that have timed out. Return whether there was any.

        Lines without a header become dead letters. An order with an invalid header is one already.
        """
        page = self._lifecycle.read_with_retry(
            self._backend,
            join_store.list_waiting_orders,
            self._list_header_partitions(),
            waiting_until,
            PAGE_SIZE,
            has_header,
        )
        orders = self._read_orders(page) if page and not has_header else {}
        letters = []
        for pending in page:
            lines = orders[pending.key].lines if pending.key in orders else []
            cause = (
                f"{describe_missing_header(pending.key.decode(), self._header_topic)}: it did not "
                f"come within source.lines.timeout ({self._timeout_text}), or is older than the "
                "retained bins"
            )
            letters += [create_line_letter(self._lines_topic, line, cause) for line in lines]
            partitions = frozenset({pending.partition, *(line.partition for line in lines)})
            expiry = OrderExpiry(pending.key, pending.version, partitions)
            self._checkpoints.join_changes.expiries.append(expiry)
        self._processor.store_dead_letters(letters)
        return bool(page)

    def _expire_released_orders(self) -> None:
        engine = self._checkpoints.engine
        for stream in engine.stream_names:
            start = engine.get_retention_start(stream)
            if start != self._retention_starts.get(stream):
                self._retention_starts[stream] = start
                # A sort time may differ from the event time by a UTC offset.
                margin = 0 if engine.get_calendar(stream).has_integer_times else DAY
                self._checkpoints.join_changes.retention_starts[hash_name(stream)] = start - margin


def _get_wall_time() -> int:
    return round(time.time() * SECOND)


def _apply_breaker(breaker: DecodeCircuitBreaker, letters: list[DeadLetter]) -> list[DeadLetter]:
    """Return the dead letters to store. Raise `InputError` at once if `breaker` trips."""
    return breaker.add_failures(letters) + breaker.check_failure_limit(True, True)


def _is_superseded(row: JoinRow, stored: Mapping[tuple[bool, bytes], JoinRow]) -> bool:
    latest = stored.get((row.is_line, row.id))
    return latest is not None and latest.partition == row.partition and latest.offset > row.offset
