"""CUDA's patch and streaming kernels on the simulator, against ONNX Runtime. The layers are large enough for several
tiles, and none may have fallen back on a plain kernel, which would hide a fault behind right answers."""

import json
import math

import numpy as np
import pytest
from models import floats, ints, model, node, noise, one, oracle
from test_half_precision import use_simulator

OWN_KERNELS = ("--backend", "cuda", "--cudnn", "off")
LARGEST = np.finfo("f").max


@pytest.fixture
def run_on(plain_tern, monkeypatch):
    def run(gpu, graph, inputs, *options):
        """Gives the one output, and the names of the steps' kernels."""
        use_simulator(monkeypatch, gpu)
        options += (*OWN_KERNELS, "--cache", plain_tern.folder / "cache")
        (got,) = plain_tern.run(graph, inputs, *options)
        plan = json.loads(plain_tern("plan", plain_tern.save(graph), "--json", *options))
        assert plan["fallbacks"] == 0, plan["details"]
        return got, [step["kernel"] for step in plan["steps"]]

    return run


def assert_close(got, graph, inputs, tolerance):
    (want,) = oracle(graph, inputs)
    largest = np.abs(want[np.isfinite(want)]).max()
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)


def weights(*shape, seed=0):
    return noise(*shape, seed=seed) / np.float32(math.prod(shape[1:]) ** 0.5)


