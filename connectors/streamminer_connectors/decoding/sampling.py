"""Select the sample that a feed's schema is inferred from."""

from collections.abc import Iterator

import numpy as np

from streamminer.model.source import Messages

SAMPLE_SIZE = 1_000
MAX_SAMPLE_BYTES = 16 << 20


def iterate_samples(messages: Messages) -> Iterator[list[int]]:
    """Yield the indices of successive samples, taking one message of each partition in turn.

    The order depends on offsets only, not on how the polls interleaved the partitions.
    """
    by_partition = np.argsort(messages.partition, kind="stable")
    partitions = messages.partition[by_partition]
    ranks = np.arange(len(messages)) - partitions.searchsorted(partitions)
    sample: list[int] = []
    byte_count = 0
    for index in by_partition[np.argsort(ranks, kind="stable")].tolist():
        sample.append(index)
        byte_count += len(messages.values[index] or b"")
        if len(sample) >= SAMPLE_SIZE or byte_count >= MAX_SAMPLE_BYTES:
            yield sample
            sample, byte_count = [], 0
    if sample:
        yield sample
