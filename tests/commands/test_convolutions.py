"""Each of the CPU's ways to convolve is chosen where it should be, and agrees with ONNX Runtime."""

import json

import numpy as np
import pytest
from models import assert_same, check, model, node, noise, one, oracle

# Input, filters, kernel, stride, groups, and the method. The deeper Winograd layers transform weights during a run.
LAYERS = [
    ((2, 24, 19, 23), 40, 1, 1, 1, "panels"),
    ((1, 300, 9, 9), 200, 1, 1, 1, "panels"),
    ((2, 3, 45, 37), 20, 7, 2, 1, "panels"),
    ((1, 40, 15, 15), 33, 1, 2, 1, "panels"),
    ((2, 41, 15, 19), 50, 3, 1, 1, "winograd 4x4"),
    ((1, 200, 8, 7), 136, 3, 1, 1, "winograd 4x4"),
    ((2, 43, 35, 41), 37, 3, 1, 1, "winograd 6x6"),
    ((1, 150, 47, 48), 130, 3, 1, 1, "winograd 6x6"),
    ((1, 35, 63, 55), 70, 3, 2, 1, "winograd 4x4"),
    ((1, 170, 31, 32), 180, 3, 2, 1, "winograd 4x4"),
    ((2, 21, 13, 10), 21, 3, 1, 21, "blocks"),
    ((1, 21, 13, 10), 21, 3, 2, 21, "blocks"),
    ((1, 21, 13, 10), 42, 3, 2, 21, "xnnpack"),
    ((1, 40, 12, 12), 40, 3, 2, 2, "panels"),
    ((1, 40, 12, 12), 40, 3, 1, 2, "winograd 6x6"),
    ((2, 48, 23, 30), 48, 3, 1, 12, "winograd 6x6"),
    ((1, 300, 8, 7), 272, 3, 1, 2, "winograd 4x4"),
]


@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
@pytest.mark.parametrize(("shape", "filters", "side", "stride", "groups", "method"), LAYERS)
def test_method(tern, shape, filters, side, stride, groups, method, activation):
    weights = noise(filters, shape[1] // groups, side, side)
    conv = node("Conv", ["x", "w", "b"], ["sums"], strides=[stride] * 2, pads=[side // 2] * 4, group=groups)
    inputs, constants = {"x": noise(*shape)}, {"w": weights / np.sqrt(weights[0].size, dtype="f"), "b": noise(filters)}
    graph = model([conv, node(activation, ["sums"], ["y"])], inputs, constants)
    for use, expected in ("auto", method), ("xnnpack", "xnnpack"):
        board = tern.save(f"[board]\nbackends = cpu\n[cpu]\nthreads = 2\nconvolutions = {use}\n".encode(), "board.ini")
        steps = json.loads(tern("plan", tern.save(graph), "--board", board, "--json"))["steps"]
        assert [step["kernel"] for step in steps if step["primitive"] == "conv"] == [expected]
        assert_same(tern.run(graph, inputs, "--board", board), oracle(graph, inputs))


@pytest.mark.parametrize("seed", range(12))
def test_layers_around_a_large_depthwise_one_run_in_bands(tern, seed):
    draw = np.random.default_rng(seed).integers
    shape, nodes, constants = (1, 8, int(draw(150, 170)), 200), [], {}

    def conv(x, channels, filters, side, groups=1, stride=1, dilation=1):
        name = f"conv{len(nodes)}"
        constants[f"{name}.w"] = noise(filters, channels // groups, side, side, seed=len(nodes)) / (4 * side)
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": draw(0, side, 4).tolist()}
        nodes.append(node("Conv", [x, f"{name}.w"], [name], group=groups, **window))
        return name

    x = conv("x", 8, 40, int(draw(1, 4)))
    x = conv(conv(x, 40, 40, int(draw(2, 6)), 40, int(draw(1, 3)), int(draw(1, 3))), 40, 96, 1)
    y = conv(conv(x, 96, 96, 3, 96), 96, 7, 1)  # This chain starts where the first ends.
    inputs = {"x": noise(*shape)}
    inputs["residual"] = noise(*oracle(model(nodes, inputs, constants, [y]), inputs)[0].shape)
    graph = model([*nodes, node("Add", [y, "residual"], ["y"])], inputs, constants)
    steps = json.loads(tern("plan", tern.save(graph), "--backend", "cpu", "--json"))["steps"]
    assert sum(step["primitive"] == "conv" for step in steps) >= 3 * 4 + 2 * 2
    assert_same(tern.run(graph, inputs, "--backend", "cpu"), oracle(graph, inputs))


@pytest.mark.parametrize(("channels", "bands"), [(16, 2), (160, 1)])
def test_a_deep_layer_is_not_repeated_where_bands_meet(plain_tern, channels, bands):
    nodes = [
        node("Conv", ["x", "expand"], ["wide"], name="expand"),
        node("Conv", ["wide", "depthwise"], ["filtered"], group=960, dilations=[4, 4], pads=[4] * 4),
        node("Conv", ["filtered", "project"], ["y"], name="project"),
    ]
    inputs = {"x": noise(1, channels, 32, 32)}
    constants = {"expand": noise(960, channels, 1, 1), "depthwise": noise(960, 1, 3, 3), "project": noise(8, 960, 1, 1)}
    graph = model(nodes, inputs, {name: weights / 16 for name, weights in constants.items()})
    steps = json.loads(plain_tern("plan", plain_tern.save(graph), "--backend", "cpu", "--json"))["steps"]
    names = [step["name"] for step in steps if step["primitive"] == "conv"]
    assert (names.count("expand"), names.count("project")) == (bands, 2)
    assert_same(plain_tern.run(graph, inputs, "--backend", "cpu"), oracle(graph, inputs))


@pytest.mark.parametrize("seed", range(24))
def test_pools_and_filters_on_a_few_channels(tern, seed):
    draw = np.random.default_rng(seed)
    channels, kernel = int(draw.integers(1, 4)), draw.integers(1, 8, 2)
    x = noise(2, channels, 37, 70, seed=seed)
    window = {
        "kernel_shape": kernel.tolist(),
        "strides": draw.integers(1, 4, 2).tolist(),
        "pads": draw.integers(0, np.tile(kernel, 2)).tolist(),
    }
    if seed % 3 == 0:
        groups = int(draw.choice([1, channels]))
        weights = noise(groups * int(draw.integers(1, 4)), channels // groups, *kernel)
        graph, inputs = one(
            "Conv", x, weights, noise(len(weights)), group=groups, dilations=draw.integers(1, 3, 2).tolist(), **window
        )
    elif seed % 3 == 1:
        graph, inputs = one("MaxPool", x - 3, ceil_mode=seed % 2, **window)
    else:
        graph, inputs = one("AveragePool", x, count_include_pad=seed % 2, **window)
    check(tern, graph, inputs)
    assert "planes" in tern("plan", tern.save(graph), "--backend", "cpu")
