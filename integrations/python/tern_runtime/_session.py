"""What an Engine, a Detector and a Decoder share: a model, its options, and the engine that is made from them."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p, cast
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ._library import ConstantInput, EngineOptions, Error, c, error_from, shape_of, text
from ._ports import Port

Self = TypeVar("Self", bound="Session")
# Each is in the order of its enum in tern.h.
PRECISIONS = ["fp32", "fp16"]
PRIORITIES = ["normal", "low", "high"]
CUDNN_USES = ["default", "auto", "off", "force"]
TUNINGS = ["timed", "rules", "plain"]

NO_CACHE_YET = c_char_p(b"")


@dataclass(frozen=True)
class Memory:
    """In bytes, for all of an engine's plans. `shared_weights` are another engine's, and are not in `total`."""

    total: int
    weights: int
    tables: int
    arena: int
    inputs_and_outputs: int
    shared_weights: int


@dataclass(frozen=True)
class Statistics:
    """`runs` includes `failures`. The latencies are of the runs that succeeded."""

    runs: int
    failures: int
    last_ms: float
    mean_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float
    worst_ms: float


def number_of(option: str, value: str, choices: list[str]) -> int:
    if value not in choices:
        raise ValueError(f"{option} must be one of {choices}, not {value!r}")
    return choices.index(value)


def within(option: str, value: int, most: int) -> int:
    """ctypes would wrap a number that its type cannot hold."""
    if not 0 <= value <= most:
        raise ValueError(f"{option} must be from 0 to {most}, not {value!r}")
    return value


def encoded(name: str | os.PathLike[str] | None) -> bytes | None:
    result = None if name is None else os.fsencode(name)
    if result and b"\0" in result:
        raise ValueError(f"{name!r} holds a null character")
    return result


def name_list(option: str, names: Sequence[str]) -> Any:
    if isinstance(names, str):
        raise TypeError(f"{option} must be a list of names, not the one text {names!r}")
    return (c_char_p * len(names))(*map(encoded, names))


class Session:
    """Threads may share one, and then take turns."""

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
    ) -> None:
        # A signal handler may call close() on the very thread that holds the lock, so it must be one that can be taken
        # twice. `_is_busy` then keeps that call from freeing what the interrupted one is using.
        self._lock = threading.RLock()
        self._is_busy = False
        self._is_closed = False
        self._model = c_void_p()
        self._engine = c_void_p()
        self._failure = Error()
        self._error = byref(self._failure)
        self.warnings: list[str] = []

        self._sibling = share_weights_with
        self._options = EngineOptions(
            backend=encoded(backend),
            board=encoded(board),
            cache_path=encoded(cache),
            cache_data=None if cache else cast(NO_CACHE_YET, c_void_p),  # Later plans then reuse tuning and kernels.
            precision=number_of("precision", precision, PRECISIONS),
            threads=threads,
            seed=seed,
            cores=encoded(cores),
            background=background,
            memory_limit=within("memory_limit", memory_limit, sys.maxsize),
            gpu_priority=number_of("gpu_priority", gpu_priority, PRIORITIES),
            cudnn=number_of("cudnn", cudnn, CUDNN_USES),
            tuning=number_of("tuning", tuning, TUNINGS),
            fp32_nodes=name_list("fp32_nodes", fp32_nodes),
            fp32_node_count=len(fp32_nodes),
        )
        self._contents = path if isinstance(path, bytes) else None
        if isinstance(path, bytes):
            self._check(c.tern_model_load_memory(path, c_size_t(len(path)), byref(self._model), self._error))
        else:
            self._check(self._load_file(encoded(path)))
        self._fix_inputs(dict(constants or {}))

    def _load_file(self, path: bytes | None) -> int:
        """The model is copied, not mapped, since a plan may be made from it long after its file was overwritten."""
        return int(c.tern_model_read_file(path, byref(self._model), self._error))

    def _check(self, status: int) -> None:
        if status:
            raise error_from(self._failure)

    def _model_inputs(self) -> list[Port]:
        count = c.tern_model_input_count(self._model)
        return [Port(c.tern_model_input(self._model, index).contents) for index in range(count)]

    def _fix_inputs(self, values: dict[str, Any]) -> None:
        ports = [port for port in self._model_inputs() if port.name in values] if values else []
        if unknown := values.keys() - {port.name for port in ports}:
            raise ValueError(f"the model has no input among {sorted(unknown)}")
        self._constants = {port.name: port.converted(np.array(values[port.name])) for port in ports}
        self._options.constant_count = len(ports)
        self._options.constants = (ConstantInput * len(ports))()
        for index, port in enumerate(ports):
            array = self._constants[port.name]
            given = ConstantInput(encoded(port.name), port.type_number, shape_of(array.shape), array.ctypes.data)
            self._options.constants[index] = given

    def _begin_turn(self) -> None:
        """Call it with the lock held. Unless it raises, `_end_turn()` must follow."""
        if self._is_busy:
            raise ValueError("this engine is in the middle of a run, which a signal handler cannot start again")
        self._is_busy = True
        if self._is_closed:
            self._end_turn()
            raise ValueError("this engine is closed")

    def _end_turn(self) -> None:
        self._is_busy = False
        if self._is_closed:
            self.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            self._begin_turn()
            try:
                yield
            finally:
                self._end_turn()

    def _destroy_engine(self) -> None:
        engine, self._engine = self._engine, c_void_p()
        c.tern_engine_destroy(engine)

    def _destroy_model(self) -> None:
        model, self._model = self._model, c_void_p()
        c.tern_model_destroy(model)
        self._contents = None

    def _call_create(self) -> int:
        return int(c.tern_engine_create(self._model, byref(self._options), byref(self._engine), self._error))

    def _create_engine(self) -> None:
        sibling = self._sibling
        if sibling is None:
            self._check(self._call_create())
            return
        with sibling._lock:  # So that no other thread closes it now.
            if not sibling._engine:
                raise ValueError("the engine to share weights with is closed, or has not been given any shapes yet")
            self._options.share_weights_with = sibling._engine
            self._check(self._call_create())
        self._sibling = None

    def _add_plan(self) -> int:
        """Makes a plan from the options as they now are, and uses it. The first one creates the engine."""
        number = c_int()
        if self._engine:
            options = byref(self._options)
            self._check(c.tern_engine_add_plan(self._engine, self._model, options, byref(number), self._error))
            self._check(c.tern_engine_use_plan(self._engine, number, self._error))
        else:
            self._create_engine()
        return number.value

    def _pass_on_warnings(self) -> None:
        info = c.tern_engine_describe(self._engine).contents
        earlier = self.warnings
        self.warnings = [text(warning) for warning in info.warnings[: info.warning_count]]
        for warning in self.warnings:
            if warning not in earlier:
                warnings.warn(warning, RuntimeWarning, stacklevel=4)

    @property
    def backend(self) -> str | None:
        """None until the shapes are known."""
        with self._lock:
            return text(c.tern_engine_describe(self._engine).contents.backend) if self._engine else None

    @property
    def memory(self) -> Memory | None:
        """None until the shapes are known."""
        with self._lock:
            if not self._engine:
                return None
            info = c.tern_engine_describe(self._engine).contents
            parts = info.weight_bytes, info.table_bytes, info.arena_bytes, info.io_bytes
            return Memory(info.total_bytes, *parts, info.shared_weight_bytes)

    @property
    def statistics(self) -> Statistics:
        with self._lock:
            s = c.tern_engine_statistics(self._engine)
        return Statistics(s.runs, s.failures, s.last_ms, s.mean_ms, s.median_ms, s.p90_ms, s.p99_ms, s.worst_ms)

    def reset_statistics(self) -> None:
        with self._lock:
            c.tern_engine_reset_statistics(self._engine)

    def reset_state(self) -> None:
        """Has the next run start as the first did."""
        with self._turn():
            if self._engine:
                self._check(c.tern_engine_reset_state(self._engine, self._error))

    @property
    def overflowed(self) -> bool:
        """Whether the last run dropped rows or boxes, for want of room."""
        with self._lock:
            return bool(c.tern_engine_overflowed(self._engine))

    def close(self) -> None:
        """From a signal handler that interrupted a run, it takes effect when that run ends."""
        with self._lock:
            self._is_closed = True
            if not self._is_busy:
                self._destroy_engine()
                self._destroy_model()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_error"):
            self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an engine cannot be copied or pickled; create another")
