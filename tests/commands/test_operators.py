"""The importer against ONNX Runtime, on forms that ONNX's own one-node tests leave out."""

import itertools
import json

import numpy as np
import pytest
from models import assert_same, check, floats, ints, model, node, noise, one, oracle

IMAGE = noise(2, 4, 6, 7)
BYTES = (abs(IMAGE) * 60).astype(np.uint8)
CASES = {
    "conv_1d": one("Conv", noise(2, 4, 9), noise(6, 2, 3), noise(6), group=2, strides=[2], pads=[2, 1]),
    "conv_same_lower": one("Conv", IMAGE, noise(3, 4, 2, 4), auto_pad="SAME_LOWER", strides=[2, 1]),
    "conv_transpose_grouped": one("ConvTranspose", IMAGE, noise(4, 3, 3, 2), noise(6), group=2, strides=[2, 3]),
    "conv_transpose_1d": one("ConvTranspose", noise(1, 3, 5), noise(3, 2, 4), strides=[2], output_padding=[1]),
    "conv_transpose_narrower_than_its_stride": one(
        "ConvTranspose", noise(3, 2, 1, 1), noise(2, 2, 7, 7), noise(2), strides=[4, 3], pads=[2, 3, 3, 3]
    ),
    "conv_transpose_same": one("ConvTranspose", IMAGE, noise(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    "max_pool_1d": one("MaxPool", noise(1, 3, 10), kernel_shape=[3], strides=[2], ceil_mode=1),
    "old_softmax": one("Softmax", IMAGE, axis=2, opset=9),
    "old_clip": one("Clip", IMAGE, max=0.5, opset=7),
    "old_slice": one("Slice", IMAGE, starts=[1, -3], ends=[3, 99], axes=[1, 3], opset=9),
    "old_pad": one("Pad", IMAGE, pads=[0, 1, -1, 2, 0, 0, 1, -2], value=3.0, opset=9),
    "old_topk": one("TopK", IMAGE, k=2, axis=1, opset=9, outputs=("y", "i")),
    "old_upsample": one("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    "old_resize_down": one("Resize", IMAGE, floats(1, 1, 0.6, 0.6), opset=10),
    "resize_channels_last": one("Resize", IMAGE, None, floats(1, 2, 1.5, 1), mode="linear"),
    "resize_1d": one("Resize", noise(1, 2, 5), None, None, ints(1, 2, 8), mode="linear"),
    "resize_integers": one("Resize", (IMAGE * 9).astype(np.int32), None, floats(1, 1, 2, 3)),
    "reduce_scattered_axes": one("ReduceMean", IMAGE, axes=[0, 2], keepdims=0),
    "gather_uneven": one("Gather", IMAGE, ints(5, -1, 0, 0).reshape(2, 2), axis=3),
    "gather_reversed": one("Gather", IMAGE, ints(3, 2, 1, 0), axis=1),
    "tile": one("Tile", IMAGE, ints(2, 1, 3, 2)),
    "depth_to_space": one("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    "bytes_wrap": one("Mul", np.arange(256, dtype=np.uint8), np.uint8(3)),
    "signed_bytes_wrap": one("Add", np.arange(-128, 128, dtype=np.int8), np.int8(100)),
    "abs_wraps": one("Abs", np.int8([-128, -3])),
    "clip_to_int64_max": one("Clip", ints(-4, 9), np.int64(0), np.int64(2**63 - 1)),
    "cast_narrows": one("Cast", ints(-1, 300, 128), to=3),
    "cast_to_bool": one("Cast", floats(0, -0.5, 2), to=9),
    "doubles": one("Add", IMAGE.astype("d"), np.float64(2)),
    "scalar": one("Exp", np.array(1, "f")),
    "empty_batch": one("Conv", noise(0, 4, 5, 5), noise(3, 4, 3, 3)),
    "max_pool_3d": one("MaxPool", noise(2, 2, 5, 4, 6), kernel_shape=[2, 3, 2], strides=[2, 1, 3], pads=[1, 0, 1] * 2),
    "max_pool_indices": one("MaxPool", IMAGE, kernel_shape=[3, 2], pads=[1] * 4, dilations=[1, 2], outputs="yi"),
    "max_pool_indices_by_column": one("MaxPool", IMAGE, kernel_shape=[2, 2], storage_order=1, outputs="yi"),
    "max_pool_indices_1d": one("MaxPool", noise(2, 3, 7), kernel_shape=[2], strides=[2], ceil_mode=1, outputs="yi"),
    "lp_pool_overhang": one("LpPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, p=3, opset=18),
    "global_lp_pool": one("GlobalLpPool", IMAGE),
    "col2im_batch": one("Col2Im", noise(2, 12, 6), ints(3, 6), ints(2, 3), strides=[1, 2], pads=[0, 1] * 2, opset=18),
    "affine_grid_of_one_row": one("AffineGrid", noise(2, 2, 3), ints(2, 1, 1, 4), opset=20),
    "dynamic_quantize_zeros": one("DynamicQuantizeLinear", floats(0, 0), outputs="ysz"),
    "matmul_integer_by_column": one("MatMulInteger", BYTES[0], BYTES[0, 0].T, np.uint8(9), BYTES[1, 0, :, 0]),
    "conv_integer": one("ConvInteger", BYTES, BYTES[..., :3, :3], np.uint8(200), np.uint8(3), pads=[1] * 4),
    "output_is_input": (model([], {"y": IMAGE}), {"y": IMAGE}),
}


@pytest.mark.parametrize("name", CASES)
def test_one_node(tern, name):
    check(tern, *CASES[name])


@pytest.mark.parametrize("op", ["Acos", "Acosh", "Asin", "Asinh", "Atanh", "Cosh", "Sinh"])
def test_trigonometry_keeps_its_digits_at_the_ends(tern, op):
    x = floats(0, 1e-20, 1e-5, 0.09, 0.11, 0.5, 0.999, 1, 1.001, 3, 89, 5000, 1e30, np.inf)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        expected = getattr(np, op.lower().replace("a", "arc", op[0] == "A"))(x.astype("d")).astype("f")
    np.testing.assert_allclose(tern.run(*one(op, x))[0], expected, rtol=2e-5)


EINSUMS = {
    "bqhd,bkhd->bhqk": [(2, 3, 4, 5), (2, 6, 4, 5)],
    "bchw, nc -> bnhw": [(2, 3, 4, 5), (6, 3)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "i,j": [(3,), (4,)],
    "ij,ij->": [(3, 4), (3, 4)],
    "abc->ca": [(2, 3, 4)],
    "bA": [(2, 3)],
    "ab,bcx,cd->da": [(2, 3), (3, 4, 2), (4, 5)],
}


@pytest.mark.parametrize("equation", EINSUMS)
def test_einsum(tern, equation):
    inputs = {f"x{i}": noise(*shape, seed=i) for i, shape in enumerate(EINSUMS[equation])}
    graph = model([node("Einsum", list(inputs), ["y"], equation=equation)], inputs)
    assert_same(tern.run(graph, inputs), [np.einsum(equation, *inputs.values())])


@pytest.mark.parametrize("equation", ["ii->i", "ijk", "ij->k", "ij,jk", "i.j", "ij-"])
def test_einsum_that_does_not_fit(tern, equation):
    assert f"equation '{equation}'" in tern.run(*one("Einsum", noise(3, 3), equation=equation), status=3)


def test_quantized_conv_with_a_scale_for_each_filter(tern):
    weights = (noise(3, 4, 3, 3) * 30).astype(np.int8)
    x_encoding, y_encoding = (np.float32(0.02), np.uint8(50)), (np.float32(0.1), np.uint8(128))
    w_encoding = floats(0.01, 0.02, 0.03), np.int8([0, 0, 0])
    bias = np.int32([900, -4000, 7])
    graph, inputs = one("QLinearConv", BYTES, *x_encoding, weights, *w_encoding, *y_encoding, bias, pads=[1] * 4)
    difference = tern.run(graph, inputs)[0].astype(int) - oracle(graph, inputs)[0]
    assert abs(difference).max() <= 1 and np.count_nonzero(difference) < 3  # A tie may round either way.


@pytest.mark.parametrize("window", [{"pads": [1] * 4}, {"pads": [0, 1, 3, 2], "strides": [2, 1], "dilations": [2, 1]}])
def test_integer_convolution_is_exact(tern, window):
    x, weights = (np.random.default_rng(0).integers(0, 256, s, np.uint8) for s in [(1, 64, 28, 28), (64, 64, 3, 3)])
    check(tern, *one("ConvInteger", x, weights, np.uint8(0), np.uint8(128), **window), tolerance=0)


def test_unpooling_undoes_pooling(tern):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [node("MaxPool", ["x"], ["t", "i"], **window), node("MaxUnpool", ["t", "i"], ["y"], **window)]
    inputs = {"x": noise(2, 3, 4, 6)}
    check(tern, model(nodes, inputs), inputs)


def test_a_query_that_sees_no_key_gives_zeros(tern):
    inputs = {name: noise(1, 2, 3, 4, seed=i) for i, name in enumerate("qkv")}
    inputs["mask"] = np.tri(3, k=-1, dtype=bool)
    (y,) = tern.run(model([node("Attention", list(inputs), ["y"])], inputs, opset=23), inputs)
    assert_same([y[:, :, 0], y[:, :, 1]], [np.zeros((1, 2, 4), "f"), inputs["v"][:, :, 0]])


def test_a_causal_mask_over_padded_keys_is_refused(tern):
    graph, inputs = one("Attention", IMAGE, IMAGE, IMAGE, None, None, None, ints(3, 6), is_causal=1, opset=24)
    assert "pass the mask itself" in tern.run(graph, inputs, status=3)


def test_a_large_causal_mask_is_never_stored(tern):
    inputs = {name: noise(1, 1, 600, 2, seed=i) for i, name in enumerate("qkv")}
    check(tern, model([node("Attention", list(inputs), ["y"], is_causal=1)], inputs, opset=23), inputs)
    plan = json.loads(tern("plan", tern.folder / "model.onnx", "--json"))
    assert [step["primitive"] for step in plan["steps"]] == ["attention"]
    assert plan["weight_bytes"] < 600 * 600


def test_a_divisor_folds_into_very_many_columns(tern):
    nodes = [node("MatMul", ["x", "w"], ["t"]), node("Div", ["t", "d"], ["y"])]
    inputs = {"x": noise(1, 1)}
    check(tern, model(nodes, inputs, {"w": noise(1, 2**18 + 1), "d": np.float32(3)}), inputs)


def test_constant_on_the_left_of_matmul(tern):
    check(tern, model([node("MatMul", ["w", "x"], ["y"])], {"x": IMAGE}, {"w": noise(5, 6)}), {"x": IMAGE})


def test_half_precision_model(tern):
    graph, inputs = one("Conv", IMAGE.astype("e"), noise(3, 4, 3, 3).astype("e"), noise(3).astype("e"))
    check(tern, graph, inputs, tolerance=5e-3)


def test_qdq_weights_for_each_channel_under_batch_norm(tern):
    constants = {
        "q": (noise(3, 4, 3, 3) * 30 + 128).clip(0, 255).astype(np.uint8),
        "scales": floats(0.01, 0.02, 0.03),
        "zeros": np.uint8([120, 128, 130]),
        **{name: abs(noise(3, seed=i)) + 0.1 for i, name in enumerate("sbmv")},
    }
    nodes = [
        node("DequantizeLinear", ["q", "scales", "zeros"], ["w"], axis=0),
        node("Conv", ["x", "w"], ["t"]),
        node("BatchNormalization", ["t", *"sbmv"], ["y"]),
    ]
    check(tern, model(nodes, {"x": IMAGE}, constants), {"x": IMAGE})


RECURRENT_OPTIONS = [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})]
RECURRENT_OPTIONS += [("LSTM", 4, {"input_forget": 1}), ("LSTM", 4, {"clip": 0.7}), ("GRU", 3, {"clip": 0.7})]


@pytest.mark.parametrize(
    ("cell", "direction"), list(itertools.product(RECURRENT_OPTIONS, ["reverse", "bidirectional"]))
)
def test_recurrent_with_state_and_lengths(tern, cell, direction):
    op, gates, attributes = cell
    sides = 2 if direction == "bidirectional" else 1
    inputs = {"x": noise(4, 3, 2), "lengths": np.int32([4, 1, 3]), "h": noise(sides, 3, 5)}
    weights = {"w": noise(sides, gates * 5, 2), "r": noise(sides, gates * 5, 5) / 2, "b": noise(sides, gates * 10)}
    names, outputs = ["x", "w", "r", "b", "lengths", "h"], ["y", "last"]
    if op == "LSTM":
        inputs["c"], weights["p"] = noise(sides, 3, 5, seed=1), noise(sides, 15)
        names, outputs = [*names, "c", "p"], [*outputs, "cell"]
    layer = node(op, names, outputs, hidden_size=5, direction=direction, **attributes)
    check(tern, model([layer], inputs, weights, outputs), inputs)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", RECURRENT_OPTIONS)
def test_a_usual_recurrent_layer_is_one_step(tern, cell, direction):
    op, gates, attributes = cell
    sides = 2 if direction == "bidirectional" else 1
    inputs = {"x": noise(4, 3, 2), "h": noise(sides, 3, 5)}
    weights = {"w": noise(sides, gates * 5, 2), "r": noise(sides, gates * 5, 5) / 2, "b": noise(sides, gates * 10)}
    weights["lengths"] = np.int32([4, 4, 4])
    names, outputs = ["x", "w", "r", "b", "lengths", "h"], ["y", "last"]
    if op == "LSTM":
        inputs["c"] = noise(sides, 3, 5, seed=1)
        names, outputs = [*names, "c"], [*outputs, "cell"]
    layer = model(
        [node(op, names, outputs, hidden_size=5, direction=direction, **attributes)], inputs, weights, outputs
    )
    check(tern, layer, inputs)
    is_usual = attributes == ({"linear_before_reset": 1} if op == "GRU" else {})
    assert (" recur " in tern("plan", tern.save(layer), "--backend", "cpu")) == is_usual


def test_keras_style_lstm_activations(tern):
    activations = {"activations": ["HardSigmoid", "Tanh", "Relu"], "activation_alpha": [0.3], "activation_beta": [0.4]}
    check(tern, *one("LSTM", noise(3, 1, 2), noise(1, 8, 2), noise(1, 8, 2, seed=1), hidden_size=2, **activations))


def nms_model(tail, outputs, **constants):
    rng = np.random.default_rng(1)
    corners = rng.integers(0, 60, (2, 50, 2))
    inputs = {
        "boxes": np.concatenate([corners, corners + rng.integers(5, 30, (2, 50, 2))], 2).astype("f"),
        "scores": (rng.permutation(300).reshape(2, 3, 50) / 300).astype("f"),
    }
    constants |= {"limit": ints(20), "iou": floats(0.40003), "floor": floats(0.7)}
    nms = node("NonMaxSuppression", ["boxes", "scores", "limit", "iou", "floor"], ["picked"])
    return model([nms, *tail], inputs, constants, outputs), inputs


def test_counts_follow_rows_after_nms(tern):
    tail = [
        node("GatherND", ["scores", "picked"], ["kept"]),
        node("Slice", ["kept", "one", "many", "zero", "two"], ["some"]),
        node("Gather", ["kept", "last"], ["final"]),
        node("Shape", ["picked"], ["shape"]),
        node("Gather", ["shape", "one"], ["columns"]),
        node("Concat", ["last", "one", "columns"], ["wanted"], axis=0),
        node("Reshape", ["picked", "wanted"], ["reshaped"]),
        node("ScatterND", ["scores", "picked", "negative"], ["marked"]),
        node("Neg", ["kept"], ["negative"]),
    ]
    constants = {"zero": ints(0), "one": ints(1), "two": ints(2), "many": ints(1000), "last": ints(-1)}
    check(tern, *nms_model(tail, ["some", "final", "shape", "reshaped", "marked"], **constants))


def test_a_lower_capacity_keeps_the_highest_scores(tern):
    graph, inputs = nms_model([], ["picked"])
    (everything,) = oracle(graph, inputs)
    scores = inputs["scores"][tuple(everything.T)]
    assert_same(tern.run(graph, inputs, "--max-rows", 7), [everything[scores >= np.sort(scores)[-7]]])
    assert '"overflowed": true' in (tern.folder / "out/report.json").read_text()
    assert_same(tern.run(graph, inputs, "--max-rows", len(everything)), [everything])
    assert '"overflowed": false' in (tern.folder / "out/report.json").read_text()


def test_mixing_counted_rows_is_refused(tern):
    tail = [node("Tile", ["picked", "twice"], ["y"])]
    assert "depends on the data" in tern.run(*nms_model(tail, ["y"], twice=ints(2, 1)), status=3)


def test_training_mode_is_refused(tern):
    assert "eval()" in tern.run(*one("Dropout", IMAGE, np.float32(0.5), np.bool_(True)), status=3)
    statistics = [noise(4) ** 2] * 4
    assert "eval()" in tern.run(*one("BatchNormalization", IMAGE, *statistics, opset=9, outputs="ymvab"), status=3)


def after_a_mask(tail, keep, outputs=("y",), **constants):
    """`rows` is the [n, 1] positions where `keep` is true, and `some` is those rows of the [len(keep), 4] `data`."""
    inputs = {"keep": np.array(keep, bool), "data": noise(len(keep), 4)}
    nodes = [node("NonZero", ["keep"], ["found"]), node("Transpose", ["found"], ["rows"])]
    nodes += [node("GatherND", ["data", "rows"], ["some"]), *tail]
    return model(nodes, inputs, constants, outputs), inputs


@pytest.mark.parametrize("keep", [[0], [1], [1, 0, 1, 1, 0, 0]])
def test_counts_keep_their_axis(tern, keep):
    tail = [
        node("Unsqueeze", ["data", "zero"], ["batch"]),
        node("Gather", ["batch", "rows"], ["y"], axis=1),
        node("Flatten", ["y"], ["flat"], axis=2),
        node("Mul", ["rows", "zero"], ["columns"]),
        node("Slice", ["some", "zero", "one", "one"], ["updates"]),
        node("ScatterElements", ["data", "columns", "updates"], ["marked"], axis=1),
    ]
    check(tern, *after_a_mask(tail, keep, ["y", "flat", "marked"], zero=ints(0), one=ints(1)))


def test_a_count_passes_through_shape(tern):
    tail = [
        node("Shape", ["some"], ["shape"]),
        node("Cast", ["shape"], ["narrow"], to=6),
        node("Slice", ["narrow", "one", "two"], ["width"]),
        node("Cast", ["width"], ["wide"], to=7),
        node("Div", ["wide", "two"], ["half"]),
        node("Slice", ["shape", "zero", "one"], ["count"]),
        node("Concat", ["count", "two", "half"], ["wanted"], axis=0),
        node("Reshape", ["some", "wanted"], ["y"]),
        node("ConstantOfShape", ["shape"], ["zeros"]),
        node("Expand", ["rows", "shape"], ["spread"]),
    ]
    constants = {"zero": ints(0), "one": ints(1), "two": ints(2)}
    check(tern, *after_a_mask(tail, [1, 0, 1, 1, 0], ["y", "zeros", "spread"], **constants))


@pytest.mark.parametrize("keep", [[0, 0], [1, 0, 1, 1, 0]])
def test_a_count_passes_through_pytorchs_expand(tern, keep):
    tail = [
        node("Shape", ["rows"], ["count"], end=1),
        node("Concat", ["count", "minus", "three"], ["asked"], axis=0),
        node("Equal", ["asked", "minuses"], ["kept"]),
        node("Where", ["kept", "ones", "asked"], ["shape"]),
        node("Unsqueeze", ["some", "minus"], ["column"]),
        node("Expand", ["column", "shape"], ["y"]),
    ]
    constants = {"minus": ints(-1), "three": ints(3), "minuses": ints(-1, -1, -1), "ones": ints(1, 1, 1)}
    check(tern, *after_a_mask(tail, keep, ["y", "kept"], **constants))


def padded_rows(keep, size, per_row=4):
    """Flattens the rows, and pads them by `(size - count) * per_row`, as Ultralytics does after NMS."""
    tail = [
        node("Shape", ["some"], ["count"], end=1),
        node("Sub", ["size", "count"], ["missing"]),
        node("Mul", ["missing", "per_row"], ["after"]),
        node("Concat", ["one", "after"], ["pads"], axis=0),
        node("Reshape", ["some", "minus"], ["flat"]),
        node("Pad", ["flat", "pads", "filler"], ["y"]),
    ]
    constants = {"size": ints(size), "per_row": ints(per_row), "one": ints(1), "minus": ints(-1)}
    return after_a_mask(tail, keep, ["y", "flat"], filler=np.float32(7), **constants)


@pytest.mark.parametrize("keep", [[0], [1], [1, 0, 1, 1, 0]])
@pytest.mark.parametrize("size", [2, 5, 8])
def test_counted_rows_are_padded_to_a_fixed_size(tern, keep, size):
    check(tern, *padded_rows(keep, size))


def test_padding_that_leaves_the_size_open_is_refused(tern):
    assert "depends on the data" in tern.run(*padded_rows([1, 0, 1], 5, per_row=3), status=3)


def test_a_size_that_only_equals_the_capacity_is_refused(tern):
    graph = after_a_mask([node("Reshape", ["some", "shape"], ["y"])], [1, 0, 1, 0], shape=ints(4, -1))
    assert "depends on the data" in tern.run(*graph, status=3)


def test_a_second_mask_on_many_rows(tern):
    tail = [node("ReduceMax", ["some"], ["best"], axes=[1], keepdims=0), node("Greater", ["best", "one"], ["good"])]
    tail += [node("Compress", ["some", "good"], [name], axis=0) for name in "ab"] + [node("Add", ["a", "b"], ["y"])]
    check(tern, *after_a_mask(tail, noise(8400) > 0, one=np.float32(1)))


def test_each_part_of_an_index_is_checked(tern):
    inputs = {"at": ints(0, 3, -1, 0).reshape(2, 2), "data": floats(1, 2, 3, 4).reshape(2, 2)}
    nodes = [node("ScatterND", ["data", "at", "new"], ["y"]), node("GatherND", ["data", "at"], ["taken"])]
    graph = model(nodes, inputs, {"new": floats(8, 9)}, ["y", "taken"])
    assert_same(tern.run(graph, inputs), [floats(1, 2, 9, 4).reshape(2, 2), floats(2, 3)])


def test_aligned_corners_follow_the_exporter(tern):
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    graph, inputs = one("Resize", np.arange(7, dtype="f"), None, floats(0.5), **options)
    assert_same(tern.run(graph, inputs), [floats(0, 2.4, 4.8)])
    graph.producer_name = "pytorch"
    assert_same(tern.run(graph, inputs), [floats(0, 3, 6)])


def test_indices_of_an_infinitely_low_window_are_not_padding(tern):
    x = noise(1, 2, 4, 4)
    x[0, :, :2, :2] = -np.inf
    _, indices = tern.run(*one("MaxPool", x, outputs=("y", "i"), kernel_shape=[3, 3], pads=[1] * 4))
    assert indices[0, :, 0, 0].tolist() == [0, 16]


def test_an_attention_mask_of_one_column_is_ambiguous(tern):
    inputs = {name: noise(1, 1, 4, 8) for name in "qkv"} | {"m": noise(4, 1)}
    assert "expand it to the 4 keys" in tern.run(
        model([node("Attention", "qkvm", "y")], inputs, opset=23), inputs, status=3
    )
