"""Operators that become several primitives: endings on counted rows, volumes, spectra, and ONNX Runtime's fusions."""

import numpy as np
import pytest
from models import check, floats, ints, model, node, noise, one
from onnx import helper, numpy_helper

MS = {"domain": "com.microsoft"}


def after_threshold(nodes, constants=None, outputs="y", threshold=0.0):
    """`rows` is the rows of x whose score passes, and `kept` their scores."""
    inputs = {"x": noise(12, 4), "scores": noise(12)}
    start = [
        node("Greater", ["scores", "threshold"], ["good"]),
        node("Compress", ["x", "good"], ["rows"], axis=0),
        node("Compress", ["scores", "good"], ["kept"], axis=0),
    ]
    constants = {"threshold": np.float32(threshold), **(constants or {})}
    return model(start + nodes, inputs, constants, outputs), inputs


def capped_topk(cap):
    nodes = [
        node("Shape", ["kept"], ["count"]),
        node("Min", ["count", "cap"], ["k"]),
        node("TopK", ["kept", "k"], ["z", "order"]),
        node("Gather", ["rows", "order"], ["y"]),
    ]
    return after_threshold(nodes, {"cap": ints(cap)}, "yz")


def run_time_weights(op, x, w, **attributes):
    inputs = {"x": noise(*x), "w": noise(*w)}
    return model([node(op, "xw", "y", **attributes)], inputs), inputs


def fused(op, x, *constants, **attributes):
    return one(op, x, *constants, **MS, **attributes)


def sparse_weights():
    graph, inputs = model([node("MatMul", "xw", "y")], {"x": noise(2, 3)}), {"x": noise(2, 3)}
    values, places = numpy_helper.from_array(floats(2, -3), "w"), numpy_helper.from_array(ints(1, 10))
    graph.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3, 4]))
    return graph, inputs


VOLUME = noise(2, 4, 5, 6, 7)
CASES = {
    "topk_under_its_cap": capped_topk(100),
    "topk_at_its_cap": capped_topk(3),
    "concat_of_counted_rows": after_threshold([node("Concat", ["rows", "x", "rows"], "y", axis=0)]),
    "concat_of_no_rows": after_threshold([node("Concat", ["rows", "x"], "y", axis=0)], threshold=9),
    "mean_of_counted_rows": after_threshold([node("ReduceMean", ["rows"], "y", axes=[0])]),
    "least_of_counted_rows": after_threshold([node("ReduceMin", ["kept"], "y")]),
    "softmax_of_counted_rows": after_threshold([node("Softmax", ["kept"], "y")]),
    "weights_at_run_time": run_time_weights("Conv", (1, 4, 9, 9), (3, 4, 4, 4), strides=[2, 1], pads=[1, 0, 0, 2]),
    "correlation_by_channel": run_time_weights("Conv", (1, 8, 9, 9), (8, 1, 5, 5), group=8),
    "conv_3d": one("Conv", VOLUME, noise(6, 2, 3, 2, 3), noise(6), group=2, strides=[2, 1, 2], pads=[1, 0, 1, 0, 1, 1]),
    "conv_3d_dilated": one("Conv", VOLUME, noise(3, 4, 2, 2, 2), dilations=[3, 2, 1]),
    "conv_transpose_3d": one("ConvTranspose", VOLUME, noise(4, 3, 3, 3, 3), noise(3), strides=[2] * 3, pads=[1] * 6),
    "max_pool_3d": one("MaxPool", VOLUME, kernel_shape=[2, 3, 2], strides=[2, 2, 2]),
    "grid_sample_3d": one("GridSample", VOLUME, noise(2, 3, 2, 4, 3), opset=20),
    "dft": one("DFT", noise(2, 20, 2), axis=1),
    "inverse_dft": one("DFT", noise(2, 12, 2), axis=1, inverse=1),
    "stft": one("STFT", noise(1, 100, 1), np.int64(8), np.hanning(16).astype("f"), onesided=1),
    "determinant": one("Det", noise(3, 4, 4)),
    "inverse": fused("Inverse", noise(2, 3, 3) + 3 * np.eye(3, dtype="f")),
    "inverse_needs_a_pivot": fused("Inverse", floats([0, 2], [1, 0])),
    "fused_conv": fused("FusedConv", noise(1, 4, 5, 5), noise(3, 4, 3, 3), noise(3), activation="Relu"),
    "fused_matmul": fused("FusedMatMul", noise(2, 4, 3), noise(5, 4), transA=1, transB=1, alpha=0.5),
    "bias_gelu": fused("BiasGelu", noise(2, 3, 8), noise(8)),
    "skip_norm": fused("SkipLayerNormalization", noise(1, 3, 8), noise(1, 3, 8, seed=1), noise(8), noise(8, seed=1)),
    "multi_head": fused("MultiHeadAttention", noise(1, 3, 8), noise(1, 5, 8), noise(1, 5, 8, seed=1), num_heads=2),
    "sparse_weights": sparse_weights(),
}


@pytest.mark.parametrize("name", CASES)
def test_against_onnx_runtime(tern, name):
    check(tern, *CASES[name])


def test_every_cause_is_named_at_once(tern):
    inputs = {"x": noise(2, 3), "size": ints(3, 2)}
    nodes = [
        node("Reshape", ["x", "size"], "y", name="open"),
        node("MatMul", "xx", "z", name="misfit"),
        node("Unique", "x", "u"),
    ]
    message = tern.run(model(nodes, inputs, outputs="yzu"), inputs, status=3)
    assert all(part in message for part in ["'open'", "--constant size=", "'misfit'", "Unique"])


@pytest.mark.parametrize("as_file", [False, True])
def test_a_constant_input_decides_a_shape(tern, as_file):
    x = noise(2, 3)
    graph = model([node("Reshape", ["x", "size"], "y")], {"x": x, "size": ints(0, 0)})
    np.save(tern.folder / "size.npy", ints(3, 2))
    (y,) = tern.run(graph, {"x": x}, "--constant", f"size={tern.folder / 'size.npy' if as_file else '3,2'}")
    assert np.array_equal(y, x.reshape(3, 2))
    assert "whole numbers" in tern.run(graph, {"x": x}, "--constant", "size=1.5,4", status=2)
    assert "3 numbers" in tern.run(graph, {"x": x}, "--constant", "size=1,2,3", status=2)


def draws(tern, op, x, *options, **attributes):
    return tern.run(*one(op, x, **attributes), *options)[0]


def test_draws_follow_the_seed(tern):
    first, again, other = (draws(tern, "RandomUniformLike", noise(50), "--seed", seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.isin(first, other).any()


def test_draws_have_their_distributions(tern):
    uniform = draws(tern, "RandomUniformLike", noise(200, 200), low=-1.0, high=3.0)
    assert np.abs(np.histogram(uniform, 4, (-1, 3))[0] / uniform.size - 0.25).max() < 0.01
    assert abs(np.corrcoef(uniform[1:].ravel(), uniform[:-1].ravel())[0, 1]) < 0.02
    normal = draws(tern, "RandomNormalLike", noise(200, 200), mean=2.0, scale=3.0)
    assert [normal.mean(), normal.std()] == pytest.approx([2, 3], abs=0.05)
    chances = floats([0.1, 0.6, 0.3])
    choices = draws(tern, "Multinomial", np.log(chances), sample_size=20000)
    assert np.bincount(choices[0]) / choices.size == pytest.approx(chances[0], abs=0.015)
