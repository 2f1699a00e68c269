"""ONNX Runtime's options and providers, as options for an Engine. What tern cannot honour is an error."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any

from ._library import EngineOptions, c

# The back end that stands in for each provider, in ONNX Runtime's order of preference.
BACKENDS = {
    "TensorrtExecutionProvider": "cuda",
    "CUDAExecutionProvider": "cuda",
    "VulkanExecutionProvider": "vulkan",
    "XnnpackExecutionProvider": "cpu",
    "CPUExecutionProvider": "cpu",
}
PROVIDER_OF = {"cuda": "CUDAExecutionProvider", "vulkan": "VulkanExecutionProvider", "cpu": "CPUExecutionProvider"}

# These tune how ONNX Runtime allocates, searches or waits. No result depends on them, and tern has its own ways.
PROVIDER_HINTS = {
    "arena_extend_strategy",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream",
    "enable_cuda_graph",
    "prefer_nhwc",
    "trt_engine_cache_enable",
    "trt_max_workspace_size",
    "trt_timing_cache_enable",
    "use_arena",
    "use_tf32",
}
SESSION_HINTS = {
    "session.disable_prepacking",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.set_denormal_as_zero",
}

# An ONNX file with opset 13 and an empty graph, with which a back end can be opened.
EMPTY_MODEL = bytes([0x3A, 2, 0x12, 0, 0x42, 2, 0x10, 13])


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class KnownAttributes:
    """As in ONNX Runtime, setting an option that does not exist is an error."""

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no option {name!r} that tern can honour")
        super().__setattr__(name, value)


@dataclass
class SessionOptions(KnownAttributes):
    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False

    # A session is refused if either of these is set.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    # The rest change nothing, since tern always optimises, plans its memory ahead, and does not log.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key not in SESSION_HINTS:
            raise ValueError(f"tern cannot honour the session's entry {key}={value}")


@dataclass
class RunOptions(KnownAttributes):
    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


def set_default_logger_severity(level: int) -> None:
    """tern writes no log, so there is nothing to quieten."""


@lru_cache(maxsize=None)
def opens(backend: str) -> bool:
    model = c_void_p()
    status = c.tern_model_load_memory(EMPTY_MODEL, c_size_t(len(EMPTY_MODEL)), byref(model), None)
    status = status or c.tern_model_probe(model, byref(EngineOptions(backend=backend.encode())), None)
    c.tern_model_destroy(model)
    return bool(status == 0)


def get_available_providers() -> list[str]:
    """Vulkan is left out, since its device may be a slow software driver. It can still be asked for."""
    return [PROVIDER_OF[backend] for backend in ("cuda", "cpu") if opens(backend)]


def get_device() -> str:
    return "GPU" if opens("cuda") else "CPU"


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true")


def options_from_provider(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"backend": BACKENDS[name]}
    for key, value in given.items():
        if key == "trt_fp16_enable":
            options["precision"] = "fp16" if is_true(value) else "fp32"
        elif key == "gpu_mem_limit":
            options["memory_limit"] = int(value)
        elif key == "trt_engine_cache_path":
            os.makedirs(value, exist_ok=True)
            options["cache"] = os.path.join(value, "tern.cache")
        elif key == "intra_op_num_threads":
            options["threads"] = int(value)
        elif key not in PROVIDER_HINTS and (key, str(value)) not in (("device_id", "0"), ("device_id", "None")):
            raise ValueError(f"tern cannot honour the option {key}={value} of {name}")
    return options


def choose_provider(providers: Sequence[Any], provider_options: Sequence[Mapping[str, Any]] | None) -> dict[str, Any]:
    """Takes the first whose back end opens, and warns of those before it, as ONNX Runtime does."""
    if isinstance(providers, str) or (provider_options and len(provider_options) != len(providers)):
        raise ValueError("providers must be a list, and provider_options must have as many entries")
    passed_over: list[str] = []
    for index, provider in enumerate(providers):
        name, given = (provider, {}) if isinstance(provider, str) else provider
        if name in BACKENDS and opens(BACKENDS[name]):
            if passed_over:
                warnings.warn(f"{passed_over} cannot be used here, so {name} is", RuntimeWarning, stacklevel=4)
            return options_from_provider(name, provider_options[index] if provider_options else given)
        passed_over.append(name)
    raise ValueError(f"none of the providers {passed_over} can be used here; tern has {get_available_providers()}")


def options_from_session(given: SessionOptions) -> dict[str, Any]:
    if given.enable_profiling:
        raise ValueError("tern cannot honour enable_profiling; use `tern bench --profile`")
    if given.optimized_model_filepath:
        raise ValueError("tern cannot honour optimized_model_filepath, since it keeps no optimised form of a model")
    options: dict[str, Any] = {"threads": max(given.intra_op_num_threads, 0)}
    if given.use_deterministic_compute:
        options["cudnn"] = "off"
    return options
