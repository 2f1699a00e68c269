"""What is slow, or is not what was asked for, is said on standard error. Checks say what they compared."""

import subprocess

import numpy as np
import pytest
from models import model, node, noise

INPUTS = {"x": noise(1, 16, 16, 16)}
LAYERS = model(
    [node("Conv", "xw", "a"), node("Conv", "aw", "b"), node("Conv", "bw", "y")], INPUTS, {"w": noise(16, 16, 1, 1)}
)


@pytest.fixture
def on_orin(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "build/release/tests/simulator/fast/orin")


def test_a_gpu_that_is_passed_over(plain_tern):
    plain_tern.run(LAYERS, INPUTS, "--backend", "auto", "--board", "jetson-orin-nano")
    assert "the GPU was passed over on cuda: there is no NVIDIA driver" in plain_tern.complaints
    plain_tern.run(LAYERS, INPUTS, "--backend", "cpu", "--board", "jetson-orin-nano")
    assert plain_tern.complaints == ""


@pytest.mark.usefixtures("on_orin")
def test_a_kernel_that_falls_back(plain_tern, monkeypatch):
    options = "--backend", "cuda", "--precision", "fp16"
    strictly = ["tests/simulator/strict-tern", "--cudnn off", "bench", plain_tern.save(LAYERS), "--runs", "1", *options]
    assert subprocess.run(strictly, capture_output=True, check=False).returncode == 0
    monkeypatch.setenv("TERN_SIMULATOR", "faulty_mma=1")
    plain_tern.run(LAYERS, INPUTS, *options)
    assert "fell back to slower kernels" in plain_tern.complaints
    assert subprocess.run(strictly, capture_output=True, check=False).returncode == 1


@pytest.mark.usefixtures("on_orin")
def test_a_cache_that_cannot_be_written(plain_tern):
    plain_tern.run(LAYERS, INPUTS, "--backend", "cuda", "--cache", plain_tern.folder / "absent/cache")
    assert "could not be written (No such file or directory)" in plain_tern.complaints


def test_the_memory_limit_covers_loading(plain_tern):
    inputs = {"x": noise(4096, 1, 8)}
    unrolled = node("LSTM", "xwr", "y", hidden_size=8, clip=5.0)
    graph = model([unrolled], inputs, {"w": noise(1, 32, 8), "r": noise(1, 32, 8)})
    assert "loading the model needs" in plain_tern.run(graph, inputs, "--memory", "64", status=1)


def rounded(scale):
    nodes = [node("Conv", "xw", "a"), node("QuantizeLinear", "asz", "q"), node("DequantizeLinear", "qsz", "y")]
    return model(nodes, INPUTS, {"w": noise(16, 16, 1, 1), "s": np.float32(scale), "z": np.uint8(128)})


def test_compare_never_sets_a_run_beside_itself(tern):
    exact = tern.save(model([node("Conv", "xw", "y")], INPUTS, {"w": noise(16, 16, 1, 1)}), "float.onnx")
    assert "both runs would be the same" in tern("compare", exact, "--backend", "cpu", status=2)
    assert "--against" in tern("compare", tern.save(rounded(0.1)), "--backend", "cpu", status=2)
    assert "in FP32" in tern("compare", tern.save(rounded(0.1)), "--backend", "cpu", "--against", exact)
    assert "depart" in tern("compare", tern.save(rounded(4)), "--backend", "cpu", "--against", exact, status=1)


@pytest.mark.usefixtures("on_orin")
def test_compare_does_not_call_8_bits_fp32(plain_tern):
    assert "the CPU's in 8 bits" in plain_tern("compare", plain_tern.save(rounded(0.1)), "--backend", "cuda")
