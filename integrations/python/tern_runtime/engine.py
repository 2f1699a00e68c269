"""From arrays to arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from ctypes import byref, c_char, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dlpack import ON_CUDA, CudaTensor
from ._library import CPU, CUDA, Buffer, Device, InputShape, Shape, Stream, c, shape_of
from ._ports import Port
from ._session import Session, encoded

FOREVER = c_uint64(2**64 - 1)
view_of: Any = (c_char * 0).from_buffer  # The quickest way to a writable array's address.


def as_tensor(value: Any) -> NDArray[Any] | CudaTensor:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    return CudaTensor(value) if value.__dlpack_device__()[0] == ON_CUDA else np.from_dlpack(value)


class Engine(Session):
    """A model on one device. Open shapes are fixed by `prepare()`, or else by the first inputs."""

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        super().__init__(path, **options)
        self._inputs = [port for port in self._model_inputs() if port.name not in self._constants]
        self._outputs: list[Port] = []
        self._bound: dict[int, object] = {}
        if any(port.is_open for port in self._inputs):
            self._check(c.tern_model_probe(self._model, byref(self._options), self._error))
        else:
            self._start({})

    def prepare(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Fixes the open shapes now, so that the first run is as quick as the rest and cannot be refused."""
        with self._lock:
            self._begin_turn()
            try:
                if not self._engine:
                    self._start(shapes)
                elif any(self.inputs.get(name) != tuple(shape) for name, shape in shapes.items()):
                    raise ValueError(f"the inputs are already {self.inputs}; an engine keeps its first shapes")
            finally:
                self._end_turn()

    def _start(self, given: Mapping[str, tuple[int, ...]]) -> None:
        shapes = [InputShape(encoded(name), shape_of(shape)) for name, shape in given.items()]
        self._options.shapes = (InputShape * len(shapes))(*shapes)
        self._options.shape_count = len(shapes)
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
        self._destroy_model()  # No other engine will be made from it.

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
            self._begin_turn()
            try:
                if not self._engine:
                    self._start({name: as_tensor(value).shape for name, value in inputs.items()})
                return self._run(inputs)
            finally:
                while self._bound:
                    c.tern_engine_bind_input(self._engine, self._bound.popitem()[0], None, None)
                self._end_turn()
