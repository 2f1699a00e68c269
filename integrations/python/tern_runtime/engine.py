"""From arrays to arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char, c_uint64, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._dlpack import ON_CUDA, CudaTensor
from ._library import CPU, CUDA, MAX_PLANS, STILL_RUNNING, Buffer, Device, InputShape, Shape, State, Stream, c, shape_of
from ._ports import Port, TensorDescription, declared
from ._session import Session, encoded, name_list, within

if TYPE_CHECKING:
    from numpy.typing import NDArray

FOREVER = c_uint64(2**64 - 1)
view_of: Any = (c_char * 0).from_buffer  # The quickest way to a writable array's address.


def as_tensor(value: Any) -> NDArray[Any] | CudaTensor:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    from_host = getattr(np, "from_dlpack", np.asarray)  # NumPy has had it since 1.22.
    return CudaTensor(value) if value.__dlpack_device__()[0] == ON_CUDA else np.asarray(from_host(value))


@dataclass
class Plan:
    number: int
    inputs: list[Port]
    outputs: list[Port]


class Engine(Session):
    """A model on one device. Each new set of input shapes adds a plan, over the same weights.

    Past `max_plans`, the one that has gone unused for longest gives way.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes,
        *,
        backend: str = "auto",
        precision: str = "fp32",
        threads: int = 0,
        board: str | None = None,
        cache: str | os.PathLike[str] | None = None,
        seed: int = 0,
        constants: Mapping[str, Any] | None = None,
        cores: str | None = None,
        background: bool = False,
        memory_limit: int = 0,
        gpu_priority: str = "normal",
        cudnn: str = "default",
        tuning: str = "timed",
        fp32_nodes: Sequence[str] = (),
        share_weights_with: Session | None = None,
        states: Mapping[str, str] | None = None,
        outputs: Sequence[str] = (),
        row_capacity: int = 0,
        max_plans: int = 16,
    ) -> None:
        if not 1 <= max_plans < MAX_PLANS:
            raise ValueError(f"max_plans must be from 1 to {MAX_PLANS - 1}, not {max_plans!r}")
        super().__init__(
            path,
            backend=backend,
            precision=precision,
            threads=threads,
            board=board,
            cache=cache,
            seed=seed,
            constants=constants,
            cores=cores,
            background=background,
            memory_limit=memory_limit,
            gpu_priority=gpu_priority,
            cudnn=cudnn,
            tuning=tuning,
            fp32_nodes=fp32_nodes,
            share_weights_with=share_weights_with,
        )
        states = dict(states or {})
        self._options.states = (State * len(states))(*(State(*map(encoded, link)) for link in states.items()))
        self._options.state_count = len(states)
        self._options.outputs = name_list("outputs", outputs)
        self._options.output_count = len(outputs)
        self._options.row_capacity = within("row_capacity", row_capacity, 2**31 - 1)
        self._read_declarations(states, outputs)

        self._max_plans = max_plans
        self._plans: dict[tuple[tuple[int, ...], ...], Plan] = {}  # By their inputs' shapes. The latest used is last.
        self._inputs = self._declared_inputs  # These two are the ports of the plan in use, once there is one.
        self._outputs: list[Port] = []
        self._bound: dict[int, object] = {}
        self._is_submitted = False
        if any(port.is_open for port in self._declared_inputs + self._states):
            self._check(c.tern_model_probe(self._model, byref(self._options), self._error))
        else:
            self._use_shapes({port.name: port.shape for port in self._declared_inputs})
            self._destroy_model()  # No other plan will be made from it.

    def _read_declarations(self, states: Mapping[str, str], outputs: Sequence[str]) -> None:
        model = self._model
        ports = self._model_inputs()
        if unknown := states.keys() - {port.name for port in ports}:
            raise ValueError(f"the model has no input among {sorted(unknown)}")
        self._states = [port for port in ports if port.name in states]
        self._state_shapes: dict[str, tuple[int, ...]] = {}
        self._declared_inputs = [port for port in ports if port.name not in states and port.name not in self._constants]
        inputs = [declared(model, c.tern_model_input(model, i).contents) for i in range(len(ports))]
        own = [declared(model, c.tern_model_output(model, i).contents) for i in range(c.tern_model_output_count(model))]
        self._input_declarations = {each.name: each for each in inputs}
        by_name = {each.name: each for each in own}
        self._output_declarations = [by_name.get(name, TensorDescription(name, None, None)) for name in outputs] or own

    # ---- Plans ----

    def _settle_state_shapes(self, given: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """An open axis of a state follows the input's axis of the same name, unless prepare() gave its shape."""
        sizes: dict[int | str | None, int] = {}
        for name, shape in given.items():
            sizes.update(zip(self._input_declarations[name].shape or (), shape))
        shapes = {}
        for port in self._states:
            axes = self._input_declarations[port.name].shape
            if port.name in given:
                shapes[port.name] = given[port.name]
            elif port.name in self._state_shapes:
                shapes[port.name] = self._state_shapes[port.name]
            elif axes is not None and all(isinstance(axis, int) or (axis and axis in sizes) for axis in axes):
                shapes[port.name] = tuple(axis if isinstance(axis, int) else sizes[axis] for axis in axes)
            else:
                raise ValueError(f"state '{port.name}' has an open shape, {axes}; give it to prepare()")
        return shapes

    def _make_plan(self, given: Mapping[str, tuple[int, ...]]) -> Plan:
        state_shapes = self._settle_state_shapes(given)
        shapes = [InputShape(encoded(name), shape_of(shape)) for name, shape in {**given, **state_shapes}.items()]
        self._options.shapes = (InputShape * len(shapes))(*shapes)
        self._options.shape_count = len(shapes)
        number = self._add_plan()
        engine = self._engine
        try:
            inputs = [Port(c.tern_engine_input(engine, i).contents) for i in range(c.tern_engine_input_count(engine))]
            outputs = [
                Port(c.tern_engine_output(engine, i).contents) for i in range(c.tern_engine_output_count(engine))
            ]
        except TypeError:  # NumPy lacks a type, which would be so in every plan.
            self._destroy_engine()
            raise
        self._device = c.tern_engine_describe(engine).contents.device.kind
        self._state_shapes = state_shapes
        return Plan(number, inputs, outputs)

    def _use_shapes(self, given: Mapping[str, tuple[int, ...]]) -> None:
        if self._engine:  # The first plan's shapes are left for tern to refuse, with its own message.
            for port in self._declared_inputs:
                port.check_shape(given[port.name])
        key = tuple(given[port.name] for port in self._declared_inputs)
        plan = self._plans.get(key)
        if plan:
            self._check(c.tern_engine_use_plan(self._engine, plan.number, self._error))
            del self._plans[key]
        else:
            plan = self._make_plan(given)
        self._plans[key] = plan
        self._inputs, self._outputs = plan.inputs, plan.outputs
        if len(self._plans) > self._max_plans:
            stalest = self._plans.pop(next(iter(self._plans)))
            self._check(c.tern_engine_remove_plan(self._engine, stalest.number, self._error))
        self._pass_on_warnings()

    def prepare(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Adds the plan for these shapes now, so that their first run is as quick as the rest and cannot be refused."""
        with self._turn():
            self._require_no_run()
            if unknown := shapes.keys() - {port.name for port in self._declared_inputs + self._states}:
                raise ValueError(f"the model has no input among {sorted(unknown)}")
            if missing := [port.name for port in self._declared_inputs if port.is_open and port.name not in shapes]:
                raise ValueError(f"the shapes of {missing} are open too")
            fixed = {port.name: port.shape for port in self._declared_inputs}
            self._use_shapes({**fixed, **{name: tuple(shape) for name, shape in shapes.items()}})

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's shape in the plan that was used last. Before there is one, an open size is -1."""
        return {port.name: port.shape for port in self._inputs}

    @property
    def outputs(self) -> list[TensorDescription]:
        """Those of the plan that was used last; or before there is one, as the file declares them."""
        return [port.described() for port in self._outputs] or list(self._output_declarations)

    # ---- Running ----

    def _bind(self, index: int, owner: object, buffer: Buffer) -> None:
        self._check(c.tern_engine_bind_input(self._engine, index, byref(buffer), self._error))
        self._bound[index] = owner

    def _give(self, index: int, port: Port, tensor: NDArray[Any] | CudaTensor, may_borrow: bool) -> None:
        """For all but a writable NumPy array that is just right."""
        if isinstance(tensor, CudaTensor):
            if tensor.dtype != str(port.bound_dtype):
                raise TypeError(f"on a GPU, input '{port.name}' must be {port.bound_dtype}, not {tensor.dtype}")
            self._bind(index, tensor, tensor.buffer)
            return
        array = port.converted(tensor)
        if may_borrow and self._device == CPU and array.dtype == port.bound_dtype and array.flags.aligned:
            self._bind(index, array, Buffer(address=array.ctypes.data, size=array.nbytes))
        else:
            self._check(c.tern_engine_write(self._engine, index, c_void_p(array.ctypes.data), port.size, self._error))

    def _true_shape(self, index: int) -> tuple[int, ...]:
        shape = Shape()
        self._check(c.tern_engine_output_shape(self._engine, index, byref(shape), self._error))
        return shape.sizes()

    def _require_no_run(self) -> None:
        if self._is_submitted:
            raise ValueError("a run has been submitted; call wait() first")

    def _write_as_they_are(self, inputs: Mapping[str, Any]) -> bool:
        """The quick way, for plain arrays that suit the plan in use. Returns whether they all did."""
        for index, port in enumerate(self._inputs):
            x = inputs.get(port.name)
            if not (type(x) is np.ndarray and x.shape == port.shape and x.dtype is port.dtype and x.flags.carray):
                return False
            if c.tern_engine_write(self._engine, index, view_of(x), port.size, self._error):
                self._check(True)
        return True

    def _take(self, inputs: Mapping[str, Any], may_borrow: bool) -> None:
        if len(inputs) == len(self._inputs) and self._engine and self._write_as_they_are(inputs):
            return
        if inputs.keys() != self.inputs.keys():
            raise ValueError(f"the model takes {list(self.inputs)}, not {list(inputs)}")
        tensors = {name: as_tensor(value) for name, value in inputs.items()}
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        if not self._engine or shapes != self.inputs:
            self._use_shapes(shapes)
        for index, port in enumerate(self._inputs):
            self._give(index, port, tensors[port.name], may_borrow)

    def _submit(self) -> int:
        """A run that reads the caller's GPU memory follows the caller's work."""
        if self._bound and self._device == CUDA:
            return int(c.tern_engine_submit_on(self._engine, byref(Stream(Device(CUDA, 0))), self._error))
        return int(c.tern_engine_submit(self._engine, self._error))

    def _read(self) -> dict[str, NDArray[Any]]:
        results = {}
        for index, port in enumerate(self._outputs):
            y = results[port.name] = np.empty(self._true_shape(index) if port.is_counted else port.shape, port.dtype)
            if c.tern_engine_read(self._engine, index, view_of(y), port.size, self._error):
                self._check(True)
        return results

    def _unbind(self) -> None:
        while self._bound:
            c.tern_engine_bind_input(self._engine, self._bound.popitem()[0], None, None)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Takes NumPy arrays or DLPack tensors, by name. The results are the caller's to keep."""
        with self._lock:
            self._require_no_run()
            self._begin_turn()  # `_turn()` would double the cost of a small model's run.
            try:
                self._take(inputs, may_borrow=True)
                if self._bound and self._device == CUDA:
                    self._check(self._submit() or c.tern_engine_wait(self._engine, FOREVER, self._error))
                else:
                    self._check(c.tern_engine_run(self._engine, self._error))
                return self._read()
            finally:
                if self._bound:
                    self._unbind()
                self._end_turn()

    def submit(self, inputs: Mapping[str, Any]) -> None:
        """Starts a run, which wait() ends. Arrays are copied now, but a tensor on the GPU is read during the run."""
        with self._turn():
            self._require_no_run()
            try:
                self._take(inputs, may_borrow=False)
                self._check(self._submit())
            except BaseException:
                self._unbind()
                raise
            self._is_submitted = True

    def wait(self, timeout: float | None = None) -> dict[str, NDArray[Any]]:
        """Gives the submitted run's results. After `timeout` seconds it raises TimeoutError, and the run goes on."""
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must not be negative, but it is {timeout!r}")
        limit = FOREVER if timeout is None else c_uint64(int(min(timeout * 1e9, 2**63)))
        with self._turn():
            if not self._is_submitted:
                raise ValueError("there is no submitted run to wait for")
            status = c.tern_engine_wait(self._engine, limit, self._error)
            if status == STILL_RUNNING:
                raise TimeoutError("the run has not finished yet")
            self._is_submitted = False
            try:
                self._check(status)
                return self._read()
            finally:
                self._unbind()
