"""Values that FP16 cannot hold stay in FP32, on the simulated GPUs."""

import json

import numpy as np
import pytest
from models import floats, model, node, noise, oracle

pytestmark = pytest.mark.parametrize("gpu", ["tx2", "xavier", "orin"])


def use_simulator(monkeypatch, gpu):
    folder = f"build/release/tests/simulator/fast/{gpu}"
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}/cudnn:{folder}")


def assert_close_in_fp16(tern, monkeypatch, gpu, graph, inputs):
    use_simulator(monkeypatch, gpu)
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


def inner_layer(weights, *after, **attributes):
    """A 3x3 layer between two others, so that it is from FP16 to FP16."""
    channels = len(weights)
    nodes = [node("Conv", "xu", "h"), node("Conv", "hwb", "g", **attributes), *after]
    nodes.append(node("Conv", [nodes[-1].output[0], "v"], "y"))
    constants = {"u": np.ones((channels, 1, 1, 1), "f"), "w": weights, "b": noise(channels)}
    return nodes, constants | {"v": noise(4, channels, 1, 1), "low": np.float32(0), "high": np.float32(0.1)}


def test_activations_near_the_top_of_fp16(plain_tern, monkeypatch, gpu):
    nodes, constants = inner_layer(noise(32, 32, 3, 3) * np.float32(1e-3), pads=[1] * 4)
    inputs = {"x": np.sign(noise(1, 1, 32, 32)) * np.float32(6e4)}
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, model(nodes, inputs, constants), inputs)


@pytest.mark.parametrize("groups", [1, 32])
def test_a_bias_that_cancels_large_sums(plain_tern, monkeypatch, gpu, groups):
    weights = (np.abs(noise(32, 32 // groups, 3, 3)) + 8) * np.float32(groups / 32)
    nodes, constants = inner_layer(weights, group=groups)
    constants["b"] = -1000 * weights.sum((1, 2, 3))
    inputs = {"x": noise(1, 1, 16, 16) + 1000}
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, model(nodes, inputs, constants), inputs)


def test_a_window_that_reaches_past_two_gigabytes(plain_tern, monkeypatch, gpu):
    nodes, constants = inner_layer(noise(16, 16, 3, 1), dilations=[1 << 20, 1], pads=[1 << 20, 0] * 2)
    inputs = {"x": noise(1, 1, 2, 64)}
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, model(nodes, inputs, constants), inputs)


def test_a_narrow_clip_does_not_fail_a_kernels_check(plain_tern, monkeypatch, gpu):
    nodes, constants = inner_layer(noise(32, 32, 3, 3), node("Clip", ["g", "low", "high"], "c"), pads=[1] * 4)
    inputs = {"x": noise(1, 1, 32, 32)}
    use_simulator(monkeypatch, gpu)
    plain_tern.run(model(nodes, inputs, constants), inputs, "--backend", "cuda", "--precision", "fp16")
    assert json.loads((plain_tern.folder / "out/report.json").read_text())["fallbacks"] == 0


def between_layers(nodes, x, **constants):
    """From `a` to `b`, between two layers, which is where FP16 would be chosen."""
    same = np.eye(x.shape[1], dtype="f")[..., None, None]
    nodes = [node("Conv", "xs", "a"), *nodes, node("Conv", "bs", "y")]
    return model(nodes, {"x": x}, {"s": same} | constants), {"x": x}


X = noise(1, 16, 8, 8)
DELICATE = {
    "angles": between_layers([node("Mul", "ak", "t"), node("Sin", "t", "b")], X, k=noise(16, 1, 1) * 100),
    "a sum of angles": between_layers([node("Conv", "ak", "t"), node("Cos", "t", "b")], X, k=noise(16, 16, 1, 1) * 9),
    "an epsilon": between_layers(
        [node("Abs", "a", "m"), node("ReduceMax", "m", "p", axes=[1]), node("Add", "pe", "d"), node("Div", "ad", "b")],
        X * (np.arange(8) > 2).astype("f"),
        e=floats(1e-8),
    ),
    "a filler": between_layers(
        [node("Where", "kaf", "m"), node("ReduceMax", "m", "p", axes=[3]), node("Mul", "pe", "b")],
        X,
        k=np.arange(8)[:, None] < 4,
        f=floats(-1e9),
        e=floats(1e-9),
    ),
    "an offset that cancels": between_layers(
        [node("Relu", "a", "r"), node("MaxPool", "r", "p", kernel_shape=[1, 2]), node("Sub", "pk", "b")],
        X + 3000,
        k=floats(3000),
    ),
    "a reciprocal": between_layers(
        [node("Relu", "a", "r"), node("Add", "re", "d"), node("Reciprocal", "d", "b")], X, e=floats(1e-6)
    ),
    "a clamp from above to a huge negative limit": between_layers(
        [node("Clip", ["a", "", "k"], ["b"])], X, k=np.float32(-1e6)
    ),
    "subnormal weights": between_layers([node("Conv", "ak", "b")], X * 1000, k=noise(16, 16, 1, 1) * np.float32(1e-6)),
    "vast weights": between_layers([node("Conv", "ak", "b")], X / 100, k=noise(16, 16, 1, 1) * np.float32(1e5)),
}


@pytest.mark.parametrize("name", DELICATE)
def test_what_needs_the_range_or_the_digits(plain_tern, monkeypatch, gpu, name):
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, *DELICATE[name])


def test_a_residual_stream_is_fp32_and_its_products_stay_fp16(plain_tern, monkeypatch, gpu):
    nodes = [node("LayerNormalization", "xg", "n"), node("MatMul", "nu", "p"), node("MatMul", "nv", "q")]
    nodes += [node("Mul", "pq", "m"), node("MatMul", "md", "c"), node("Add", "xc", "s")]
    nodes += [node("LayerNormalization", "sg", "o"), node("MatMul", "ou", "y")]
    constants = {name: noise(64, 64, seed=seed) / 8 for seed, name in enumerate("uvd")} | {"g": np.ones(64, "f")}
    inputs = {"x": noise(1, 32, 64) * np.float32(1e5)}
    graph = model(nodes, inputs, constants)
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, graph, inputs)
    plan = plain_tern("plan", plain_tern.save(graph), "--backend", "cuda", "--precision", "fp16", "--json")
    kernels = [step["kernel"] for step in json.loads(plan)["steps"] if step["primitive"] == "matmul"]
    assert gpu == "tx2" or all("mma" in kernel for kernel in kernels)


def test_depths_in_millimetres(plain_tern, monkeypatch, gpu):
    nodes = [node("Cast", "x", "r", to=1), node("MatMul", "rw", "h"), node("MatMul", "hw", "y")]
    inputs = {"x": np.full((16, 32), 60000, np.uint16)}
    assert_close_in_fp16(plain_tern, monkeypatch, gpu, model(nodes, inputs, {"w": noise(32, 32)}), inputs)
