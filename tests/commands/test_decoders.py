"""The operators of language models' decoders, against ONNX Runtime."""

import numpy as np
import pytest
from models import assert_same, check, ints, model, node, noise, one, oracle

MICROSOFT = {"domain": "com.microsoft"}
HEADS, KEY_HEADS, SIZE = 4, 2, 32


def tables(pairs, positions=24):
    angles = np.outer(np.arange(positions), 100.0 ** -(np.arange(pairs) / pairs)).astype("f")
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def grouped(tokens, past, lengths, packed=False, pairs=0, fixed=False, **attributes):
    """`lengths` count the new tokens too. A cache that is `fixed` learns its total length only in the run."""
    batch = len(lengths)
    inputs = {"q": noise(batch, tokens, (HEADS + 2 * KEY_HEADS * packed) * SIZE)}
    inputs |= {} if packed else {name: noise(batch, tokens, KEY_HEADS * SIZE, seed=i) for i, name in enumerate("kv")}
    inputs |= {name: noise(batch, KEY_HEADS, past, SIZE, seed=i) for i, name in enumerate(["keys", "values"]) if past}
    inputs["last"] = np.array(lengths, "i") - 1
    constants = tables(pairs) if pairs else {}
    (inputs if fixed else constants)["total"] = np.array(max(lengths), "i")
    names = ["q", "k", "v", "keys", "values", "last", "total", "cos", "sin"]
    given = [name if name in inputs | constants else "" for name in names]
    attributes |= {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": int(pairs > 0)}
    outputs = ["y", "new_keys", "new_values"]
    nodes = [node("GroupQueryAttention", given, outputs, **attributes, **MICROSOFT)]
    return model(nodes, inputs, constants, outputs), inputs


GROUPED = {
    "a prompt": lambda: grouped(5, 0, [5, 5], pairs=16),
    "a token": lambda: grouped(1, 7, [8], packed=True, pairs=16),
    "a chunk": lambda: grouped(3, 7, [10], pairs=8, rotary_interleaved=1),
    "rows of two lengths": lambda: grouped(1, 12, [4, 9], pairs=16, fixed=True),
    "a full cache": lambda: grouped(4, 12, [12], fixed=True, scale=0.3),
    "a window": lambda: grouped(6, 12, [9], fixed=True, local_window_size=4),
    "a cap": lambda: grouped(2, 3, [5], softcap=1.5, scale=0.0),
}


@pytest.mark.parametrize("case", GROUPED)
def test_group_query_attention(tern, case):
    check(tern, *GROUPED[case]())


def test_a_position_past_the_cache_or_the_table_fails_the_run(tern):
    assert "position" in tern.run(*grouped(1, 12, [13], fixed=True), status=1)
    assert "position" in tern.run(*grouped(1, 30, [25], pairs=16, fixed=True), status=1)
    assert "smooth_softmax" in tern.run(*grouped(1, 3, [4], smooth_softmax=1), status=3)


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 64), [[0, 5, 2], [7, 8, 23]], 8, {}),
        ((1, 4, 3, 16), [6], 8, {"interleaved": 1}),
        ((1, 3, 64), [[1, 2, 3]], 4, {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_microsofts_rotary_embedding(tern, shape, positions, pairs, attributes):
    inputs = {"x": noise(*shape), "at": np.array(positions)}
    nodes = [node("RotaryEmbedding", ["x", "at", "cos", "sin"], ["y"], **attributes, **MICROSOFT)]
    check(tern, model(nodes, inputs, tables(pairs)), inputs)


@pytest.mark.parametrize(
    ("tokens", "starts", "mode"), [(1, (0, 5), "linear"), (3, (3, 1), "linear"), (3, (5, 16), "circular")]
)
def test_tensor_scatter(tern, tokens, starts, mode):
    inputs = {"cache": noise(2, 3, 6, 4), "update": noise(2, 3, tokens, 4), "starts": ints(*starts)}
    graph = model([node("TensorScatter", list(inputs), ["y"], mode=mode)], inputs, opset=24)
    check(tern, graph, inputs)
    if mode == "linear":
        assert "position" in tern.run(graph, inputs | {"starts": ints(0, 7 - tokens)}, status=1)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_table_in_blocks(tern, bits, has_zeros):
    draw = np.random.default_rng(0)
    constants = {"table": draw.integers(0, 256, (9, 64 * bits // 8), "u1"), "scales": noise(9, 4)}
    constants |= {"zeros": draw.integers(0, 256, (9, 4 * bits // 8), "u1")} if has_zeros else {}
    inputs = {"tokens": np.array([[3, 0, 8]])}
    names = ["table", "tokens", "scales", "zeros"][: 3 + has_zeros]
    nodes = [node("GatherBlockQuantized", names, ["y"], bits=bits, block_size=16, **MICROSOFT)]
    check(tern, model(nodes, inputs, constants), inputs)


@pytest.mark.parametrize(("direction", "directions"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize("scales_shape", [(), (24,)])
def test_an_lstm_that_quantises_as_it_goes(tern, direction, directions, scales_shape):
    """The weights have 7 bits, since ONNX Runtime's AVX2 kernel saturates with 8."""
    draw = np.random.default_rng(0)
    weights = [draw.integers(-64, 64, (directions, depth, 24), "i1") for depth in (10, 6)]
    scales, zeros = (
        draw.uniform(0.005, 0.01, (directions, *scales_shape)).astype("f"),
        np.zeros((directions, *scales_shape), "i1"),
    )
    constants = *weights, noise(directions, 48) / 4, None, None, None, None, scales, zeros, scales, zeros
    options = {"direction": direction, "hidden_size": 6, "outputs": ["y", "h", "c"]}
    graph, inputs = one("DynamicQuantizeLSTM", noise(5, 1, 10), *constants, **options, **MICROSOFT)
    assert_same(tern.run(graph, inputs), oracle(graph, inputs), 1e-4)
