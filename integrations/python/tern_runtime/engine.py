"""From arrays to arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from ctypes import byref, c_char, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dlpack import ON_CUDA, CudaTensor
from ._library import (
    CPU,
    CUDA,
    OPEN,
    Buffer,
    ConstantInput,
    Device,
    InputShape,
    Shape,
    Stream,
    TensorInfo,
    c,
    shape_of,
    text,
)
from ._session import Session, encoded

FOREVER = c_uint64(2**64 - 1)
view_of: Any = (c_char * 0).from_buffer  # The quickest way to a writable array's address.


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


def as_tensor(value: Any) -> NDArray[Any] | CudaTensor:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    return CudaTensor(value) if value.__dlpack_device__()[0] == ON_CUDA else np.from_dlpack(value)


class Engine(Session):
    """A model on one device. Open shapes are fixed by the first inputs; `constants` fixes inputs at load."""

    def __init__(
        self, path: str | os.PathLike[str], *, constants: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(path, **options)
        ports = [
            Port(c.tern_model_input(self._model, i).contents) for i in range(c.tern_model_input_count(self._model))
        ]
        fixed = dict(constants or {})
        self._inputs = [port for port in ports if port.name not in fixed]
        self._outputs: list[Port] = []
        self._bound: dict[int, object] = {}
        self._fix([port for port in ports if port.name in fixed], fixed)
        if not any(port.is_open for port in self._inputs):
            self._start({})

    def _fix(self, ports: list[Port], values: dict[str, Any]) -> None:
        if unknown := values.keys() - {port.name for port in ports}:
            raise ValueError(f"the model has no input among {sorted(unknown)}")
        self._constants = [port.converted(np.array(values[port.name])) for port in ports]
        self._options.constant_count = len(ports)
        self._options.constants = (ConstantInput * len(ports))()
        for i, array in enumerate(self._constants):
            given = encoded(ports[i].name), ports[i].type_number, shape_of(array.shape), array.ctypes.data
            self._options.constants[i] = ConstantInput(*given)

    def _start(self, inputs: Mapping[str, Any]) -> None:
        shapes = [InputShape(encoded(name), shape_of(as_tensor(value).shape)) for name, value in inputs.items()]
        self._options.shapes, self._options.shape_count = (InputShape * len(shapes))(*shapes), len(shapes)
        self._create_engine()
        engine = self._engine
        try:
            inputs_now = [
                Port(c.tern_engine_input(engine, i).contents) for i in range(c.tern_engine_input_count(engine))
            ]
            self._outputs = [
                Port(c.tern_engine_output(engine, i).contents) for i in range(c.tern_engine_output_count(engine))
            ]
        except TypeError:
            self._destroy_engine()
            raise
        self._inputs, self._device = inputs_now, c.tern_engine_describe(engine).contents.device.kind

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's shape, with -1 where a size is still open."""
        return {port.name: port.shape for port in self._inputs}

    def _bind(self, index: int, owner: object, buffer: Buffer) -> None:
        self._check(c.tern_engine_bind_input(self._engine, index, byref(buffer), self._error))
        self._bound[index] = owner

    def _give(self, index: int, port: Port, value: Any) -> None:
        """For all but a writable NumPy array that is just right."""
        tensor = as_tensor(value)
        if tensor.shape != port.shape:
            raise ValueError(
                f"input '{port.name}' is {port.shape}, not {tensor.shape}; an engine keeps its first shapes"
            )
        if isinstance(tensor, CudaTensor):
            if tensor.dtype != str(port.bound_dtype):
                raise TypeError(f"on a GPU, input '{port.name}' must be {port.bound_dtype}, not {tensor.dtype}")
            self._bind(index, tensor, tensor.buffer)
            return
        array = port.converted(tensor)
        if self._device == CPU and array.dtype == port.bound_dtype and array.flags.aligned:
            self._bind(index, array, Buffer(address=array.ctypes.data, size=array.nbytes))
        else:
            self._check(c.tern_engine_write(self._engine, index, c_void_p(array.ctypes.data), port.size, self._error))

    def _run_after_callers_work(self) -> int:
        status: int = c.tern_engine_submit_on(self._engine, byref(Stream(Device(CUDA, 0))), self._error)
        return status or c.tern_engine_wait(self._engine, FOREVER, self._error)

    def _true_shape(self, index: int) -> tuple[int, ...]:
        shape = Shape()
        self._check(c.tern_engine_output_shape(self._engine, index, byref(shape), self._error))
        return shape.sizes()

    def _run(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        engine, error, results = self._engine, self._error, {}
        for index, port in enumerate(self._inputs):
            if port.name not in inputs:
                raise ValueError(f"the model takes {list(self.inputs)}, not {list(inputs)}")
            x = inputs[port.name]
            if type(x) is np.ndarray and x.shape == port.shape and x.dtype is port.dtype and x.flags.carray:
                if c.tern_engine_write(engine, index, view_of(x), port.size, error):
                    self._check(True)
            else:
                self._give(index, port, x)
        on_callers_gpu = self._bound and self._device == CUDA
        self._check(self._run_after_callers_work() if on_callers_gpu else c.tern_engine_run(engine, error))
        for index, port in enumerate(self._outputs):
            y = results[port.name] = np.empty(self._true_shape(index) if port.is_counted else port.shape, port.dtype)
            self._check(c.tern_engine_read(engine, index, view_of(y), port.size, error))
        return results

    def run(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Takes NumPy arrays or DLPack tensors, by name. The results are the caller's to keep."""
        with self._lock:
            if len(inputs) != len(self._inputs):
                raise ValueError(f"the model takes {list(self.inputs)}, not {list(inputs)}")
            if not self._engine:
                self._require_open()
                self._start(inputs)
            try:
                return self._run(inputs)
            finally:
                while self._bound:
                    c.tern_engine_bind_input(self._engine, self._bound.popitem()[0], None, None)
