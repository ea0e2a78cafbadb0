"""Decodes records and adds them to the engine. Rejected records become dead letters."""

import time
from collections.abc import Collection, Sequence
from functools import cache

import msgspec
import numpy as np

from streamminer.engine import ProcessingTime
from streamminer.model.batch import DEFAULT_STREAM
from streamminer.model.events import make_event
from streamminer.model.read_result import ReadResult
from streamminer.model.source import Gap, Messages
from streamminer.model.source_records import SourceRecord, get_record, take_messages
from streamminer.model.topics import get_partition_number
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.circuit_breaker import DecodeCircuitBreaker, FailureRate
from streamminer.runtime.feed_decoder import FeedDecoder
from streamminer.runtime.logging import log, log_dead_letters, log_field_mapping
from streamminer.runtime.metrics import Metrics
from streamminer.state.assignments import DeferredRecord
from streamminer.state.records import DeadLetter
from streamminer.state.schema import FAILURE_RATE_KEY

_MAX_CAUSE_LENGTH = 2_000
_DEAD_LETTER_LOG_INTERVAL_SECONDS = 10.0


class RecordProcessor:
    """Processes one topic. Every change goes into the pending checkpoint of `checkpoints`."""

    def __init__(
        self,
        service_name: str,
        decoder: FeedDecoder,
        circuit_breaker: DecodeCircuitBreaker,
        failure_rate: FailureRate,
        assignment: Assignment,
        checkpoints: CheckpointManager,
        metrics: Metrics,
    ) -> None:
        self._service_name = service_name
        self.decoder = decoder
        self._circuit_breaker = circuit_breaker
        self._failure_rate = failure_rate
        self._assignment = assignment
        self._checkpoints = checkpoints
        self._metrics = metrics
        self._logged_fields: object = None
        self._last_log_time = -_DEAD_LETTER_LOG_INTERVAL_SECONDS

    def process_records(self, messages: Messages) -> None:
        """Process `messages` that come directly from the source."""
        self._metrics.record_messages(len(messages))
        read_result, breaker = self.decode_messages(messages), self._circuit_breaker
        if misrouted := self._assignment.find_misrouted_records(messages, read_result.batch, True):
            self._checkpoints.defer_records(
                DeferredRecord(stream, get_record(messages, index))
                for index, (stream, _) in sorted(misrouted.items())
            )
            breaker.has_read_sale = True
            messages, read_result = exclude_messages(messages, read_result, misrouted)
        dead_letters = self.add_to_engine(messages, read_result)
        if not breaker.has_read_sale:
            rejected = {index for index, letter in dead_letters.items() if not letter.is_partial}
            breaker.has_read_sale = not rejected.issuperset(read_result.batch.source_index.tolist())
        self.store_dead_letters(breaker.add_failures(dead_letters.values()), messages)

    def decode_messages(self, messages: Messages) -> ReadResult:
        read_result = self.decoder.decode_messages(messages)
        for text in self.decoder.pop_key_changes():
            partition, offset = get_record(messages, 0)[:2]
            data: dict[str, object] = {"change": "mapping", "text": text}
            self._emit_feed_event(partition, data, (text, partition, offset))
        if len(read_result.batch) and read_result.fields != self._logged_fields:
            self._logged_fields = read_result.fields
            log_field_mapping(read_result)
        for note in read_result.notes:
            log.info(note)
        if (message_schema := self.decoder.serialize_schema()) is not None:
            self._checkpoints.set_meta(self.decoder.schema_key, message_schema)
        return read_result

    def add_to_engine(self, messages: Messages, read_result: ReadResult) -> dict[int, DeadLetter]:
        """Add `read_result`. Return one dead letter for each message index with a rejection."""

        @cache
        def serialize_record(index: int) -> bytes:
            template = create_dead_letter(messages.topic, get_record(messages, index), "", False)
            return msgspec.msgpack.encode(template)

        batch, rejections = read_result.batch, list(read_result.rejections)
        self._metrics.record_batch(batch)
        if len(batch) or batch.omitted is not None:
            engine, now = self._checkpoints.engine, ProcessingTime.from_timestamp(time.time())
            rejections += engine.add_batch(batch, now, read_result.zones, serialize_record)
        has_lines = np.zeros(len(messages), np.bool_)
        has_lines[batch.source_index[np.diff(batch.offsets) > 0]] = True
        dead_letters: dict[int, DeadLetter] = {}
        for rejection in sorted(rejections, key=lambda r: (r.source_index, r.is_partial)):
            if (index := rejection.source_index) not in dead_letters:
                is_partial = rejection.is_partial and bool(has_lines[index])
                dead_letters[index] = create_dead_letter(
                    messages.topic, get_record(messages, index), rejection.cause, is_partial
                )
        return dead_letters

    def store_dead_letters(
        self, dead_letters: Sequence[DeadLetter], new_messages: Messages | None = None
    ) -> None:
        """Store `dead_letters`, and update the failure rate with them and `new_messages`."""
        self._checkpoints.add_dead_letters(dead_letters)
        now = time.monotonic()
        if dead_letters and now - self._last_log_time > _DEAD_LETTER_LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            log_dead_letters(dead_letters)
        if dead_letters:
            partition, offset = dead_letters[-1].partition, dead_letters[-1].offset
        elif new_messages:
            partition, offset = get_record(new_messages, -1)[:2]
        else:
            return
        if data := self._failure_rate.add_counts(len(new_messages or ()), len(dead_letters)):
            if dead_letters:
                data["cause"] = dead_letters[-1].cause
            self._emit_feed_event(partition, data, (data["change"], partition, offset))
        self._checkpoints.set_meta(FAILURE_RATE_KEY, msgspec.json.encode(self._failure_rate))

    def report_gap(self, topic: str, gap: Gap) -> None:
        missing_count = gap.resumed - gap.expected if gap.cause == "retention" else None
        self._metrics.gaps.inc()
        self._metrics.gap_messages.inc(missing_count or 0)
        self._checkpoints.add_gap(gap)
        data = {"change": "gap", "topic": topic, **gap._asdict(), "missing": missing_count}
        data["partition"] = get_partition_number(gap.partition)
        id_fields = ("gap", self._checkpoints.last_event_number, *gap[:4])
        self._emit_feed_event(gap.partition, data, id_fields)

    def _emit_feed_event(self, partition: int, data: dict[str, object], id_fields: object) -> None:
        log.warning(data["text"], extra={k: v for k, v in data.items() if k != "text"})
        data = {"stream": DEFAULT_STREAM, **data}
        event = make_event(self._service_name, "feed.changed", data, id_fields)
        self._checkpoints.add_events(partition, [event])


def create_dead_letter(
    topic: str, record: SourceRecord, cause: str, is_partial: bool
) -> DeadLetter:
    partition, offset, timestamp_us, key, value, headers = record
    header_size = sum(len(name) + len(data or b"") for name, data in headers)
    return DeadLetter(
        topic=topic,
        partition=partition,
        offset=offset,
        timestamp_us=timestamp_us,
        created_at=time.time(),
        cause=cause[:_MAX_CAUSE_LENGTH],
        is_partial=is_partial,
        size=len(key or b"") + len(value or b"") + header_size,
        key=key,
        value=value,
        headers=headers,
    )


def exclude_messages(
    messages: Messages, read_result: ReadResult, indices: Collection[int]
) -> tuple[Messages, ReadResult]:
    """Return `messages` and their `read_result`, without the messages at `indices`."""
    is_kept = np.ones(len(messages), np.bool_)
    is_kept[list(indices)] = False
    return take_messages(messages, np.flatnonzero(is_kept)), read_result.filter_messages(is_kept)
