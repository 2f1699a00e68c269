"""--shape given several times for an input, and --most-batch."""

import json

import numpy as np
import pytest
from models import assert_same, model, node, noise, oracle


def opened(graph):
    for declared in graph.graph.input:
        for axis in 0, 2, 3:
            declared.type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    return graph


def layers(channels):
    """3x3 layers at both strides, whose best method on the CPU changes with the size."""
    weights = {name: noise(channels, channels, 3, 3, seed=seed) / channels for seed, name in enumerate("abc")}
    nodes = [
        node("Conv", ["x", "a"], ["p"], pads=[1] * 4),
        node("Conv", ["p", "b"], ["q"], pads=[1] * 4, strides=[2, 2]),
        node("Conv", ["q", "c"], ["y"], pads=[1] * 4),
    ]
    return opened(model(nodes, {"x": noise(1, channels, 8, 8)}, weights))


def shape_options(channels, sides):
    return [word for side in sides for word in ("--shape", f"x=1x{channels}x{side}x{side}")]


@pytest.mark.parametrize("sides", [(2, 24, 5, 14), (24, 2, 14, 5)])
@pytest.mark.parametrize("channels", [24, 136])
def test_each_plan_is_right_on_weights_that_another_packed(tern, channels, sides):
    graph = layers(channels)
    for side in sides[1:]:
        x = noise(1, channels, side, side)
        x[0, 0, 0, 0] = np.nan  # So that a tile of Winograd's is also done directly.
        assert_same(tern.run(graph, {"x": x}, *shape_options(channels, sides)), oracle(graph, {"x": x}), 1e-3)


def test_the_plan_counts_the_weights_once(tern):
    path = tern.save(layers(256))

    def planned(*sides):
        return json.loads(tern("plan", path, "--backend", "cpu", "--json", *shape_options(256, sides)))

    small, large, both = planned(2), planned(14), planned(2, 14)
    assert [plan["inputs"][0]["shape"][2] for plan in both["plans"]] == [2, 14]
    assert {step["kernel"] for step in small["steps"]} != {step["kernel"] for step in large["steps"]}
    assert both["weight_bytes"] == small["weight_bytes"]
    assert both["io_bytes"] == small["io_bytes"] + large["io_bytes"]


def test_a_file_chooses_the_batch(tern):
    graph, inputs = layers(8), {"x": noise(3, 8, 6, 6)}
    assert_same(tern.run(graph, inputs, "--most-batch", 4), oracle(graph, inputs))
    assert_same(tern.run(graph, inputs, "--most-batch", 4, "--shape", "x=Nx8x6x6"), oracle(graph, inputs))
    assert "fits none of the plans" in tern.run(graph, inputs, "--most-batch", 2, status=2)
    options = "--shape", "x=Nx8x6x6", "--most-batch", 4, "--batch", 2
    assert json.loads(tern("plan", tern.save(graph), "--json", *options))["outputs"][0]["shape"] == [2, 8, 3, 3]


def test_mistakes_are_named(tern):
    graph = opened(model([node("Add", ["x", "z"], ["y"])], {"x": noise(1, 1, 2, 2), "z": noise(1, 1, 2, 2)}))
    path, x, z = tern.save(graph), ["--shape", "x=1x1x2x2"], ["--shape", "z=1x1x2x2"]
    assert "give it one, or as many" in tern("plan", path, *x * 3, *z * 2, status=2)
    assert "in plan 1, " in tern("plan", path, *x, "--shape", "x=1x1x3x3", *z, status=3)
    assert "--most-batch" in tern("plan", path, *x, *z, "--batch", 2, status=2)
