"""Runs ONNX models with tern. See docs/python.md."""

from ._library import TernError, version
from .detector import Detection, Detector
from .engine import Engine

__all__ = ["Detection", "Detector", "Engine", "TernError"]
__version__ = version()
