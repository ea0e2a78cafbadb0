"""Arrays keep their values in a blob."""

import numpy as np
import pytest

from streamminer.engine.blob_codec import StoredArray, decode_blob, encode_blob


@pytest.mark.parametrize(
    ("values", "item_size"),
    [
        ([], 1),
        ([-128, 127], 1),
        ([128], 2),
        ([-129], 2),
        ([0, 1 << 31], 8),
        ([-(1 << 31), (1 << 31) - 1], 4),
        ([-(1 << 63), (1 << 63) - 1], 8),
    ],
)
def test_integers_are_stored_in_the_narrowest_type(values, item_size):
    stored = decode_blob(
        encode_blob(StoredArray.from_integers(np.array(values, np.int64))), StoredArray
    )
    assert len(stored.data) == item_size * len(values)
    assert stored.to_array(np.int64).tolist() == values
