"""From tokens to the logits of the next one."""

from __future__ import annotations

import os
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np

from ._library import DecoderInfo, DecoderOptions, c
from ._session import Session, within

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Decoder(Session):
    """A language model, with a cache of the tokens so far. It takes an Engine's options for the device."""

    def __init__(
        self, path: str | os.PathLike[str] | bytes, *, capacity: int = 0, chunk: int = 0, **options: Any
    ) -> None:
        self._decoder = c_void_p()
        self._decoder_options = DecoderOptions(
            within("capacity", capacity, 2**31 - 1), within("chunk", chunk, 2**31 - 1)
        )
        super().__init__(path, **options)
        self._create_engine()
        self._destroy_model()
        self._pass_on_warnings()

    def _load_file(self, path: bytes | None) -> int:
        """No plan is added later, so the file is only mapped, and a large model is never in memory twice."""
        return int(c.tern_model_load_file(path, byref(self._model), self._error))

    def _call_create(self) -> int:
        options = byref(self._options), byref(self._decoder_options)
        status = c.tern_decoder_create(self._model, *options, byref(self._decoder), self._error)
        self._engine = c_void_p(c.tern_decoder_engine(self._decoder))
        return int(status)

    def _destroy_engine(self) -> None:
        decoder, self._decoder, self._engine = self._decoder, c_void_p(), c_void_p()
        c.tern_decoder_destroy(decoder)

    def _describe(self) -> DecoderInfo:
        with self._turn():
            return DecoderInfo.from_buffer_copy(c.tern_decoder_describe(self._decoder).contents)

    @property
    def length(self) -> int:
        """The tokens that the cache holds now."""
        return int(self._describe().length)

    @property
    def capacity(self) -> int:
        return int(self._describe().capacity)

    def _read_logits(self) -> NDArray[np.float32]:
        logits = np.empty(c.tern_decoder_describe(self._decoder).contents.vocabulary_size, np.float32)
        self._check(c.tern_decoder_logits(self._decoder, c_void_p(logits.ctypes.data), len(logits), self._error))
        return logits

    def append(self, tokens: ArrayLike) -> NDArray[np.float32]:
        """Adds a token, or a list of them, and gives the logits of the next."""
        given = np.atleast_1d(tokens)
        if given.ndim != 1 or given.size == 0 or given.dtype.kind not in "iu":
            raise ValueError(f"the tokens must be a list of one or more integers, not {given.dtype} {given.shape}")
        numbers = np.ascontiguousarray(given, np.int32)
        if not np.array_equal(numbers, given):
            raise ValueError(f"there is no token {given[numbers != given][0]}")
        with self._turn():
            self._check(c.tern_decoder_append(self._decoder, c_void_p(numbers.ctypes.data), len(numbers), self._error))
            return self._read_logits()

    def append_embeddings(self, embeddings: ArrayLike) -> NDArray[np.float32]:
        """The same for a model that takes embeddings, with a row for each token."""
        rows = np.ascontiguousarray(np.atleast_2d(embeddings), np.float32)
        size = self._describe().embedding_size
        if size > 0 and rows.shape[1:] != (size,):
            raise ValueError(f"the embeddings must be rows of {size} numbers, not {rows.shape}")
        with self._turn():
            address = c_void_p(rows.ctypes.data)
            self._check(c.tern_decoder_append_embeddings(self._decoder, address, len(rows), self._error))
            return self._read_logits()

    def cut_back(self, length: int) -> None:
        """Keeps only the first tokens, such as a prompt that each request shares."""
        with self._turn():
            self._check(c.tern_decoder_cut_back(self._decoder, within("length", length, 2**31 - 1), self._error))

    def reset_state(self) -> None:
        self.cut_back(0)
