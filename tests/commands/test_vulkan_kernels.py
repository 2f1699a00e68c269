"""Vulkan's tuned kernels, on whichever driver this machine has."""

import json

import numpy as np
import pytest
from models import assert_same, floats, ints, model, node, noise, one, oracle

FP16 = "--backend", "vulkan", "--precision", "fp16"


def rounded(values):
    return values.astype("f2").astype("f")


def identity(channels):
    return np.eye(channels, dtype="f").reshape(channels, channels, 1, 1)


def inner_layer(x, filters, pads=(1, 1, 1, 1), after=(), weights=None):
    """A 3x3 layer from FP16 to FP16, between two that change nothing."""
    channels = x.shape[1]
    nodes = [node("Conv", "xu", "h"), node("Conv", "hwb", "g", pads=pads), *after]
    nodes.append(node("Conv", [nodes[-1].output[0], "v"], "y"))
    constants = {"u": identity(channels) + np.float32(1e-9), "v": identity(filters) + np.float32(1e-9)}
    constants["w"] = rounded(noise(filters, channels, 3, 3) / np.sqrt(9 * channels, dtype="f"))
    constants |= {} if weights is None else {"w": weights}
    constants["b"] = noise(filters) / np.float32(10)
    return model(nodes, {"x": x}, constants)


def kernels_of(tern, graph, *options):
    return [step["kernel"] for step in json.loads(tern("plan", tern.save(graph), *options, "--json"))["steps"]]


def run_both(tern, graph, x, kernel):
    """`kernel` must be that of the last layer but one."""
    layers = [name for name in kernels_of(tern, graph, *FP16) if name != "copy"]
    assert layers[-2] == kernel
    return tern.run(graph, {"x": x}, *FP16)[0], oracle(graph, {"x": x})[0]


@pytest.mark.parametrize(
    ("shape", "filters", "pads", "kernel", "most_error"),
    [
        ((1, 64, 28, 28), 64, (1, 1, 1, 1), "winograd_4x4", 5e-3),
        ((2, 72, 21, 26), 88, (0, 2, 1, 0), "winograd_4x4", 5e-3),
        ((1, 320, 6, 10), 416, (1, 1, 1, 1), "winograd_2x2", 2e-3),
        ((2, 384, 7, 5), 360, (2, 0, 0, 2), "winograd_2x2", 2e-3),
    ],
)
def test_winograd(plain_tern, shape, filters, pads, kernel, most_error):
    x = rounded(noise(*shape))
    after = [node("Add", "gh", "s"), node("Relu", "s", "r")] if filters == shape[1] else []
    got, want = run_both(plain_tern, inner_layer(x, filters, pads, after), x, kernel)
    assert np.linalg.norm(got - want) < most_error * np.linalg.norm(want)
    assert np.abs(got - want).max() < 20 * most_error


def test_a_hole_or_a_spike_reaches_only_its_windows(plain_tern):
    x = rounded(noise(1, 64, 28, 28))
    x[0, 5, 7, 6] = np.nan
    x[0, 0, 0, -1] = np.inf
    x[0, 9, 14, 14] = 3e3
    x[0, 3, 21, 6] = 6e4  # Its points overflow, and its results do not.
    got, want = run_both(plain_tern, inner_layer(x, 64), x, "winograd_4x4")
    is_finite = np.isfinite(want).all(axis=1)
    assert np.array_equal(np.isfinite(got).all(axis=1), is_finite)
    errors = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
    assert errors[is_finite].max() < 2e-2


