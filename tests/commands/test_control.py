"""Functions, branches and loops, which are spelled out at load."""

import numpy as np
import pytest
from models import assert_same, branch, check, function, ints, model, node, noise, with_functions
from onnx import AttributeProto, helper

X = {"x": noise(2, 3)}


def referring(op, inputs, outputs, **references):
    result = node(op, inputs, outputs)
    for name, outer in references.items():
        result.attribute.add(name=name, ref_attr_name=outer, type=AttributeProto.FLOAT)
    return result


def nested_calls():
    inner = function("Leak", ["x"], ["y"], [referring("LeakyRelu", ["x"], ["y"], alpha="slope")])
    inner.attribute_proto.append(helper.make_attribute("slope", 0.25))
    passing = referring("Leak", ["a"], ["t"], slope="steepness")
    passing.domain = "local"
    outer = function("Block", ["a", "b"], ["y", "x"], [passing, node("Add", ["t", "b"], ["y"]), node("Neg", "t", "x")])
    outer.attribute.append("steepness")
    calls = [
        node("Block", ["x", "w"], ["t", "a"], domain="local", steepness=3.0),
        node("Block", ["t", "a"], ["b"], domain="local"),
        node("Leak", ["b"], ["y"], domain="local"),
    ]
    return with_functions(model(calls, X, {"w": noise(3)}), outer, inner)


def test_calls_pass_attributes_on_and_keep_their_names_apart(tern):
    first = np.where(X["x"] < 0, 3 * X["x"], X["x"])
    y = first + noise(3)
    y = np.where(y < 0, y / 4, y) - first
    assert_same(tern.run(nested_calls(), X), [np.where(y < 0, y / 4, y)])


def test_an_input_that_a_call_leaves_out_is_absent(tern):
    bounded = function("Bound", ["x", "low", "high"], ["y"], [node("Clip", ["x", "low", "high"], ["y"])])
    calls = [node("Bound", ["x", "", "c"], ["y"], domain="local"), node("Bound", ["x", "c"], ["z"], domain="local")]
    graph = with_functions(model(calls, X, {"c": np.float32(0.1)}, ["y", "z"]), bounded)
    assert_same(tern.run(graph, X), [np.minimum(X["x"], np.float32(0.1)), np.maximum(X["x"], np.float32(0.1))])


def test_overloads_and_a_functions_own_opset(tern):
    old, new = (function("F", ["x"], ["y"], [node("Softmax", "x", "y", axis=0)], opset) for opset in (11, 17))
    calls = [node("F", ["x"], [name], domain="local") for name in "yz"]
    new.overload = calls[1].overload = "new"
    powers = np.exp(X["x"])
    graph = with_functions(model(calls, X, outputs="yz"), old, new)
    assert_same(tern.run(graph, X), [powers / powers.sum(), powers / powers.sum(0)])


def test_unknown_operators_in_functions_are_listed_with_the_rest(tern):
    odd = function("F", ["x"], ["y"], [node("MaxRoiPool", "x", "y")])
    graph = with_functions(model([node("F", "x", "t", domain="local"), node("Unique", "t", "y")], X), odd)
    assert "operators: Unique, MaxRoiPool" in tern.run(graph, X, status=3)


def test_a_reference_hides_an_attributes_own_value(tern):
    plugin = node("Plugin", "xxx", "y")
    plugin.attribute.add(name="name", s=b"DCNv2", ref_attr_name="absent")
    graph = with_functions(model([node("F", "x", "y", domain="local")], X), function("F", "x", "y", [plugin]))
    assert "unsupported operator: Plugin" in tern.run(graph, X, status=3)


def test_a_fault_in_a_function_names_the_call(tern):
    bad = function("F", ["x"], ["y"], [node("MatMul", "xx", "y", name="product")])
    graph = with_functions(model([node("F", "x", "y", name="block", domain="local")], X), bad)
    assert "node 'block/product' (MatMul)" in tern.run(graph, X, status=3)
    graph.graph.node[0].input.append("x")
    assert "has 2 inputs and 1 outputs, but its body has 1 and 1" in tern.run(graph, X, status=3)


