"""A model past each limit of docs/operators.md, and sizes whose arithmetic would overflow."""

import os
import resource
import subprocess

import numpy as np
import pytest
from conftest import PLAIN_COMMAND
from models import check, floats, function, ints, model, node, noise, one, with_functions

X = {"x": noise(2)}
PIXEL = noise(1, 1, 1, 1)


def chain(op, count, *others, first="x", **attributes):
    names = [first, *map(str, range(count - 1)), "y"]
    return [node(op, [names[i], *others], [names[i + 1]], **attributes) for i in range(count)]


def shaped(graph, *shape):
    dims = graph.graph.input[0].type.tensor_type.shape.dim
    del dims[:]
    for size in shape:
        dims.add(dim_value=size)
    return graph


def nested_branches(depth):
    """Built in place, since protobuf will not copy a message this deep."""
    graph = model([], X, {"c": True})
    inner = graph.graph
    for _ in range(depth):
        inner = inner.node.add(op_type="If", input=["c"], output=["y"]).attribute.add(name="then_branch").g
        inner.output.add(name="y")
    inner.node.append(node("Neg", "x", "y"))
    return graph


def doubling_calls(depth):
    functions = [function(f"F{i}", "x", "y", chain(f"F{i + 1}", 2, domain="local")) for i in range(depth)]
    last = function(f"F{depth}", "x", "y", chain("Neg", 1))
    return with_functions(model(chain("F0", 1, domain="local"), X), *functions, last)


def endless_calls():
    calls = chain("F", 1, domain="local")
    return with_functions(model(calls, X), function("F", "x", "y", calls))


def recurrent(steps, layers=1):
    """The clip makes it unroll."""
    nodes = [node("LSTM", ["x", "w", "r"], [f"y{i}"], clip=9.0) for i in range(layers)]
    weights = {"w": noise(1, 8, 2), "r": noise(1, 8, 2)}
    return shaped(model(nodes, X, weights, [f"y{i}" for i in range(layers)]), steps, 1, 2)


def folding(nodes, shape, **constants):
    return model([node("ConstantOfShape", ["shape"], ["c"]), *nodes], {}, {"shape": ints(*shape), **constants})


FOLDING = "limit on constant folding"
PAST_A_LIMIT = {
    "nodes": (lambda: model(chain("Neg", 65_537), X), "limit of 65536 nodes"),
    "nodes_in_calls": (lambda: doubling_calls(30), "limit of 65536 nodes"),
    "attributes": (lambda: one("Neg", X["x"], **{f"a{i}": i for i in range(65)})[0], "limit of 64 attributes"),
    "nested_branches": (lambda: nested_branches(33), "limit of 32 deep"),
    "endless_calls": (endless_calls, "limit of 32 deep"),
    "input_rank": (lambda: one("Neg", noise(*[1] * 9))[0], "the limit is 8"),
    "result_rank": (lambda: one("Unsqueeze", noise(*[1] * 8), ints(0))[0], "more than 8 axes"),
    "input_elements": (lambda: shaped(one("Neg", X["x"])[0], 2**16, 2**15), "2147483647 elements"),
    "result_elements": (lambda: one("Expand", X["x"], ints(2**30, 2))[0], "2147483647 elements"),
    "elements_past_64_bits": (lambda: shaped(one("Neg", X["x"])[0], *[2**32] * 4), "2147483647 elements"),
    "window_span": (lambda: one("Conv", PIXEL, PIXEL, pads=[2**31 - 1] * 4, strides=[2**30] * 2)[0], "window spans"),
    "window_taps": (lambda: one("MaxPool", PIXEL, kernel_shape=[2**16] * 2, pads=[2**15] * 4)[0], "65536x65536"),
    "phases": (lambda: one("ConvTranspose", PIXEL, PIXEL, strides=[128, 129])[0], "the limit is 16384"),
    "time_steps": (lambda: recurrent(4097), "the limit is 4096"),
    "operations": (lambda: model([node("Sum", ["x"] * 131_074, "y")], X), "more than 131072 operations"),
    "unrolled_layers": (lambda: recurrent(4096, 50), "fewer time steps"),
    "memory_to_decode": (lambda: one("Neg", X["x"], list=[""] * 2_200_000)[0], "limit on memory"),
    "memory_to_import": (lambda: model(chain("Selu", 60_000), X), "limit on memory"),
    "one_large_softmax": (lambda: folding([node("Softmax", "c", "y")], [9999, 9999]), FOLDING),
    "many_small_sums": (lambda: folding(chain("Add", 999, "c", first="c"), [500, 500]), FOLDING),
    "many_small_sorts": (lambda: folding(chain("TopK", 999, "k", first="c"), [500], k=ints(500)), FOLDING),
    "many_small_windows": (lambda: folding(chain("LRN", 999, first="c", size=99), [1, 99, 99]), FOLDING),
    "range": (lambda: model([node("Range", "abc", "y")], {}, {"a": 0, "b": 2**31 - 1, "c": 1}), FOLDING),
    "resize_tables": (lambda: one("Resize", X["x"], None, floats(1e9))[0], FOLDING),
}


