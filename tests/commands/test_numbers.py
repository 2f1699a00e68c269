"""Numbers that devices hold in fewer bits than the model does: they come out right, or the run or the load says so."""

import json

import numpy as np
import pytest
from models import assert_same, check, floats, ints, model, node, noise, one, oracle
from onnx import TensorProto

BIG = 2**31 - 1


def two(op, a, b, **attributes):
    return model([node(op, "ab", "y", "sum", **attributes)], {"a": a, "b": b}, opset=18), {"a": a, "b": b}


@pytest.mark.parametrize(
    ("op", "fitting", "too_large"),
    [
        ("Mul", (2000, 10**6), (5000, 10**6)),
        ("Mul", (-2, 2**30), (2**16, 2**16)),
        ("Add", (BIG - 1, 1), (BIG, 1)),
        ("Sub", (-BIG, 1), (-BIG, 2)),
        ("Pow", (2, 30), (2, 31)),
        ("Div", (-BIG, -1), (-BIG - 1, -1)),
    ],
)
def test_64_bit_arithmetic_is_right_or_reported(tern, op, fitting, too_large):
    assert_same(*[run(*two(op, ints(3, fitting[0]), ints(2, fitting[1]))) for run in (tern.run, oracle)], 0)
    assert "node 'sum' gave a 64-bit integer" in tern.run(
        *two(op, ints(3, too_large[0]), ints(2, too_large[1])), status=1
    )


@pytest.mark.parametrize(
    "case",
    [
        one("ReduceSum", ints(BIG, 1)),
        one("ReduceProd", ints(2**16, 2**16)),
        one("ReduceSumSquare", ints(2**16)),
        one("CumSum", ints(BIG, 1, -5), np.int64(0)),
        one("Pow", ints(2000), np.int64(3)),
        one("Neg", ints(-BIG - 1)),
        one("Cast", floats(1, 3e9), to=TensorProto.INT64),
        one("Cast", np.uint32([3e9]), to=TensorProto.INT64),
        one("Sub", np.uint64([1]), np.uint64([2])),
        one("BitShift", np.uint64([1]), np.uint64([40]), direction="LEFT"),
        one("ScatterElements", ints(BIG), ints(0), ints(1), reduction="add"),
    ],
    ids=lambda case: case[0].graph.node[0].op_type,
)
def test_other_ways_to_leave_32_bits(tern, case):
    assert "does not fit the 32 bits" in tern.run(*case, status=1)


def test_a_huge_real_may_be_cast_and_then_clipped(tern):
    nodes = [node("Cast", "x", "i", to=TensorProto.INT64), node("Clip", ["i", "low", "high"], "y")]
    inputs = {"x": floats(-1e12, 3, 1e12)}
    check(tern, model(nodes, inputs, {"low": np.int64(0), "high": np.int64(9)}), inputs)


def test_index_arithmetic_that_cannot_overflow_is_not_checked(tern):
    nodes = [node("ArgMax", "x", "i"), node("Mul", ["i", "k"], "j"), node("Add", "ji", "y")]
    path = tern.save(model(nodes, {"x": noise(100)}, {"k": ints(1000)}))
    assert len(json.loads(tern("plan", path, "--backend", "cpu", "--json"))["steps"]) == 2


WORDS = np.uint32([0, 1, 2, 7, 2**31 - 1, 2**31, 2**31 + 5, 3 * 2**30, 2**32 - 2, 2**32 - 1])


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Add", np.add),
        ("Mul", np.multiply),
        ("Div", np.floor_divide),
        ("Mod", np.mod),
        ("Less", np.less),
        ("GreaterOrEqual", np.greater_equal),
        ("Min", np.minimum),
        ("Max", np.maximum),
    ],
)
def test_uint32_is_unsigned(tern, op, function):
    a, b = WORDS[:, None], WORDS[1:]
    for case in [two(op, a, b), one(op, a, b)]:
        np.testing.assert_array_equal(tern.run(*case)[0], function(a, b))


