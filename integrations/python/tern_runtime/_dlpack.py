"""Finds the memory of a DLPack tensor on a CUDA GPU."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from typing import Any

from ._library import CUDA, Buffer, Device

ON_CUDA = 2
LEGACY_DEFAULT_STREAM = 1
KINDS = {0: "int", 1: "uint", 2: "float"}


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


open_capsule = ctypes.PYFUNCTYPE(POINTER(Tensor), py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class CudaTensor:
    """The memory lasts as long as this does. Work on the default stream comes after whatever fills it."""

    def __init__(self, source: Any) -> None:
        self._capsule = source.__dlpack__(stream=LEGACY_DEFAULT_STREAM)
        tensor = open_capsule(self._capsule, b"dltensor").contents
        self.shape = tuple(tensor.shape[: tensor.ndim])
        self.dtype = f"{KINDS.get(tensor.code, 'other')}{tensor.bits}"
        elements = 1
        for axis in reversed(range(tensor.ndim)):
            if tensor.strides and self.shape[axis] > 1 and tensor.strides[axis] != elements:
                raise ValueError("a tensor on a GPU must be contiguous")
            elements *= self.shape[axis]
        self.buffer = Buffer(
            device=Device(CUDA, tensor.device_id),
            address=tensor.data,
            offset=tensor.byte_offset,
            size=elements * tensor.bits // 8,
        )
