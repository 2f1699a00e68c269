"""Runs ONNX models with tern. See docs/python.md."""

from ._library import TernError, version
from ._ports import TensorDescription
from ._session import Memory, Statistics
from .classifier import Classifier, Guess
from .decoder import Decoder
from .detector import Detection, Detector
from .drawing import draw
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
from .tracker import Track, Tracker

__all__ = [
    "Classifier",
    "Decoder",
    "Detection",
    "Detector",
    "Engine",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "Guess",
    "InferenceSession",
    "Memory",
    "RunOptions",
    "SessionOptions",
    "Statistics",
    "TensorDescription",
    "TernError",
    "Track",
    "Tracker",
    "draw",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
__version__ = version()