@pytest.mark.parametrize("length", [9, 37, 700, 20000])
@pytest.mark.parametrize(
    ("op", "attributes", "kernel"),
    [
        ("Softmax", {}, "_subgroups"),
        ("ReduceMean", {"axes": [1]}, "reduce_subgroups"),
        ("ArgMax", {"axis": 1}, "reduce_subgroups"),
    ],
)
def test_shuffles_give_the_bits_of_the_tree_in_shared_memory(plain_tern, op, attributes, kernel, length):
    graph, inputs = one(op, np.round(noise(5, length), 1), **attributes)
    assert kernel in kernels_of(plain_tern, graph, "--backend", "vulkan")[0]
    shuffled, plain = (plain_tern.run(graph, inputs, "--backend", "vulkan", "--tuning", t) for t in ("rules", "plain"))
    assert_same(shuffled, plain, 0)
    assert_same(shuffled, oracle(graph, inputs))


@pytest.mark.parametrize("shape", [(2, 32, 40, 1), (4, 64, 1, 1)])
def test_a_padded_axis_of_one_pixel(plain_tern, shape):
    """A reshape gives such an axis a stride of 1."""
    x = rounded(noise(shape[0] * shape[2], shape[1]))
    channels = shape[1]
    nodes = [
        node("MatMul", "xm", "r"),
        node("Reshape", ["r", "pixels"], "p"),
        node("Transpose", "p", "t", perm=[0, 2, 1]),
        node("Reshape", ["t", "shape"], "h"),
        node("Conv", "hw", "g", pads=[1] * 4, strides=[2, 1]),
        node("Conv", "gv", "y"),
    ]
    constants = {"m": noise(channels, channels) / 8, "w": noise(32, channels, 3, 3) / 8, "v": noise(8, 32, 1, 1)}
    constants |= {"pixels": ints(shape[0], -1, channels), "shape": ints(*shape)}
    got, want = run_both(plain_tern, model(nodes, {"x": x}, constants), x, "gemm_halves")
    assert np.linalg.norm(got - want) < 3e-3 * np.linalg.norm(want)


def test_tensors_are_rounded_to_the_nearest_fp16(plain_tern):
    powers = np.float32(2) ** np.arange(-8, 8, dtype="f")
    fractions = floats(1 - 2**-24, 1 - 3 * 2**-24, 1 - 2**-12, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-11 + 2**-23)
    x = np.outer(powers, np.concatenate([fractions, -fractions])).reshape(1, 1, 16, 12)
    nodes = [node("Conv", "xu", "h"), node("Conv", "hv", "y")]
    graph = model(nodes, {"x": x}, {"u": np.ones((16, 1, 1, 1), "f"), "v": identity(16)})
    assert np.array_equal(plain_tern.run(graph, {"x": x}, *FP16)[0][:, :1], rounded(x))


def test_small_tiles_do_not_overflow(plain_tern):
    x = rounded(noise(1, 320, 6, 10))
    x[0, 7, 2:4, 2:4] = 3e4
    got, want = run_both(plain_tern, inner_layer(x, 416), x, "winograd_2x2")
    assert np.linalg.norm(got - want) < 2e-3 * np.linalg.norm(want)


def test_a_spike_that_reaches_none_of_its_tile(plain_tern):
    x = rounded(noise(1, 64, 28, 28))
    x[0, 5, 4, 4] = 3e3
    weights = rounded(noise(64, 64, 3, 3) / 24)
    weights[:, 5].reshape(64, 9)[:, :-1] = 0
    got, want = run_both(plain_tern, inner_layer(x, 64, weights=weights), x, "winograd_4x4")
    errors = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
    assert errors.max() < 0.06  # A pixel that is just too large to be redone has 64 times FP16's rounding.


@pytest.mark.parametrize(("height", "width"), [(5, 5), (7, 9), (1, 31)])
def test_large_windows_in_fp16(plain_tern, height, width):
    x = rounded(noise(1, 16, 12, 35))
    weights = rounded(noise(24, 16, height, width) / np.sqrt(16 * height * width, dtype="f"))
    graph = inner_layer(x, 24, (height // 2, width // 2) * 2, weights=weights)
    got, want = run_both(plain_tern, graph, x, "gemm_halves")
    assert np.linalg.norm(got - want) < 3e-3 * np.linalg.norm(want)
