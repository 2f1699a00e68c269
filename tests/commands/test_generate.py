"""`tern generate`, and the plan of a decoder."""

import json
import re

import numpy as np
import pytest
from conftest import BACKEND
from llama import LAYERS, POSITIONS, VOCABULARY, Llama, logits_after
from models import node
from onnx import helper

PROMPT = [7 * i % VOCABULARY for i in range(1, 22)]


def generate(tern, llama, count, *options, prompt=PROMPT, status=0):
    request = "--tokens", ",".join(map(str, prompt)), "--count", count, "--backend", BACKEND
    return tern("generate", tern.save(llama.model()), *request, *options, status=status)


def assert_greedy(printed, count, margin):
    """Each token must be the likeliest, to within a margin of its logit."""
    tokens = [int(token) for token in printed.split(",")]
    assert len(tokens) == count
    assert len(set(tokens)) > count // 3, "so dull a model would hide a fault"
    for i, token in enumerate(tokens):
        logits = logits_after(PROMPT + tokens[:i])
        assert logits[token] >= logits.max() - margin


@pytest.mark.parametrize("form", ["grouped", "scatter"])
@pytest.mark.parametrize("bits", [32, 4])
@pytest.mark.parametrize("chunk", [1, 16])
def test_each_token_is_the_likeliest(tern, form, bits, chunk):
    assert_greedy(generate(tern, Llama(form, bits), 12, "--chunk", chunk), 12, 1e-3)


@pytest.mark.parametrize("bits", [32, 4])
def test_in_half_precision(tern, bits):
    printed = generate(tern, Llama(bits=bits), 12, "--chunk", 16, "--capacity", 100, "--precision", "fp16")
    assert_greedy(printed, 12, 0.05)


def test_a_cache_of_a_fixed_size_is_filled_to_its_last_row(tern):
    llama = Llama("scatter", rows=32)
    assert_greedy(generate(tern, llama, 12, "--chunk", 12), 12, 1e-3)
    assert "holds 32 tokens" in generate(tern, llama, 13, status=2)


def test_what_cannot_be_decoded_is_refused_with_its_cause(tern):
    assert "grows with each token" in generate(tern, Llama("concat"), 2, status=3)
    assert f"no token {VOCABULARY}" in generate(tern, Llama(), 2, prompt=[1, VOCABULARY], status=2)
    assert "takes embeddings" in generate(tern, Llama(takes_embeddings=True), 2, status=2)
    assert "capacity of 22" in generate(tern, Llama(), 2, "--capacity", 21, status=2)


@pytest.mark.parametrize("form", ["grouped", "scatter"])
def test_a_position_past_the_models_table_fails(tern, form):
    generate(tern, Llama(form), 1, "--capacity", 256, prompt=[1] * POSITIONS)
    assert "table of positions" in generate(tern, Llama(form), 2, "--capacity", 256, prompt=[1] * POSITIONS, status=1)


def test_attention_that_would_see_a_chunks_padding_is_refused(tern):
    llama = Llama("scatter")
    for attention in (each for each in llama.nodes if each.op_type == "Attention"):
        attention.input[3] = ""
    assert "not causal" in generate(tern, llama, 2, status=3)
    assert_greedy(generate(tern, llama, 12, "--chunk", 1), 12, 1e-3)


def test_a_choice_by_the_width_of_the_mask_is_refused(tern):
    llama = Llama()
    llama.constants["table"] = llama.constants.pop("cos")
    output = helper.make_empty_tensor_value_info("chosen")
    branch = helper.make_graph([node("Identity", ["table"], ["chosen"])], "branch", [], [output])
    place = next(i for i, each in enumerate(llama.nodes) if llama.total in each.output) + 1
    llama.nodes[place:place] = [
        node("Greater", [llama.total, llama.constant(np.int32(64))], ["is_long"]),
        node("If", ["is_long"], ["cos"], then_branch=branch, else_branch=branch),
    ]
    assert "width of attention_mask" in generate(tern, llama, 2, status=3)


def test_no_token_allocates(tern, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "atexit=1:print_stats=1")
    calls = []
    for count in 10, 40:
        generate(tern, Llama(bits=4), count, "--capacity", 64, "--threads", 1)
        calls.append(re.search(r"malloced .* by (\d+) calls", tern.complaints)[1])
    assert calls[0] == calls[1]


def plan_for_an_orin(tern, llama, capacity):
    options = "--board", "jetson-orin-nano", "--precision", "fp16", "--capacity", capacity, "--json"
    return json.loads(tern("plan", tern.save(llama.model()), *options))


@pytest.mark.parametrize(("form", "launches"), [("grouped", 10), ("scatter", 11)])
def test_a_layer_takes_few_launches_and_copies_no_cache(tern, form, launches):
    steps = plan_for_an_orin(tern, Llama(form, bits=4), 128)["steps"]
    attentions = [i for i, step in enumerate(steps) if step["primitive"] == "attention"]
    assert len(attentions) == LAYERS
    assert sum(step["dispatches"] for step in steps[attentions[0] : attentions[1]]) == launches
    assert {step["primitive"] for step in steps if 128 in step["shape"][-2:-1]} == {"update"}
