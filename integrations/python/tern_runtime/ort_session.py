"""A stand-in for ONNX Runtime's InferenceSession."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._library import c, text
from ._ports import TensorDescription
from .engine import Engine
from .ort_options import (
    PROVIDER_OF,
    RunOptions,
    SessionOptions,
    choose_provider,
    get_available_providers,
    options_from_session,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(tensor: TensorDescription) -> NodeArg:
    kind = "undefined" if tensor.dtype is None else tensor.dtype.name
    return NodeArg(tensor.name, f"tensor({TYPE_NAMES.get(kind, kind)})", list(tensor.shape or ()))


def read_metadata(model: c_void_p) -> ModelMetadata:
    info = c.tern_model_describe(model).contents
    keys = info.metadata_keys[: info.metadata_count]
    entries = {text(key): text(c.tern_model_metadata(model, key)) for key in keys}
    texts = info.producer, info.graph_name, info.graph_description, info.domain, info.description
    producer, graph_name, graph_description, domain, description = map(text, texts)
    return ModelMetadata(producer, graph_name, graph_description, domain, description, info.version, entries)


class DescribedEngine(Engine):
    """An Engine that notes what its file says of itself, while it still has the model."""

    def _read_declarations(self, states: Mapping[str, str], outputs: Sequence[str]) -> None:
        super()._read_declarations(states, outputs)
        self.metadata = read_metadata(self._model)
        self.declared_inputs = [self._input_declarations[port.name] for port in self._declared_inputs]
        self.declared_outputs = self._output_declarations


class InferenceSession:
    """Further keywords are an Engine's own, such as `precision`, `constants` and `max_plans`."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **engine_options: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        options = options_from_session(self._options)
        if providers:
            options.update(choose_provider(providers, provider_options))
        self._asked_for = options.get("backend", "auto")
        self.engine = DescribedEngine(path_or_bytes, **{**options, **engine_options})

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        known = [output.name for output in self.engine.declared_outputs]
        if isinstance(output_names, str) or not set(output_names or ()) <= set(known):
            raise ValueError(f"the model gives {known}, not {output_names!r}")
        if run_options and run_options.terminate:
            raise RuntimeError("the run was not started, since its options say to terminate")
        results = self.engine.run({name: self._as_array(name, value) for name, value in input_feed.items()})
        return [results[name] for name in output_names or known]

    def _as_array(self, name: str, value: Any) -> Any:
        """A list takes the input's own type, so that whole numbers may stand for reals."""
        if not isinstance(value, list):
            return value
        is_real = any(
            x.name == name and x.dtype is not None and x.dtype.kind == "f" for x in self.engine.declared_inputs
        )
        return np.array(value, np.float64 if is_real else None)

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(tensor) for tensor in self.engine.declared_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(tensor) for tensor in self.engine.declared_outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self.engine.metadata

    def get_providers(self) -> list[str]:
        """The one that runs the whole model. With no providers given and open shapes, the first run settles it."""
        backend = self.engine.backend or self._asked_for
        return get_available_providers()[:1] if backend == "auto" else [PROVIDER_OF[backend]]

    def get_session_options(self) -> SessionOptions:
        return self._options
