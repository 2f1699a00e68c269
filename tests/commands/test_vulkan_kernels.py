"""Vulkan's tuned kernels, on whichever driver this machine has."""

import json

import numpy as np
import pytest
from models import assert_same, model, node, noise, one, oracle

FP16 = "--backend", "vulkan", "--precision", "fp16"


def rounded(values):
    return values.astype("f2").astype("f")


def identity(channels):
    return np.eye(channels, dtype="f").reshape(channels, channels, 1, 1)


def inner_layer(x, filters, pads=(1, 1, 1, 1), after=()):
    """A 3x3 layer from FP16 to FP16, between two that change nothing."""
    channels = x.shape[1]
    nodes = [node("Conv", "xu", "h"), node("Conv", "hwb", "g", pads=pads), *after]
    nodes.append(node("Conv", [nodes[-1].output[0], "v"], "y"))
    constants = {"u": identity(channels) + np.float32(1e-9), "v": identity(filters) + np.float32(1e-9)}
    constants["w"] = rounded(noise(filters, channels, 3, 3) / np.sqrt(9 * channels, dtype="f"))
    constants["b"] = noise(filters) / np.float32(10)
    return model(nodes, {"x": x}, constants)


def kernels_of(tern, graph, *options):
    return [step["kernel"] for step in json.loads(tern("plan", tern.save(graph), *options, "--json"))["steps"]]


def run_both(tern, graph, x, kernel):
    assert kernel in kernels_of(tern, graph, *FP16)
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
