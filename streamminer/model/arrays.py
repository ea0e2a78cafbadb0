"""Type aliases for numpy arrays."""

import numpy as np
from numpy.typing import NDArray

type Bools = NDArray[np.bool_]
type Bytes = NDArray[np.uint8]
type Codes = NDArray[np.int32]
type Floats = NDArray[np.float64]
type Hashes = NDArray[np.uint64]
type Ints = NDArray[np.int64]
type Prices = NDArray[np.float32]
type Texts = NDArray[np.object_]
