"""Aliases of the common array types."""

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool]
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
