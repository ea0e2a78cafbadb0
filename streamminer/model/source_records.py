"""Conversions between columnar `Messages` and single records."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamminer.model.arrays import Ints
from streamminer.model.packed_bytes import concat_bytes, pack_bytes
from streamminer.model.source import Messages, RecordHeaders


class SourceRecord(NamedTuple):
    """One row of `Messages`."""

    partition: int
    offset: int
    stamp: int
    key: bytes | None
    value: bytes | None
    headers: RecordHeaders = ()


def get_record(messages: Messages, index: int) -> SourceRecord:
    return SourceRecord(
        int(messages.partition[index]),
        int(messages.offset[index]),
        int(messages.stamp[index]),
        messages.keys[index],
        messages.values[index],
        () if messages.headers is None else messages.headers[index],
    )


def create_empty_messages(topic: str) -> Messages:
    no_values = np.zeros(0, np.int64)
    return Messages(topic, no_values.astype(np.int32), no_values, no_values, [], [])


def build_messages(topic: str, records: Sequence[SourceRecord]) -> Messages:
    """Return `records`, which must not be empty, as columns."""
    partitions, offsets, timestamps, keys, values, headers = zip(*records, strict=True)
    return Messages(
        topic,
        np.array(partitions, np.int32),
        np.array(offsets, np.int64),
        np.array(timestamps, np.int64),
        keys,
        values,
        headers if any(headers) else None,
    )


def take_messages(messages: Messages, indices: Ints) -> Messages:
    """Return the records of `messages` at `indices`."""
    headers = messages.headers
    return Messages(
        messages.topic,
        messages.partition[indices],
        messages.offset[indices],
        messages.stamp[indices],
        pack_bytes(messages.keys).take(indices),
        pack_bytes(messages.values).take(indices),
        None if headers is None else [headers[index] for index in indices.tolist()],
    )


def concat_messages(parts: Sequence[Messages]) -> Messages:
    """Return the records of `parts`, which must not be empty, in order."""
    if len(parts) == 1:
        return parts[0]
    headers = None
    if any(part.headers is not None for part in parts):
        headers = list(chain.from_iterable(part.headers or [()] * len(part) for part in parts))
    return Messages(
        parts[0].topic,
        np.concatenate([part.partition for part in parts]),
        np.concatenate([part.offset for part in parts]),
        np.concatenate([part.stamp for part in parts]),
        concat_bytes([part.keys for part in parts]),
        concat_bytes([part.values for part in parts]),
        headers,
    )