def random_block(seed):
    """A first layer, then one of any window, with a residual if the sizes allow, and then a pointwise one."""
    draw = np.random.default_rng(seed)

    def any_of(*choices):
        return choices[draw.integers(len(choices))]

    groups, is_transposed = any_of(1, 1, 1, 2), seed % 6 == 5
    channels, filters = groups * any_of(8, 16, 24, 40, 64, 136), groups * any_of(8, 12, 16, 32, 50, 72, 160)
    kernel = [any_of(1, 1, 2, 3, 3, 5), any_of(1, 1, 3, 3, 4, 7)] if seed % 3 else [1, 1]
    strides, dilations = ([any_of(1, 1, 1, 2, 3) for _ in range(2)] for _ in range(2))
    reach = [(side - 1) * gap for side, gap in zip(kernel, dilations, strict=True)]
    window = {"strides": strides, "dilations": dilations, "group": groups}
    window["pads"] = [side // 2 for side in reach] + [side - side // 2 for side in reach]
    colours, stem = any_of(3, 3, 1, 2), any_of(3, 4, 7)
    inputs = {"x": noise(any_of(1, 1, 2), colours, draw.integers(5, 40), draw.integers(5, 40))}
    shape = (channels, filters // groups) if is_transposed else (filters, channels // groups)
    constants = {"w0": weights(channels, colours, stem, stem), "w1": weights(*shape, *kernel), "b1": noise(filters)}
    constants |= {"w2": weights(any_of(4, 19, 40), filters, 1, 1), "beside": weights(filters, channels, 1, 1, seed=1)}
    nodes = [
        node("Conv", ["x", "w0"], ["stem"], pads=[stem // 2] * 4, strides=[any_of(1, 2)] * 2),
        node("Relu", ["stem"], ["a"]),
        node("ConvTranspose" if is_transposed else "Conv", ["a", "w1", "b1"], ["b"], **window),
    ]
    if strides == [1, 1]:
        nodes += [node("Conv", ["a", "beside"], ["skip"]), node("Add", ["b", "skip"], ["sum"])]
    nodes += [node(any_of("Relu", "HardSwish", "Tanh"), nodes[-1].output, ["c"]), node("Conv", ["c", "w2"], ["y"])]
    return model(nodes, inputs, constants), inputs


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize(("precision", "math", "tolerance"), [("fp32", "split", 5e-5), ("fp16", "mma", 5e-3)])
def test_layers_of_any_window_on_an_orin(run_on, seed, precision, math, tolerance):
    graph, inputs = random_block(seed)
    got, kernels = run_on("orin", graph, inputs, "--precision", precision)
    assert_close(got, graph, inputs, tolerance)
    assert any(kernel.startswith(f"gemm_{math}_p") for kernel in kernels)


def inner_matmul(x, w):
    """The product's input is an inner tensor, as a patch kernel needs."""
    nodes = [
        node("Neg", ["x"], ["minus"]),
        node("Max", ["minus", "minus"], ["inner"]),
        node("MatMul", ["inner", "w"], ["y"]),
    ]
    return model(nodes, {"x": x}, {"w": w}), {"x": x}


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, LARGEST, -LARGEST, 1e30, 1e-30])
@pytest.mark.parametrize("is_first_layer", [False, True])
def test_split_fp32_keeps_fp32s_range_and_special_values(run_on, special, is_first_layer):
    if is_first_layer:
        x = noise(1, 3, 12, 12)
        x[0, 1, 5, 5] = special
        graph, inputs = one("Conv", x, weights(24, 3, 3, 3) / 4, pads=[1] * 4)
    else:
        x = noise(20, 48)
        x[3, 17] = special
        graph, inputs = inner_matmul(x, weights(40, 48).T.copy())
    got, kernels = run_on("orin", graph, inputs)
    assert any(kernel.startswith("gemm_split") for kernel in kernels)
    np.testing.assert_allclose(got, oracle(graph, inputs)[0], rtol=1e-4, atol=1e-4)


def test_a_product_that_counts_is_not_split(run_on):
    """Two BF16 cannot hold these integers."""
    x = np.arange(20 * 48, dtype="f").reshape(20, 48) * 16411
    graph, inputs = inner_matmul(x, np.eye(48, dtype="f")[::-1].copy())
    got, _ = run_on("orin", graph, inputs)
    assert np.array_equal(got, oracle(graph, inputs)[0])


def test_a_node_that_is_kept_in_fp32_is_not_split(run_on):
    graph, inputs = inner_matmul(noise(20, 48), weights(40, 48).T.copy())
    graph.graph.node[-1].name = "product"
    got, kernels = run_on("orin", graph, inputs, "--fp32", "product")
    assert kernels[-1].startswith("gemm_fp32")
    assert_close(got, graph, inputs, 5e-7)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("channels", "filters"), [(64, 8), (16, 16)])
def test_a_float_layer_that_requantises_is_checked_on_its_own_kernel(run_on, precision, channels, filters):
    inputs = {"x": noise(1, channels, 10, 10)}
    nodes = [
        node("Abs", ["x"], ["a"]),
        node("Conv", ["a", "w"], ["b"], pads=[1] * 4),
        node("QuantizeLinear", ["b", "scale", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    graph = model(
        nodes, inputs, {"w": weights(filters, channels, 3, 3), "scale": np.float32(0.05), "zero": np.uint8(128)}
    )
    got, _ = run_on("orin", graph, inputs, "--precision", precision)
    np.testing.assert_allclose(got, oracle(graph, inputs)[0], rtol=0, atol=0.051)


@pytest.mark.parametrize("copies", [3, 4])
def test_column_sums_of_a_tensor_whose_last_axis_is_broadcast(run_on, copies):
    inputs = {"x": noise(40, 12, 1)}
    nodes = [node("Expand", ["x", "shape"], ["wide"]), node("ReduceSum", ["wide", "axes"], ["y"])]
    graph = model(nodes, inputs, {"shape": ints(40, 12, copies), "axes": ints(0)})
    got, _ = run_on("tx2", graph, inputs)
    assert_close(got, graph, inputs, 1e-5)


def test_column_means_of_channels_last_halves_with_a_broadcast_axis(run_on):
    inputs = {"x": noise(1, 3, 40, 16)}
    nodes = [
        node("Conv", ["x", "w"], ["maps"], pads=[1] * 4),
        node("Slice", ["maps", "zero", "one", "last"], ["column"]),
        node("Expand", ["column", "shape"], ["wide"]),
        node("ReduceMean", ["wide"], ["means"], axes=[2]),
        node("Conv", ["means", "w2"], ["y"]),
    ]
    constants = {"w": weights(16, 3, 3, 3), "w2": weights(8, 16, 1, 1), "shape": ints(1, 16, 40, 4)}
    graph = model(nodes, inputs, constants | {"zero": ints(0), "one": ints(1), "last": ints(3)})
    got, _ = run_on("orin", graph, inputs, "--precision", "fp16")
    assert_close(got, graph, inputs, 5e-3)


def with_specials(x):
    x.flat[[5, 700, 1500]] = np.nan, np.inf, -np.inf
    return x


def chain(x, *others):
    nodes = [node("Sub", ["b", "x"], ["d"]), node("Mul", ["d", "c"], ["m"]), node("Sigmoid", ["m"], ["y"])]
    inputs = dict(zip("xbc", (x, *others), strict=True))
    return model(nodes, inputs), inputs


def transposed_sum():
    inputs = {"x": noise(2, 24, 60), "b": noise(2, 60, 24)}
    return model([node("Transpose", ["x"], ["t"], perm=[0, 2, 1]), node("Add", ["t", "b"], ["y"])], inputs), inputs


def norm(*shape):
    return one("LayerNormalization", noise(*shape) + 5, noise(shape[-1]), noise(shape[-1], seed=1))


NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
STREAMED = {
    "flat chain": ("map_chain", lambda: chain(with_specials(noise(2004)), noise(2004, seed=1), noise(2004, seed=2))),
    "broadcast chain": ("map_chain", lambda: chain(noise(3, 7, 5, 20), noise(7, 1, 1), noise(20))),
    "transposed input": ("map_chain", transposed_sum),
    "transposing copy": ("map_chain", lambda: one("Transpose", noise(3, 20, 44), perm=[0, 2, 1])),
    "repeated pixels": ("map_chain", lambda: one("Resize", noise(2, 8, 7, 9), None, floats(1, 1, 2, 3), **NEAREST)),
    "short norm": ("normalize_rows", lambda: norm(37, 100)),
    "wide norm": ("normalize_rows", lambda: norm(3, 1028)),
    "norm in bursts": ("normalize_rows", lambda: norm(2, 5000)),
    "norm in parts": ("normalize_rows", lambda: norm(3, 20004)),
    "row means": ("reduce_rows", lambda: one("ReduceMean", noise(33, 84), axes=[1])),
    "row sums": ("reduce_rows", lambda: one("ReduceSum", noise(2, 3000), ints(1))),
    "row maxima": ("reduce_rows", lambda: one("ReduceMax", noise(33, 84) - 9, axes=[1])),
    "column means": ("sum_columns", lambda: one("ReduceMean", with_specials(noise(2, 49, 44)), axes=[1])),
    "long column sums": ("sum_columns", lambda: one("ReduceSum", noise(3001, 12), ints(0))),
    "max-pool": ("pool_3x3", lambda: one("MaxPool", noise(2, 8, 13, 11) - 9, kernel_shape=[3, 3], pads=[1] * 4)),
    "uneven max-pool": (
        "pool_3x3",
        lambda: one("MaxPool", noise(1, 12, 13, 11), kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    ),
    "matrix by vector": ("gemm_vector", lambda: one("Gemm", noise(1, 333), weights(333, 50), noise(50))),
    "7x7 depthwise": (
        "depthwise_7x7",
        lambda: one("Conv", noise(1, 8, 9, 14), weights(8, 1, 7, 7), group=8, pads=[3] * 4),
    ),
}


@pytest.mark.parametrize("case", STREAMED)
def test_a_streaming_kernel(run_on, case):
    kernel, build = STREAMED[case]
    graph, inputs = build()
    got, kernels = run_on("tx2", graph, inputs)
    assert kernel in kernels
    assert_close(got, graph, inputs, 1e-5)


@pytest.mark.parametrize(
    ("kernel", "op", "attributes"),
    [("reduce_rows", "ReduceMax", {"axes": [3]}), ("pool_3x3", "MaxPool", {"kernel_shape": [3, 3]})],
)
def test_a_streamed_maximum_keeps_a_nan(plain_tern, run_on, kernel, op, attributes):
    graph, inputs = one(op, with_specials(noise(1, 8, 12, 20)), **attributes)
    got, kernels = run_on("tx2", graph, inputs)
    assert kernel in kernels
    assert np.isnan(got).any()
    np.testing.assert_array_equal(got, plain_tern.run(graph, inputs, "--backend", "cpu")[0])


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "columns"), [(70, 150, 64, 64), (9, 20, 24, 80), (130, 64, 32, 32)]
)
def test_attention_in_registers(run_on, queries, keys, depth, columns):
    inputs = {"x": noise(2, queries, 40), "memory": noise(2, keys, 40)}
    constants = {
        name: weights(size, 40, seed=i).T.copy()
        for i, (name, size) in enumerate([("wq", depth), ("wk", depth), ("wv", columns)])
    }
    constants |= {"scale": floats(depth**-0.5), "wo": weights(16, columns).T.copy()}
    nodes = [
        node("MatMul", ["x", "wq"], ["q"]),
        node("MatMul", ["memory", "wk"], ["k"]),
        node("MatMul", ["memory", "wv"], ["v"]),
        node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        node("MatMul", ["q", "kt"], ["products"]),
        node("Mul", ["products", "scale"], ["scores"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "v"], ["mixed"]),
        node("MatMul", ["mixed", "wo"], ["y"]),
    ]
    graph = model(nodes, inputs, constants)
    got, kernels = run_on("orin", graph, inputs, "--precision", "fp16")
    assert "attention_mma_64" in kernels
    assert_close(got, graph, inputs, 5e-3)
