"""Adds stored orders to the engine as whole baskets, in the order of their times."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from streamminer.engine import ProcessingTime
from streamminer.model.arrays import Ints
from streamminer.model.batch import (
    LOCAL,
    UNTIMED,
    ArrivalMetadata,
    Batch,
    create_empty_batch,
)
from streamminer.model.hashing import hash_texts
from streamminer.model.join_rows import JoinedOrder
from streamminer.model.read_result import ReadResult
from streamminer.model.settings.time import SECOND
from streamminer.model.source import Messages
from streamminer.model.topics import get_partition_number
from streamminer.runtime.assignment import Assignment
from streamminer.runtime.checkpoint import CheckpointManager
from streamminer.runtime.join.dead_letters import BasketOrigins
from streamminer.runtime.join.partitioning import create_partitioning_error
from streamminer.runtime.record_processor import RecordProcessor
from streamminer.state.join_store import NO_TIME, PendingOrder
from streamminer.state.records import DeadLetter
from streamminer.state.schema import hash_name
from streamminer_connectors.joining.baskets import (
    build_basket_messages,
    decode_orders,
    describe_line_positions,
)

type _Placements = dict[bytes, tuple[int, int]]
"""By join key, the `hash_name` of an order's stream and its sort time."""


class OrderReleaser:
    """Converts pages of orders to baskets. `topics` are those of the headers and of the lines."""

    def __init__(
        self,
        topics: Sequence[str],
        processor: RecordProcessor,
        assignment: Assignment,
        checkpoints: CheckpointManager,
        is_group_member: bool,
    ) -> None:
        self._header_topic, self._lines_topic = topics
        self._processor = processor
        self._assignment = assignment
        self._checkpoints = checkpoints
        self._is_group_member = is_group_member

    def infer_schema(self, orders: Sequence[JoinedOrder]) -> bool:
        """Infer the field mapping from `orders`, and return whether that has succeeded."""
        self._decode_orders(orders)
        return self._processor.decoder.has_schema()

    def assign_sort_times(
        self, page: Sequence[PendingOrder], orders: Mapping[bytes, JoinedOrder]
    ) -> None:
        """Store the time of each order of `page`. `orders` needs to have only their headers."""
        placements = self._decode_headers([order for order in orders.values() if order.headers])
        self._checkpoints.join_changes.sort_times += [
            pending._replace(time=placements.get(pending.key, (0, NO_TIME))[1]) for pending in page
        ]

    def release_orders(
        self, page: Sequence[PendingOrder], orders: Mapping[bytes, JoinedOrder]
    ) -> list[DeadLetter]:
        """Add or remove the basket of each order of `page`. Return the rejected ones."""
        with_header = [order for order in orders.values() if order.headers]
        counted_keys = {pending.key for pending in page if pending.is_counted}
        baskets = [order for order in with_header if order.lines or order.key in counted_keys]
        messages, read_result = self._decode_orders(baskets)
        batch = read_result.batch
        if self._is_group_member:
            self._check_partitioning(baskets, messages, batch)
        placements = _get_placements(baskets, batch)
        sold_keys = {order.key for order in baskets if order.lines and order.key in placements}
        placements |= self._decode_headers([o for o in with_header if o.key not in placements])

        releases, moved = [], []
        for pending in page:
            order = orders.get(pending.key)
            # An invalid header leaves the basket of its previous version in place.
            fallback = (pending.stream if order and order.headers else None), pending.time
            stream, sort_time = placements.get(pending.key, fallback)
            is_counted = pending.is_counted and stream == pending.stream
            if pending.is_counted and not is_counted:
                moved.append(pending)
            is_counted |= pending.key in sold_keys
            releases.append(PendingOrder(*pending[:3], max(sort_time, NO_TIME), stream, is_counted))
        self._remove_baskets(moved, batch)
        self._checkpoints.join_changes.releases += releases

        # Without `cancelled_items` a cancellation is only the order's current version, which a
        # later update may replace.
        batch = replace(batch, cancelled_items=None)
        if batch.arrival:  # No stream needs to wait for a partition in which it has no headers.
            is_keyed = np.ones(len(batch), np.bool_)
            batch = replace(batch, arrival=batch.arrival._replace(is_keyed=is_keyed))
        batch = batch.take(np.lexsort((batch.id, _get_sort_times(batch))))
        letters = self._processor.add_to_engine(
            replace(messages, headers=BasketOrigins(baskets)), replace(read_result, batch=batch)
        )
        return [self._add_line_positions(letters[index], baskets[index]) for index in letters]

    def _decode_orders(self, orders: Sequence[JoinedOrder]) -> tuple[Messages, ReadResult]:
        return decode_orders(self._header_topic, orders, self._processor.decode_messages)

    def _decode_headers(self, orders: Sequence[JoinedOrder]) -> _Placements:
        if not (orders and self._processor.decoder.has_schema()):
            return {}
        orders = [order._replace(lines=[]) for order in orders]
        messages = build_basket_messages(self._header_topic, orders)
        return _get_placements(orders, self._processor.decode_messages(messages).batch)

    def _remove_baskets(self, orders: Sequence[PendingOrder], template: Batch) -> None:
        """Remove the baskets of `orders` from the streams in which they were counted."""
        if not orders:
            return
        engine = self._checkpoints.engine
        names = {hash_name(name): name for name in engine.stream_names}
        orders = [order for order in orders if order.stream in names]
        count, zeros = len(orders), np.zeros(len(orders), np.int64)
        tombstones = replace(
            create_empty_batch(),
            streams=[names[order.stream or 0] for order in orders],
            currencies=[""] * count,
            stream=np.arange(count, dtype=np.int32),
            id=hash_texts([order.key.decode() for order in orders]),
            time=zeros,
            zone=np.full(count, UNTIMED, np.int32),
            source_index=zeros,
            offsets=np.zeros(count + 1, np.int64),
            measure=template.measure,
            unique_id=True,
            arrival=ArrivalMetadata(zeros.astype(np.int32), zeros.astype(np.bool_), zeros),
        )
        engine.add_batch(tombstones, ProcessingTime.from_timestamp(time.time()))

    def _check_partitioning(
        self, orders: Sequence[JoinedOrder], messages: Messages, batch: Batch
    ) -> None:
        for order in orders:
            partition = order.headers[0].partition
            for line in order.lines:
                if (number := get_partition_number(line.partition)) != partition:
                    raise create_partitioning_error(
                        f"the order {order.key.decode()!r} is in partition {partition} of "
                        f"{self._header_topic}, and its line at offset {line.offset} is in "
                        f"partition {number} of {self._lines_topic}"
                    )
        misrouted = self._assignment.find_misrouted_records(messages, batch, False)
        for index, (stream, owner_partition) in misrouted.items():
            raise create_partitioning_error(
                f"the stream {stream!r} is in partition {owner_partition} of {self._header_topic}, "
                f"and at offset {messages.offset[index]} also in partition "
                f"{messages.partition[index]}"
            )

    def _add_line_positions(self, letter: DeadLetter, order: JoinedOrder) -> DeadLetter:
        cause = describe_line_positions(letter.cause, order, self._lines_topic)
        return msgspec.structs.replace(letter, cause=cause)


def _get_sort_times(batch: Batch) -> Ints:
    """Return the times of `batch`, in UTC where they were written with an offset."""
    offsets = np.where(batch.zone < LOCAL, batch.zone, 0).astype(np.int64)
    return batch.time - offsets * SECOND


def _get_placements(orders: Sequence[JoinedOrder], batch: Batch) -> _Placements:
    stream_hashes = [hash_name(stream) for stream in batch.streams]
    columns = batch.source_index.tolist(), batch.stream.tolist(), _get_sort_times(batch).tolist()
    return {
        orders[index].key: (stream_hashes[stream], sort_time)
        for index, stream, sort_time in zip(*columns, strict=True)
    }
