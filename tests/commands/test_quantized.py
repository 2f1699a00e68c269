"""Files from ONNX Runtime's quantiser, in each of its forms; and finding a layer that goes wrong."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, node, noise, oracle
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from test_half_precision import use_simulator

INPUTS = {"x": noise(1, 3, 16, 16)}


def network():
    nodes = [
        node("Conv", ["x", "w0", "b0"], ["c0"], pads=[1] * 4),
        node("Relu", ["c0"], ["r0"]),
        node("Conv", ["r0", "w1", "b1"], ["c1"], pads=[1] * 4),
        node("Sigmoid", ["c1"], ["gate"]),
        node("Mul", ["c1", "gate"], ["silu"]),
        node("Add", ["silu", "r0"], ["sum"]),
        node("MaxPool", ["sum"], ["pooled"], kernel_shape=[3, 3], pads=[1] * 4),
        node("Concat", ["sum", "pooled"], ["both"], axis=1),
        node("Conv", ["both", "w2"], ["c2"]),
        node("GlobalAveragePool", ["c2"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "w3", "b3"], ["y"], transB=1),
    ]
    shapes = {
        "w0": (16, 3, 3, 3),
        "w1": (16, 16, 3, 3),
        "w2": (24, 32, 1, 1),
        "w3": (10, 24),
        "b0": (16,),
        "b1": (16,),
        "b3": (10,),
    }
    constants = {name: noise(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}
    return onnx.shape_inference.infer_shapes(model(nodes, INPUTS, constants))


class Frames(quantization.CalibrationDataReader):
    def __init__(self):
        self.frames = ({"x": noise(1, 3, 16, 16, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.frames, None)


def quantized(tern, **options):
    quantization.quantize_static(tern.save(network(), "float.onnx"), tern.folder / "int8.onnx", Frames(), **options)
    return onnx.load(tern.folder / "int8.onnx")


def assert_within_levels(tern, graph, levels, *options):
    (got,), (want,) = tern.run(graph, INPUTS, *options), oracle(graph, INPUTS)
    assert np.abs(got - want).max() <= levels * np.ptp(want) / 255


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    ],
)
def test_every_form(tern, form, activations, weights, per_channel):
    graph = quantized(
        tern, quant_format=form, activation_type=activations, weight_type=weights, per_channel=per_channel
    )
    assert_within_levels(tern, graph, 3)


@pytest.mark.parametrize("board", ["jetson-orin-nano", "jetson-xavier"])
def test_tensors_between_quantized_layers_stay_8_bit(tern, board):
    path = tern.save(quantized(tern, per_channel=True))
    steps = json.loads(tern("plan", path, "--board", board, "--json"))["steps"]
    layers = [step for step in steps if step["primitive"] == "conv"]
    assert [step["input_type"] for step in layers] == ["int8"] * 3
    assert "silu +residual quantize" in layers[1]["detail"]
    assert layers[1]["kernel"].startswith("gemm_int8")


@pytest.mark.parametrize("gpu", ["tx2", "xavier", "orin"])
def test_on_a_gpu(plain_tern, monkeypatch, gpu):
    use_simulator(monkeypatch, gpu)
    assert_within_levels(plain_tern, quantized(plain_tern), 3, "--backend", "cuda", "--precision", "fp16")


def test_sums_do_not_saturate(tern):
    """Pairs of these products overflow the 16 bits in which some instructions add them."""
    nodes = [
        node("QuantizeLinear", ["x", "one", "zero"], ["levels"]),
        node("DequantizeLinear", ["levels", "one", "zero"], ["real"]),
        node("DequantizeLinear", ["w", "one"], ["weights"]),
        node("MatMul", ["real", "weights"], ["y"]),
    ]
    inputs = {"x": np.full((12, 512), 255, "f")}
    constants = {"one": np.float32(1), "zero": np.uint8(0), "w": np.full((512, 16), -128, np.int8)}
    assert (tern.run(model(nodes, inputs, constants), inputs)[0] == 255 * -128 * 512).all()


def dynamic_layer(x, weights, **attributes):
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["levels", "scale", "zero"]),
        node("ConvInteger", ["levels", "w", "zero"], ["y"], **attributes),
    ]
    return model(nodes, {"x": x}, {"w": weights})


@pytest.mark.parametrize(
    ("shape", "weights", "attributes"),
    [
        ((2, 3, 17, 20), (20, 3, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
        ((1, 16, 9, 9), (32, 8, 3, 3), {"pads": [2] * 4, "dilations": [2, 2], "group": 2}),
        ((1, 16, 9, 9), (16, 1, 3, 3), {"auto_pad": "SAME_UPPER", "group": 16}),
        ((1, 24, 30), (16, 24, 5), {"pads": [2, 2]}),
        ((1, 64, 12, 12), (48, 64, 1, 1), {}),
    ],
)
@pytest.mark.parametrize("gpu", [None, "orin"])
def test_a_dynamically_quantised_convolution_is_exact(plain_tern, monkeypatch, gpu, shape, weights, attributes):
    x = noise(*shape) + np.float32(1)
    graph = dynamic_layer(x, np.random.default_rng(0).integers(-128, 128, weights, np.int8), **attributes)
    options = []
    if gpu:
        use_simulator(monkeypatch, gpu)
        options = ["--backend", "cuda"]
    assert np.array_equal(plain_tern.run(graph, {"x": x}, *options)[0], oracle(graph, {"x": x})[0])
    steps = json.loads(plain_tern("plan", plain_tern.save(graph), "--board", "raspberry-pi-5", "--json"))["steps"]
    assert [step["input_type"] for step in steps if step["primitive"] == "conv"] == ["int8"]


def test_a_convolution_whose_integer_sums_pass_the_reach_of_fp32(tern):
    x = np.random.default_rng(0).integers(200, 256, (1, 160, 6, 6)).astype("f")
    x[0, 0, 0, 0] = 255  # So that the levels are these numbers.
    graph = dynamic_layer(x, np.random.default_rng(1).integers(100, 128, (16, 160, 3, 3), np.int8))
    (got,), (want,) = tern.run(graph, {"x": x}), oracle(graph, {"x": x})
    assert want.min() > 2**25
    assert np.array_equal(got, want)


def test_the_recipe_in_the_manual(tern, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    recipe = re.search(r"```python\n(# quantize.py.*?)```", manual, re.S)[1]
    tern.save(network(), "model.onnx")
    (tern.folder / "frames").mkdir()
    for seed in range(4):
        np.save(tern.folder / f"frames/{seed}.npy", noise(1, 3, 16, 16, seed=seed))
    with monkeypatch.context() as patch:
        patch.chdir(tern.folder)
        exec(recipe, {})
    graph = onnx.load(tern.folder / "model-int8.onnx")
    (got,), (want,) = tern.run(graph, INPUTS), oracle(network(), INPUTS)
    assert 0 < np.abs(got - want).max() < 0.05 * np.abs(want).max()


def overflowing():
    """No layer's weights are extreme, so only the data shows it."""
    nodes = [
        node("Conv", [x, w], [y], name=y) for x, w, y in [("x", "u", "fine"), ("fine", "v", "vast"), ("vast", "w", "y")]
    ]
    constants = {
        "u": noise(8, 3, 1, 1) * 10,
        "v": noise(8, 8, 1, 1) * 10,
        "w": noise(4, 8, 1, 1) * np.float32(1e-3),
    }
    return model(nodes, INPUTS, constants)


def test_an_overflow_is_reported_traced_and_mended(plain_tern, monkeypatch):
    use_simulator(monkeypatch, "orin")
    in_fp16 = ["--backend", "cuda", "--precision", "fp16"]
    inputs = {"x": INPUTS["x"] * 200}
    plain_tern.run(overflowing(), inputs, *in_fp16)
    assert json.loads((plain_tern.folder / "out/report.json").read_text())["finite"] is False

    path = plain_tern.save(overflowing())
    given = "--input", plain_tern.folder / "0.npy"
    assert "depart" in plain_tern("compare", path, *given, *in_fp16, status=1)
    report = json.loads(plain_tern.printed("compare", path, *given, *in_fp16, "--json"))
    assert report["tensors"][report["first_departure"]]["node"] == "vast"
    assert "All 3 tensors are within" in plain_tern("compare", path, *given, *in_fp16, "--fp32", "vast")
    plain_tern.run(overflowing(), inputs, *in_fp16, "--fp32", "vast")
    assert json.loads((plain_tern.folder / "out/report.json").read_text())["finite"] is True


def test_a_node_to_keep_must_exist(tern):
    assert "'nowhere'" in tern("plan", tern.save(overflowing()), "--fp32", "nowhere", status=2)
