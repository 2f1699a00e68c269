"""A model's inputs and outputs, in NumPy's terms."""

from __future__ import annotations

from ctypes import c_size_t
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import OPEN, TensorInfo, c, text


def dtype_of(number: int, name: str) -> np.dtype[Any]:
    kind = text(c.tern_type_name(number))
    if kind not in np.sctypeDict:
        raise TypeError(f"'{name}' is {kind}, which NumPy does not have")
    return np.dtype(kind)


class Port:
    def __init__(self, info: TensorInfo) -> None:
        self.name, self.shape, self.size = text(info.name), info.shape.sizes(), c_size_t(info.bytes)
        self.type_number, self.dtype = info.type, dtype_of(info.type, self.name)
        self.bound_dtype = dtype_of(info.bound_type, self.name) if info.bound_type else None
        self.is_open = info.shape.rank == OPEN or OPEN in self.shape
        self.is_counted = info.variable_axis >= 0

    def converted(self, array: NDArray[Any]) -> NDArray[Any]:
        """Reals convert to reals, and integers to integers that hold their values."""
        result = np.asarray(array, self.dtype, order="C") if array.dtype.kind in "fiub" else None
        is_real = self.dtype.kind == "f"
        if result is None or (array.dtype.kind == "f") != is_real or not (is_real or np.array_equal(result, array)):
            raise TypeError(f"input '{self.name}' is {self.dtype}, so it cannot take these values of {array.dtype}")
        return result
