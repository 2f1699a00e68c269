"""Runs ONNX models with tern. See docs/python.md."""

from ._library import TernError, version
from ._ports import TensorDescription
from ._session import Memory
from .detector import Detection, Detector
from .engine import Engine
from .ort_options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from .ort_session import InferenceSession

__all__ = [
    "Detection",
    "Detector",
    "Engine",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Memory",
    "RunOptions",
    "SessionOptions",
    "TensorDescription",
    "TernError",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
__version__ = version()
