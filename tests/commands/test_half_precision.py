"""Values that FP16 cannot hold stay in FP32, on the simulated GPUs."""

import numpy as np
import pytest
from models import model, node, noise, oracle

pytestmark = pytest.mark.parametrize("gpu", ["tx2", "xavier", "orin"])


def assert_close_in_fp16(tern, monkeypatch, gpu, graph, inputs):
    folder = f"build/release/tests/simulator/fast/{gpu}"
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}/cudnn:{folder}")
    (got,), (want,) = tern.run(graph, inputs, "--backend", "cuda", "--precision", "fp16"), oracle(graph, inputs)
    np.testing.assert_allclose(got, want, rtol=0, atol=5e-3 * np.abs(want).max())


@pytest.mark.parametrize(
    ("op", "shape", "weights"),
    [("MatMulInteger", (40, 256), (256, 32)), ("ConvInteger", (1, 256, 8, 8), (32, 256, 1, 1))],
)
def test_integer_sums(plain_tern, monkeypatch, gpu, op, shape, weights):
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["levels", "scale", "zero"]),
        node(op, ["levels", "w", "zero"], ["sums"]),
        node("Cast", ["sums"], ["real"], to=1),
        node("Mul", ["real", "step"], ["h"]),
        node("MatMul", ["h", "v"], ["y"]),
    ]
    constants = {"w": np.random.default_rng(0).integers(0, 256, weights, "u1"), "step": np.float32(1e-6)}
    constants["v"] = noise(32 if op == "MatMulInteger" else 8, 4)
    inputs = {"x": np.abs(noise(*shape))}
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, model(nodes, inputs, constants), inputs)


def test_an_input_past_the_range_of_fp16(plain_tern, monkeypatch, gpu):
    nodes = [node("Conv", "xw", "h"), node("Conv", "hv", "y")]
    inputs = {"x": noise(1, 8, 8, 8) * np.float32(1e6)}
    constants = {"w": noise(16, 8, 3, 3) * np.float32(1e-3), "v": noise(4, 16, 1, 1)}
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, model(nodes, inputs, constants), inputs)


def test_a_mask_that_hides_a_whole_row(plain_tern, monkeypatch, gpu):
    nodes = [node("MatMul", "qk", "s"), node("Add", "sm", "t"), node("Softmax", "t", "p"), node("MatMul", "pv", "y")]
    inputs = {name: noise(8, 8, seed=seed) for seed, name in enumerate("qkv")}
    inputs["m"] = np.triu(np.full((8, 8), np.finfo("f").min))
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, model(nodes, inputs), inputs)
