"""A model's inputs and outputs, in NumPy's terms."""

from __future__ import annotations

from ctypes import byref, c_size_t, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._library import OPEN, TensorInfo, c, text

if TYPE_CHECKING:
    from numpy.typing import NDArray


def dtype_of(number: int, name: str) -> np.dtype[Any]:
    kind = text(c.tern_type_name(number))
    if kind not in np.sctypeDict:
        raise TypeError(f"'{name}' is {kind}, which NumPy does not have")
    return np.dtype(kind)


@dataclass(frozen=True)
class TensorDescription:
    name: str
    dtype: np.dtype[Any] | None  # None if the file does not say, or NumPy does not have it.
    shape: tuple[int | str | None, ...] | None  # An open axis has its name in the file, or None. So may the rank.
    variable_axis: int | None = None  # The axis whose size depends on the data, and is at most what `shape` says.


def declared(model: c_void_p, info: TensorInfo) -> TensorDescription:
    """Describes one of the model's own inputs or outputs."""
    names = [c.tern_model_axis_name(model, byref(info), axis) for axis in range(info.shape.rank)]
    shape = tuple(size if size != OPEN else name and text(name) for size, name in zip(info.shape.sizes(), names))
    kind = text(c.tern_type_name(info.type))
    dtype = np.dtype(kind) if kind in np.sctypeDict else None
    return TensorDescription(text(info.name), dtype, None if info.shape.rank == OPEN else shape)


class Port:
    def __init__(self, info: TensorInfo) -> None:
        self.name, self.shape, self.size = text(info.name), info.shape.sizes(), c_size_t(info.bytes)
        self.type_number, self.dtype = info.type, dtype_of(info.type, self.name)
        self.bound_dtype = dtype_of(info.bound_type, self.name) if info.bound_type else None
        self.is_open = info.shape.rank == OPEN or OPEN in self.shape
        self.has_open_rank = info.shape.rank == OPEN
        self.is_counted = info.variable_axis >= 0
        self.variable_axis = info.variable_axis

    def described(self) -> TensorDescription:
        return TensorDescription(self.name, self.dtype, self.shape, self.variable_axis if self.is_counted else None)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        same_rank = len(shape) == len(self.shape)
        if not self.has_open_rank and not (same_rank and all(a in (OPEN, b) for a, b in zip(self.shape, shape))):
            raise ValueError(f"input '{self.name}' is {self.shape} in the model, so it cannot be {shape}")

    def converted(self, array: NDArray[Any]) -> NDArray[Any]:
        """Reals convert to reals, and integers to integers that hold their values."""
        result = np.asarray(array, self.dtype, order="C") if array.dtype.kind in "fiub" else None
        is_real = self.dtype.kind == "f"
        if result is None or (array.dtype.kind == "f") != is_real or not (is_real or np.array_equal(result, array)):
            raise TypeError(f"input '{self.name}' is {self.dtype}, so it cannot take these values of {array.dtype}")
        return result