def refusal_within_caps(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (3, 3))  # One second, with room for a slow machine.

    command = [PLAIN_COMMAND, "plan", path, "--board", "generic", "--backend", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, check=False)
    assert done.returncode == 3, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_past_a_limit(tern, name):
    make, text = PAST_A_LIMIT[name]
    assert text in refusal_within_caps(tern.save(make()))


def test_past_the_file_size(tern):
    path = tern.save(one("Neg", X["x"])[0])
    os.truncate(path, 2**31)
    assert "the limit is 2147483647" in refusal_within_caps(path)


@pytest.mark.parametrize(
    "make", [lambda: model(chain("Neg", 65_536), X), lambda: nested_branches(32), lambda: recurrent(4096)]
)
def test_at_a_limit(plain_tern, make):
    assert "map" in plain_tern("plan", plain_tern.save(make()), "--backend", "cpu")


@pytest.mark.parametrize("alpha", [1e27, -np.inf, np.nan])
def test_a_real_attribute_that_no_integer_holds(tern, alpha):
    assert "not defined on uint8" in tern.run(*one("Celu", np.uint8([1]), alpha=alpha), status=3)


def test_a_crowd_of_live_tensors(tern):
    """More are live at once than the planner searches among."""
    slopes = np.linspace(0, 1, 700, dtype="f")
    nodes = [node("LeakyRelu", ["x"], [f"t{i}"], alpha=slope) for i, slope in enumerate(slopes.tolist())]
    nodes += [node("Softmax", [f"t{i}"], [f"u{i}"]) for i in range(len(slopes))]
    inputs = {"x": noise(2, 5)}
    check(tern, model([*nodes, node("Sum", [n.output[0] for n in nodes[len(slopes) :]], ["y"])], inputs), inputs)


def test_weights_pay_for_their_own_folding(plain_tern):
    nodes = chain("Neg", 7, first="w")  # Past what a model without weights may do.
    (y,) = plain_tern.run(model(nodes, {}, {"w": np.ones(1 << 20, "f")}), {})
    assert (y == -1).all()


@pytest.mark.parametrize(
    ("op", "shape", "weights"),
    [
        ("Conv", (1, 48, 48, 48), (48, 48, 5, 5)),
        ("ConvTranspose", (1, 48, 48, 48), (48, 48, 5, 5)),
        ("MatMul", (700, 200), (200, 700)),
    ],
)
def test_a_layer_too_costly_to_fold_runs_on_the_device(tern, op, shape, weights):
    graph = model([node(op, "cw", "y")], {}, {"c": noise(*shape), "w": noise(*weights, seed=1) / 32})
    assert "0 steps" not in tern("plan", tern.save(graph))
    check(tern, graph, {})
