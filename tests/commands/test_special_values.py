"""NaNs, infinities, vast values and roundings stay where the model has them, whatever is fused or transformed."""

import numpy as np
import pytest
from models import assert_same, branch, check, floats, ints, model, node, noise, one, oracle
from onnx import TensorProto


# Each has the shape of the input, the filters, the stride, the groups, and the method that it is meant for.
@pytest.mark.parametrize(
    ("shape", "filters", "stride", "groups", "method"),
    [
        ((1, 32, 8, 20), 40, 1, 1, "winograd 4x4"),
        ((2, 24, 36, 35), 32, 1, 1, "winograd 6x6"),
        ((1, 128, 32, 32), 128, 2, 1, "winograd 4x4"),
        ((1, 32, 24, 24), 32, 1, 8, "winograd"),
        ((1, 256, 12, 12), 256, 1, 1, "winograd"),
    ],
)
@pytest.mark.parametrize("hole", [np.nan, np.inf, 1e9])
def test_a_hole_reaches_only_its_windows(tern, shape, filters, stride, groups, method, hole):
    x = noise(*shape)
    x[-1, 5, 7, 6] = x[0, 0, 0, -1] = hole
    weights = noise(filters, shape[1] // groups, 3, 3) / np.float32(30)
    nodes = [node("Conv", "xw", "y", pads=[1] * 4, strides=[stride] * 2, group=groups)]
    graph = model(nodes, {"x": x}, {"w": weights})
    assert method in tern("plan", tern.save(graph), "--backend", "cpu")
    check(tern, graph, {"x": x}, 1e-3)


def test_empty_windows_beside_full_ones_are_exactly_zero(tern):
    x = np.zeros((1, 16, 48, 48), "f")
    x[:, :, 5:10, 5:10] = np.abs(noise(16, 5, 5))
    graph = model([node("Conv", "xw", "y", pads=[1] * 4)], {"x": x}, {"w": noise(16, 16, 3, 3)})
    assert np.array_equal(tern.run(graph, {"x": x})[0] == 0, oracle(graph, {"x": x})[0] == 0)


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("filler", [-np.inf, np.finfo("f").min])
def test_attention_forgets_what_a_where_hides(tern, queries, filler):
    keys = noise(1, 2, 8, 600)
    keys[..., 400:] = np.nan
    nodes = [node("MatMul", "qk", "s"), node("Where", "hfs", "m"), node("Softmax", "m", "p"), node("MatMul", "pv", "y")]
    inputs = {"q": noise(1, 2, queries, 8), "k": keys, "v": noise(1, 2, 600, 8), "h": np.arange(600) >= 400}
    graph = model(nodes, inputs, {"f": floats(filler)})
    assert "attention" in tern("plan", tern.save(graph), "--backend", "cpu")
    check(tern, graph, inputs)


def test_a_layer_ignores_channels_that_it_does_not_read(tern):
    x = noise(1, 4, 6, 6)
    x[0, 3] = np.nan
    nodes = [node("Gather", "xi", "c", axis=1), node("Conv", "cw", "y")]
    check(tern, model(nodes, {"x": x}, {"i": ints(2, 1, 0), "w": noise(8, 3, 3, 3)}), {"x": x})


@pytest.mark.parametrize("between", [[], [node("Tanh", "s", "s2")], [node("Add", "sx", "s2")]])
def test_a_coarse_rounding_before_a_fine_one(tern, between):
    def rounding(source, result, scale):
        return [
            node("QuantizeLinear", [source, scale, "z"], [f"{result}_levels"]),
            node("DequantizeLinear", [f"{result}_levels", scale, "z"], [result]),
        ]

    nodes = [node("MatMul", "xw", "s"), *(node(n.op_type, n.input, ["t"]) for n in between)]
    nodes += [*rounding("t" if between else "s", "a", "coarse"), *rounding("a", "y", "fine")]
    constants = {"w": noise(16, 16) / 4, "coarse": np.float32(0.5), "fine": np.float32(1 / 32), "z": np.uint8(128)}
    inputs = {"x": noise(4, 16)}
    check(tern, model(nodes, inputs, constants), inputs)


def after_a_choice(*nodes, **constants):
    """`kept` has the rows of `x` whose first value is positive."""
    choice = [node("Gather", ["x", "first"], ["s"], axis=1), node("Greater", ["s", "zero"], ["m"])]
    choice.append(node("Compress", "xm", ["kept"], axis=0))
    return model([*choice, *nodes], {"x": rows(0)}, {"first": np.int64(0), "zero": np.float32(0)} | constants)


def rows(positive):
    x = np.abs(noise(4, 3))
    x[positive:, 0] *= -1
    return x


@pytest.mark.parametrize(
    ("op", "indices"),
    [("Gather", ints(1)), ("Gather", ints(-2)), ("GatherND", ints(1)[None]), ("GatherElements", [[1] * 3])],
)
def test_a_row_that_was_not_kept_is_an_error(tern, op, indices):
    graph = after_a_choice(node(op, ["kept", "i"], "y"), i=indices)
    check(tern, graph, {"x": rows(2)})
    assert "needs a row" in tern.run(graph, {"x": rows(1)}, status=1)


def test_a_row_may_be_missing_in_a_branch_that_is_not_taken(tern):
    best = branch([node("Gather", ["kept", "first"], ["best"])], "best")
    nothing = branch([node("Identity", ["none"], ["nothing"])], "nothing", none=floats(0, 0, 0))
    nodes = [node("Size", ["kept"], "n"), node("Greater", ["n", "first"], "c")]
    graph = after_a_choice(*nodes, node("If", "c", "y", then_branch=best, else_branch=nothing))
    for count in 0, 2:
        check(tern, graph, {"x": rows(count)})


def test_kept_rows_broadcast_against_fixed_ones_as_onnx_says(tern):
    graph = after_a_choice(node("Sub", ["x", "kept"], "y"))
    for count in 1, 4:
        check(tern, graph, {"x": rows(count)})
    assert "needs a row" in tern.run(graph, {"x": rows(2)}, status=1)


def test_a_product_with_a_column_for_each_kept_row(tern):
    graph = after_a_choice(node("Transpose", ["kept"], "t"), node("MatMul", "xt", "y"))
    check(tern, graph, {"x": rows(3)})


def test_only_an_integer_that_is_used_must_fit(tern):
    nodes = [node("Cast", "x", "i", to=TensorProto.INT64), node("Transpose", "i", "t"), node("Where", "ktn", "y")]
    x = floats([1, np.inf], [3, 4])
    graph = model(nodes, {"x": x, "k": x < 9}, {"n": ints(0)})
    check(tern, graph, {"x": x, "k": (x < 9).T})
    assert "does not fit" in tern.run(graph, {"x": x, "k": x < 9}, status=1)


def test_a_loops_spare_trips_may_overflow(tern):
    steps = [node("Mul", ["n", "thousand"], ["next"]), node("Less", ["next", "million"], ["more"])]
    state = {"trip": np.int64(0), "going": np.bool_(True), "n": np.int64(0)}
    body = model(steps, state, {"thousand": np.int64(1000), "million": np.int64(10**6)}, ["more", "next"]).graph
    inputs = {"x": np.array(7)}
    graph = model([node("Loop", "tgx", "y", body=body)], inputs, {"t": np.int64(5), "g": np.bool_(True)})
    check(tern, graph, inputs)


@pytest.mark.parametrize("values", [(1700000001, 1700000003), (-7, 2), (7, -2, 0), (-9, -1, 5), (2**31 - 1,) * 5])
def test_the_mean_of_integers_is_exact(tern, values):
    assert_same(tern.run(*one("ReduceMean", ints(*values))), [ints(int(sum(values) / len(values)))], 0)


def test_integers_that_fp32_would_round_are_reported(tern):
    assert "past 2^24" in tern.run(*one("Pow", ints(2**24 + 3), np.float32(1)), status=1)
    assert "does not fit" in tern.run(*one("Einsum", ints(2 * 10**9, 2 * 10**9), equation="i->"), status=1)
    nodes = [node("Cast", "x", "i", to=TensorProto.INT64), node("Clip", "ilh", "y")]
    graph = model(nodes, {"x": floats(1e12)}, {"l": np.int64(0), "h": np.int64(2**40)})
    assert "does not fit" in tern.run(graph, {"x": floats(1e12)}, status=1)


@pytest.mark.parametrize("mode", ["round_prefer_ceil", "round_prefer_floor"])
def test_nearest_at_an_exact_half(tern, mode):
    x = np.arange(10, dtype="f").reshape(1, 1, 10, 1)
    rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": mode}
    (y,) = tern.run(*one("Resize", x, None, None, ints(1, 1, 24, 1), **rules))
    assert y[0, 0, 18, 0] == (8 if "ceil" in mode else 7)


def test_the_mean_of_a_depth_map(tern):
    depths = np.random.default_rng(0).integers(0, 16000, (480, 640), "i4")
    assert tern.run(*one("ReduceMean", depths))[0].item() == depths.sum(dtype="i8") // depths.size


def test_a_top_k_of_a_missing_row_in_a_branch_that_is_not_taken(tern):
    steps = [node("Gather", ["kept", "first"], ["row"]), node("TopK", ["row", "k"], ["best", "where"])]
    nothing = branch([node("Identity", ["none"], ["nothing"])], "nothing", none=floats(7))
    nodes = [node("Size", ["kept"], "n"), node("Greater", ["n", "first"], "c")]
    graph = after_a_choice(
        *nodes, node("If", "c", "y", then_branch=branch(steps, "best", k=ints(1)), else_branch=nothing)
    )
    check(tern, graph, {"x": rows(0)})
