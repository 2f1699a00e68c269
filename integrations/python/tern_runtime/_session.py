"""What an Engine and a Detector share: a model, its options, and the engine that is made from them."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping
from ctypes import byref, c_void_p
from typing import Any, TypeVar

import numpy as np

from ._library import ConstantInput, EngineOptions, Error, c, error_from, shape_of, text
from ._ports import Port

Self = TypeVar("Self", bound="Session")
PRECISIONS = ["fp32", "fp16"]


def encoded(name: str | os.PathLike[str] | None) -> bytes | None:
    result = None if name is None else os.fsencode(name)
    if result and b"\0" in result:
        raise ValueError(f"{name!r} holds a null character")
    return result


class Session:
    """Threads may share one, and then take turns."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        backend: str = "auto",
        precision: str = "fp32",
        threads: int = 0,
        board: str | None = None,
        cache: str | os.PathLike[str] | None = None,
        seed: int = 0,
        constants: Mapping[str, Any] | None = None,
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

        if precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {PRECISIONS}, not {precision!r}")
        self._options = EngineOptions(
            backend=encoded(backend),
            board=encoded(board),
            cache_path=encoded(cache),
            precision=PRECISIONS.index(precision),
            threads=threads,
            seed=seed,
        )
        # The model is copied, not mapped, since an engine may be made from it long after its file was overwritten.
        self._check(c.tern_model_read_file(encoded(path), byref(self._model), self._error))
        self._fix_inputs(dict(constants or {}))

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

    def _destroy_engine(self) -> None:
        engine, self._engine = self._engine, c_void_p()
        c.tern_engine_destroy(engine)

    def _destroy_model(self) -> None:
        model, self._model = self._model, c_void_p()
        c.tern_model_destroy(model)

    def _create_engine(self) -> None:
        self._destroy_engine()
        self._check(c.tern_engine_create(self._model, byref(self._options), byref(self._engine), self._error))
        info = c.tern_engine_describe(self._engine).contents
        self._backend = text(info.backend)
        earlier = self.warnings
        self.warnings = [text(warning) for warning in info.warnings[: info.warning_count]]
        for warning in self.warnings:
            if warning not in earlier:
                warnings.warn(warning, RuntimeWarning, stacklevel=4)

    @property
    def backend(self) -> str | None:
        """None until the shapes are known."""
        return self._backend if self._engine else None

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
