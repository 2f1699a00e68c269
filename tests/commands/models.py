"""Builds small models, and judges results by ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

node = helper.make_node


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("f")


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, "f")


def model(nodes, inputs, constants=None, outputs=("y",), opset=17):
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for n, v in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    domains = [helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""}]
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset), *domains], ir_version=9)


def one(op, x, *constants, opset=17, outputs=("y",), **attributes):
    """A model of one node, and its inputs. A constant that is None is left out."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    given = {name: value for name, value in zip(names, constants, strict=True) if name}
    return model([node(op, ["x", *names], outputs, **attributes)], {"x": x}, given, outputs, opset), {"x": x}


def oracle(graph, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph.SerializeToString(), options).run(None, inputs)


def assert_same(actual, expected, tolerance=1e-4):
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def check(tern, graph, inputs, tolerance=1e-4):
    assert_same(tern.run(graph, inputs), oracle(graph, inputs), tolerance)


def function(name, inputs, outputs, nodes, opset=17):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, opsets)


def with_functions(graph, *functions):
    graph.functions.extend(functions)
    return graph


def branch(nodes, output, **constants):
    return model(nodes, {}, constants, [output]).graph
