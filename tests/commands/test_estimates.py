"""Holds a few small networks to their recorded estimates, so that no change slows the CUDA kernels unnoticed. They are
computed from counts, so the machine's speed plays no part. After a deliberate change, record the new ones here."""

import json
import subprocess

import networks
import pytest
from quantized import quantize

# Where the simulator's memory lands moves an estimate a little, and another compiler moves it more.
TOLERANCE = 0.08
SIDE = 96
RECORDED_MS = [
    ("resnet18", "fp16", "jetson-orin-nano", 0.44),
    ("resnet18", "fp32", "jetson-agx-orin", 0.48),
    ("resnet18", "fp16", "jetson-tx2", 2.07),
    ("yolov8n", "int8", "jetson-orin-nano", 0.55),
    ("mobilenet_v3", "fp16", "jetson-orin-nano", 0.69),
    ("vit_tiny", "fp16", "jetson-orin-nano", 0.63),
]


def estimate(*arguments):
    return subprocess.run(["tools/bench/estimate", *map(str, arguments)], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("network", "precision", "board", "recorded_ms"), RECORDED_MS)
def test_a_recorded_estimate(plain_tern, network, precision, board, recorded_ms):
    path = plain_tern.save(getattr(networks, network)(SIDE, SIDE))
    if precision == "int8":
        quantize(path, path)
    done = estimate(path, "--board", board, "--precision", precision.replace("int8", "fp16"), "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["low_ms"] < result["gpu_ms"] < result["high_ms"]
    assert result["gpu_ms"] == pytest.approx(recorded_ms, rel=TOLERANCE)


def test_a_model_that_tern_refuses_gets_terns_message(plain_tern):
    done = estimate(plain_tern.save(b"not a model"))
    assert done.returncode == 1
    assert "model.onnx" in done.stderr
    assert "Traceback" not in done.stderr
