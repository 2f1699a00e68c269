"""That the comparison can fail, and that the graphs reach what they are for."""

import json
import os
import subprocess

import numpy as np
import pytest
from compare import Case
from generator import generate
from graph import PRECISIONS, Graph, Unsuitable

TERN = os.environ.get("TERN", "build/release/tern")
RUN = [TERN, "run", "--backend", "cpu"]
FP32 = PRECISIONS["fp32"]


def test_a_seed_gives_one_graph(tmp_path):
    first, again, other = (Case(*generate(seed, FP32), tmp_path).model for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("change", [0.003, np.nan])
def test_one_wrong_element_is_caught(tmp_path, change):
    g = Graph(0, FP32)
    case = Case(g, [g.add("Tanh", g.input([5, 7]))], tmp_path)
    assert case.problem(RUN) is None
    x = np.load(tmp_path / "x0.npy")
    x[4, 2] = np.arctanh(np.tanh(x[4, 2]) + change)
    np.save(tmp_path / "x0.npy", x)
    assert case.problem(RUN).startswith("t0[4, 2] is")


def test_a_refusal_is_a_failure(tmp_path):
    case = Case(*generate(0, FP32), tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"\xff")
    assert case.problem(RUN).startswith("exit status 3")


def test_a_node_that_rounding_could_decide_is_left_out():
    g = Graph(0, FP32)
    whole = g.add("Round", g.input([4]))
    g.add("Floor", whole)
    with pytest.raises(Unsuitable):
        g.add("Floor", g.add("Mul", g.add("Div", whole, 3.0), 3.0))


def test_the_passes_are_provoked(tmp_path):
    steps = set()
    for seed in range(200):
        Case(*generate(seed, FP32), tmp_path)
        plan = subprocess.check_output([TERN, "plan", tmp_path / "model.onnx", "--board", "jetson-tx2", "--json"])
        steps |= {(s["primitive"], word) for s in json.loads(plan)["steps"] for word in ["", *s["detail"].split()]}
    fused = {("conv", word) for word in ("+residual", "relu", "silu", "gelu", "mish")} | {("matmul", "+residual")}
    others = ["conv_transpose", "deform_conv", "pool", "reduce", "softmax", "normalize", "scan", "copy", "pad"]
    others += [
        "gather",
        "scatter",
        "resize",
        "grid_sample",
        "roi_align",
        "topk",
        "nms",
        "compact",
        "attention",
        "decode_boxes",
        "recur",
    ]
    fused |= {("conv", "upsampling"), ("pool", "times"), ("separable_conv", "3x3"), ("separable_conv", "1x1")}
    assert fused | {(primitive, "") for primitive in others} <= steps
