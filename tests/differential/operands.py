"""Chooses what a layer reads: tensors that the graph has, new ones, axes and numbers."""

import math

import numpy as np


def any_axis(g, x):
    return g.randrange(-x.rank, x.rank)


def some_axes(g, x):
    return g.sample(range(x.rank), g.randint(1, x.rank))


def divisor(g, number):
    return g.choice([d for d in range(1, number + 1) if number % d == 0])


def with_axes(g, least=1, real=True):
    return g.pick(lambda t: t.rank >= least, real)


def image(g, ranks=(4,)):
    return g.pick(lambda t: t.rank in ranks)


def fresh(g, shape):
    if g.chance(0.6):
        return weights(g, list(shape), 1) if shape and g.chance(0.3) else g.constant(g.noise(shape))
    return g.source(g.noise(shape), constant=False)


def shaped(g, shape):
    known = [t for t in g.open if t.real and t.shape == shape]
    return g.choice(known) if known and g.chance(0.8) else fresh(g, shape)


def broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


def partner(g, x):
    """Something that broadcasts with x, in either direction."""
    known = [t for t in g.open if t.real and broadcasts(t.shape, x.shape)]
    if known and g.chance(0.5):
        return g.choice(known)
    shape = [(n if n > 1 else g.choice([1, 1, 1, 3])) if g.chance(0.5) else 1 for n in x.shape]
    return fresh(g, shape[g.randint(0, x.rank) :] if g.chance(0.5) else shape)


def weights(g, shape, depth):
    """Plain, shared with another layer, or the result of nodes that must fold."""
    known = [t for t in g.sources + g.results if t.constant and t.real and t.shape == shape]
    if known and g.chance(0.5):
        return g.choice(known)
    if g.chance(0.65):
        return g.constant(g.noise(shape, depth**-0.5))
    axis, kind = g.randrange(len(shape)), g.choice(["Transpose", "Slice", "Reshape", "Expand", "Mul", *["bytes"] * 4])
    n, others = shape[axis], shape[:axis] + shape[axis + 1 :]
    if kind == "bytes":
        scales = g.numbers.uniform(0.5, 1.5, n) / 64 / depth**0.5
        zeros = g.numbers.integers(-9, 9, n, np.int8) if g.chance(0.5) else None
        stored = g.numbers.integers(-127, 128, shape, np.int8)
        return g.add("DequantizeLinear", stored, scales, zeros, axis=axis, closed=True)
    inner_shape, *operands = {
        "Transpose": [shape[::-1]],
        "Slice": [shape, *g.choice([([-1], [-n - 1], [axis], [-1]), ([0], [n], [axis], [1])])],
        "Reshape": [[n, math.prod(others)], shape],
        "Expand": [[*shape[:axis], 1, *shape[axis + 1 :]], shape],
        "Mul": [shape, g.numbers.uniform(0.5, 1.5, [n] + [1] * len(shape[axis + 1 :]))],
    }[kind]
    return g.add(kind, weights(g, inner_shape, depth), *operands, closed=True)


def commuted(g, op, *operands):
    return g.add(op, *g.sample(operands, len(operands)))


def nearly(g, number):
    return number * (g.choice([0.9, 1.1, -1.0]) if g.chance(0.08) else 1.0)