def test_uint32_shifts_casts_and_rankings(tern):
    by = np.uint32([0, 1, 8, 31])[:, None]
    for case, expected in [
        (two("BitShift", WORDS, by, direction="RIGHT"), WORDS >> by),
        (one("Cast", WORDS, to=TensorProto.FLOAT), WORDS.astype("f")),
        (one("Cast", floats(5, 3e9), to=TensorProto.UINT32), [5, 3e9]),
        (one("ReduceMax", WORDS), [2**32 - 1]),
        (one("ArgMin", WORDS[::-1].copy()), [9]),
        (one("TopK", WORDS, ints(2), outputs="yi"), WORDS[:-3:-1]),
    ]:
        np.testing.assert_array_equal(tern.run(*case)[0], expected)


def warnings_of(tern, graph):
    return json.loads(tern("plan", tern.save(graph), "--backend", "cpu", "--json"))["warnings"]


def test_constants_fold_in_double_precision(tern):
    nodes = [node("Sub", "ab", "d"), node("Cast", "d", "f", to=TensorProto.FLOAT), node("Add", "xf", "y")]
    inputs = {"x": floats(0)}
    graph = model(nodes, inputs, {"a": np.array([5_411_932.178]), "b": np.array([5_411_932.0])})
    check(tern, graph, inputs, 1e-6)
    assert warnings_of(tern, graph) == []


def test_what_is_narrowed_is_a_warning(tern):
    assert "input 'x' is float64" in warnings_of(tern, one("Neg", np.zeros(2))[0])[0]
    assert "denormal constant 1" in warnings_of(tern, one("Max", floats(0), floats(1.1e-40))[0])[0]


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("learned", [False, True])
def test_zeros_stay_exact_through_a_convolution(tern, learned, groups):
    mask = np.zeros((1, 32, 24, 24), "f")
    mask[:, :, 5:10, 5:10] = 1
    weights = np.abs(noise(32, 32 // groups, 3, 3)) if learned else np.ones((32, 32 // groups, 3, 3), "f")
    nodes = [
        node("Conv", "xw", "c", pads=[1] * 4, group=groups),
        node("Greater", "cz", "y") if learned else node("Neg", "c", "y"),
    ]
    check(tern, model(nodes, {"x": mask}, {"w": weights, "z": floats(0)}), {"x": mask}, 0)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_learned_layer_before_an_elu_keeps_winograds_method(tern, groups):
    nodes = [node("Conv", "xw", "c", pads=[1] * 4, group=groups), node("Elu", "c", "y")]
    path = tern.save(model(nodes, {"x": noise(1, 32, 24, 24)}, {"w": noise(32, 32 // groups, 3, 3)}))
    assert "winograd" in tern("plan", path, "--backend", "cpu")


def test_a_grid_too_large_to_fold_is_made_at_run_time(plain_tern):
    nodes = [
        node("Expand", ["across", "size"], "a"),
        node("Expand", ["down", "size"], "b"),
        node("Concat", "ab", "g", axis=2),
        node("Reshape", ["g", "rows"], "r"),
        node("Cast", "r", "f", to=TensorProto.FLOAT),
        node("Add", "fx", "y"),
    ]
    constants = {"across": np.arange(2560)[:, None], "down": np.arange(1440)[:, None, None]}
    inputs = {"x": floats(0.5, 0.25)}
    check(plain_tern, model(nodes, inputs, constants | {"size": ints(1440, 2560, 1), "rows": ints(-1, 2)}), inputs)


@pytest.mark.parametrize(("op", "limit", "x"), [("Equal", BIG, 3e9), ("Greater", BIG, 3e9), ("Less", -BIG - 1, -3e9)])
def test_a_saturated_cast_is_not_compared_with_the_end_of_its_range(tern, op, limit, x):
    inputs = {"x": floats(1, x)}
    nodes = [node("Cast", ["x"], ["whole"], to=TensorProto.INT64), node(op, ["whole", "limit"], ["y"])]
    assert "64-bit integer" in tern.run(model(nodes, inputs, {"limit": ints(limit)}), inputs, status=1)
    check(tern, model(nodes, inputs, {"limit": ints(limit // 2)}), inputs)


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_dividing_by_a_constant_zero(tern, zero):
    graph, inputs = one("Div", floats(3, -2, 0), floats(zero))
    np.testing.assert_array_equal(tern.run(graph, inputs)[0], oracle(graph, inputs)[0])
