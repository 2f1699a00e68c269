"""The Python Decoder."""

import sys

import numpy as np
import pytest
from conftest import ROOT

sys.path.append(str(ROOT / "tests/commands"))
from llama import TABLE, VOCABULARY, Llama, logits_after

TOKENS = [5 * i % VOCABULARY for i in range(1, 41)]


def decoder_of(tern, llama, **options):
    return tern.Decoder(llama.model().SerializeToString(), backend="cpu", **options)


def assert_follows(logits, tokens):
    np.testing.assert_allclose(logits, logits_after(tokens), atol=2e-4)


@pytest.mark.parametrize("form", ["grouped", "scatter"])
@pytest.mark.parametrize("seed", range(3))
def test_any_appends_and_cuts_give_the_logits_of_the_tokens_that_remain(tern, form, seed):
    draw, held = np.random.default_rng(seed), []
    with decoder_of(tern, Llama(form, bits=4), capacity=40, chunk=8) as decoder:
        for _ in range(12):
            if len(held) == 40 or draw.random() < 0.3:
                held = held[: draw.integers(0, max(len(held), 1))]
                decoder.cut_back(len(held))
            more = draw.integers(0, VOCABULARY, draw.integers(1, min(20, 40 - len(held)) + 1)).tolist()
            held += more
            assert_follows(decoder.append(more), held)
            assert decoder.length == len(held)


def test_a_refusal_loses_nothing(tern):
    decoder = decoder_of(tern, Llama(), capacity=12, chunk=4)
    decoder.append(TOKENS[:10])
    with pytest.raises(tern.TernError, match="holds 10 of its 12 tokens"):
        decoder.append(TOKENS[10:13])
    with pytest.raises(tern.TernError, match="no token -1"):
        decoder.append([3, -1])
    with pytest.raises(ValueError, match="no token 4294967297"):
        decoder.append([2**32 + 1])
    with pytest.raises(tern.TernError, match="cannot be cut back to 11"):
        decoder.cut_back(11)
    assert_follows(decoder.append(TOKENS[10:12]), TOKENS[:12])


def test_embeddings(tern):
    decoder = decoder_of(tern, Llama(takes_embeddings=True), capacity=40, chunk=16)
    assert_follows(decoder.append_embeddings(TABLE[TOKENS[:25]]), TOKENS[:25])
    with pytest.raises(ValueError, match="rows of 64 numbers"):
        decoder.append_embeddings(np.zeros((2, 63)))


def test_a_nan_is_reported_and_can_be_cut_off(tern):
    decoder = decoder_of(tern, Llama(takes_embeddings=True), capacity=40, chunk=8)
    decoder.append_embeddings(TABLE[TOKENS[:5]])
    with pytest.raises(tern.TernError, match="infinite or NaN"):
        decoder.append_embeddings(np.full((8, 64), np.nan))
    decoder.cut_back(5)
    assert_follows(decoder.append_embeddings(TABLE[TOKENS[5]]), TOKENS[:6])
