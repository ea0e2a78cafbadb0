"""A poll that is decoded ahead gives the same result, and packed polls keep their records."""

import random
import threading
from contextlib import closing

import numpy as np
import pytest

from streamminer.model.errors import Unavailable
from streamminer.model.packed_bytes import concat_bytes, pack_bytes
from streamminer_connectors.decoding.decoder import MessageDecoder
from tests.connectors.decoding.helpers import (
    make_basket,
    make_messages,
    make_settings,
    snapshot_result,
)


@pytest.mark.parametrize("fails_ahead", [False, True])
def test_a_prefetched_poll_is_decoded_again_only_after_a_failure(fails_ahead, monkeypatch):
    messages = make_messages([make_basket("a"), "{", make_basket("b")])
    with closing(MessageDecoder(make_settings())) as decoder:
        expected, run_tiers, is_ahead = decoder.decode(messages), decoder._run_tiers, []

        def record_thread(*arguments):
            is_ahead.append(threading.current_thread() is not threading.main_thread())
            if fails_ahead and is_ahead[-1]:
                raise Unavailable("The Schema Registry cannot be reached.")
            return run_tiers(*arguments)

        monkeypatch.setattr(decoder, "_run_tiers", record_thread)
        decoder.prefetch(messages)
        assert snapshot_result(decoder.decode(messages)) == snapshot_result(expected)
    assert is_ahead == [True] + [False] * fails_ahead


def test_packed_bytes_are_concatenated_and_selected_like_lists():
    rng = random.Random(0)
    expected, actual = [], pack_bytes([])
    for _ in range(30):
        values = [rng.choice([None, b"", b"\0", rng.randbytes(70)]) for _ in range(4)]
        expected, actual = expected + values, concat_bytes([actual, values])
        if rng.random() < 0.4:
            indices = rng.choices(range(len(expected)), k=5)
            expected, actual = [expected[i] for i in indices], actual.take(np.array(indices))
    assert list(actual) == expected
    assert not actual.data[actual.starts + actual.lengths.clip(0)].any()