def squeeze_if_single(rows):
    """As PyTorch exports squeeze(0). The inner branch reads `later`, from two graphs up."""
    inner = node(
        "If",
        ["single"],
        ["squeezed"],
        then_branch=branch([node("Squeeze", ["later", "zero"], ["a"])], "a", zero=ints(0)),
        else_branch=branch([node("Identity", ["x"], ["b"])], "b"),
    )
    otherwise = branch([node("Abs", ["x"], ["c"])], "c")
    nodes = [
        node("Shape", ["x"], ["rows"], end=1),
        node("Equal", ["rows", "one"], ["single"]),
        node("Neg", ["x"], ["later"]),
        node("If", ["single"], ["y"], then_branch=branch([inner], "squeezed"), else_branch=otherwise),
    ]
    inputs = {"x": noise(rows, 3)}
    return model(nodes, inputs, {"one": ints(1)}), inputs


@pytest.mark.parametrize("rows", [1, 2])
def test_a_branch_on_a_shape(tern, rows):
    graph, inputs = squeeze_if_single(rows)
    for _ in range(2):
        assert_same(tern.run(graph, inputs), [-inputs["x"][0] if rows == 1 else abs(inputs["x"])])
        graph.graph.node.reverse()


def test_only_the_branch_that_is_taken_must_be_supported(tern):
    choice = node("If", "c", "y", then_branch=branch([], "x"), else_branch=branch([node("Unique", "x", "d")], "d"))
    assert_same(tern.run(model([choice], X, {"c": True}), X), [X["x"]])
    assert "unsupported operator: Unique" in tern.run(model([choice], X, {"c": False}), X, status=3)
    inputs = X | {"c": np.array(True)}
    assert "unsupported operator: Unique" in tern.run(model([choice], inputs), inputs, status=3)
    assert_same(tern.run(model([choice], inputs), X, "--constant", "c=1"), [X["x"]])


def branch_on_data(which):
    """The sides differ in length, and the one that is not taken is all NaN."""
    sides = [
        [node("Sqrt", "x", "a")],
        [node("Neg", "x", "n"), node("Sqrt", "n", "s"), node("Concat", "ss", "b", axis=0)],
    ]
    inputs = {"x": abs(X["x"]) * np.float32(1 if which else -1), "c": np.array(which)}
    choice = node("If", "c", "y", then_branch=branch(sides[0], "a"), else_branch=branch(sides[1], "b"))
    return model([choice], inputs), inputs


@pytest.mark.parametrize("which", [False, True])
def test_a_branch_on_the_data(tern, which):
    check(tern, *branch_on_data(which))


def doubling(trips, limit):
    """Doubles x while its sum stays under a limit, and keeps each trip's result."""
    nodes = [
        node("Add", "ss", "t"),
        node("Neg", "t", "u"),
        node("ReduceSum", "t", ["sum"], keepdims=0),
        node("Less", ["sum", "limit"], ["again"]),
    ]
    body = model(nodes, {"i": np.int64(0), "go": np.bool_(True), "s": X["x"]}, {}, ["again", "t", "u"]).graph
    inputs = {"x": abs(X["x"])}
    constants = {"go": True, "limit": np.float32(limit), "trips": np.int64(trips)}
    return model([node("Loop", ["trips", "go", "x"], "yz", body=body)], inputs, constants, "yz"), inputs


@pytest.mark.parametrize("limit", [0, 30, 1e9])
def test_a_loop_that_the_data_may_end(tern, limit):
    check(tern, *doubling(6, limit))


def test_a_loop_without_a_bound_is_refused(tern):
    assert "trip count of at most 4096" in tern.run(*doubling(2**40, 30), status=3)


def running_sum(length=5, **attributes):
    body = model([node("Add", "se", "t"), node("Abs", "t", "u")], {"s": noise(3), "e": noise(3)}, {}, "tu").graph
    inputs = {"x": noise(3), "w": noise(3, length)}
    scan = node("Scan", "xw", "yz", body=body, num_scan_inputs=1, scan_input_axes=[1], **attributes)
    return model([scan], inputs, outputs="yz"), inputs


def test_a_scan(tern):
    check(tern, *running_sum())
    check(tern, *running_sum(scan_input_directions=[1], scan_output_directions=[1], scan_output_axes=[1]))
    assert "limit of 4096 trips" in tern.run(*running_sum(4097), status=3)


def reordered_sequence():
    nodes = [
        node("SplitToSequence", "x", "s", axis=1),
        node("SequenceAt", ["s", "last"], "e"),
        node("SequenceInsert", ["s", "e", "first"], "t"),
        node("ConcatFromSequence", "t", "y", axis=1),
    ]
    return model(nodes, X, {"first": np.int64(0), "last": np.int64(-1)}), X


def test_sequences_fold_away(tern):
    check(tern, *reordered_sequence())
