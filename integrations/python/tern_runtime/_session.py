"""What an Engine and a Detector share: a model, its options, and the engine that is made from them."""

from __future__ import annotations

import os
import threading
import warnings
from ctypes import byref, c_void_p
from typing import Any, TypeVar

from ._library import EngineOptions, Error, TernError, c, text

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
    ) -> None:
        self._lock = threading.Lock()
        self._model, self._engine, self._failure = c_void_p(), c_void_p(), Error()
        self._error = byref(self._failure)
        if precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {PRECISIONS}, not {precision!r}")
        self._options = EngineOptions(backend=encoded(backend), board=encoded(board), cache_path=encoded(cache))
        self._options.precision, self._options.threads, self._options.seed = PRECISIONS.index(precision), threads, seed
        self._check(c.tern_model_load_file(encoded(path), byref(self._model), self._error))

    def _check(self, status: int) -> None:
        if status:
            raise TernError(self._failure)

    def _require_open(self) -> None:
        if not self._model:
            raise ValueError("this engine is closed")

    def _destroy_engine(self) -> None:
        c.tern_engine_destroy(self._engine)
        self._engine.value = None

    def _create_engine(self) -> None:
        self._destroy_engine()
        self._check(c.tern_engine_create(self._model, byref(self._options), byref(self._engine), self._error))
        info = c.tern_engine_describe(self._engine).contents
        for warning in info.warnings[: info.warning_count]:
            warnings.warn(text(warning), RuntimeWarning, stacklevel=4)

    @property
    def backend(self) -> str | None:
        """None until the shapes are known."""
        with self._lock:
            return text(c.tern_engine_describe(self._engine).contents.backend) if self._engine else None

    @property
    def overflowed(self) -> bool:
        """Whether the last run dropped rows or boxes, for want of room."""
        with self._lock:
            return bool(c.tern_engine_overflowed(self._engine))

    def close(self) -> None:
        with self._lock:
            self._destroy_engine()
            c.tern_model_destroy(self._model)
            self._model.value = None

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_error"):
            self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an engine cannot be copied or pickled; create another")
