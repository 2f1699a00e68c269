"""Makes the 8-bit twin of a network, with ONNX Runtime's quantiser and one frame of noise."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnxruntime.quantization import quantize_static


def quantize(model: Path, result: Path) -> None:
    (image,) = onnx.load(model).graph.input
    shape = [size.dim_value for size in image.type.tensor_type.shape.dim]
    frames = iter([{image.name: np.random.default_rng(0).random(shape, np.float32)}])
    quantize_static(model, result, SimpleNamespace(get_next=lambda: next(frames, None)), per_channel=True)
