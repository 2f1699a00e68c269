"""Layers with what depth cameras and quantisers bring: NaNs, infinities, roundings, and values that are thrown away."""

from contextlib import contextmanager

import numpy as np
from layers import THREE_BY_THREE, convolve, layer
from onnx import TensorProto


@contextmanager
def apart(g, *, is_exact=False):
    """Within this, values may be holes; and with `is_exact`, nothing rounds. No later layer picks what it makes."""
    before = list(g.open)
    g.allows_holes, g.is_exact = True, is_exact
    try:
        yield
    finally:
        g.allows_holes, g.is_exact, g.open = False, False, before


def with_holes(g, shape, kinds=(np.nan, np.inf, -np.inf)):
    value = g.noise(shape)
    for _ in range(g.randint(1, 2)):
        value[tuple(map(g.randrange, shape))] = g.choice(kinds)
    return g.source(value, constant=False)


def mended(g, x):
    """As nan_to_num does. A hole that has spread too far then shows as a wrong value."""
    return g.add("Where", g.add("Or", g.add("IsNaN", x), g.add("IsInf", x)), 7.0, x)


@layer(2)
def holes_in_a_picture(g):
    channels = g.choice([4, 16, 16, 32])
    with apart(g):
        x = with_holes(g, [1, channels, g.randint(8, 30), g.randint(8, 30)])
        if g.chance(0.4):
            x = g.add("Gather", x, g.sample(range(channels), channels - g.randint(0, 2)), axis=1)
        groups = 4 if x.shape[1] % 16 == 0 and g.chance(0.3) else 1
        x = convolve(g, x, groups, 16, THREE_BY_THREE | {"strides": [g.choice([1, 1, 2])] * 2})
        result = mended(g, convolve(g, x, 1, 16, THREE_BY_THREE) if g.chance(0.4) else x)
    g.open.append(result)


@layer(1)
def holes_under_a_mask(g):
    heads, queries, keys, depth = g.randint(1, 2), g.randint(1, 40), g.randint(3, 70), 8
    is_hidden = np.arange(keys) % 3 == 1
    columns = g.noise([1, heads, depth, keys])
    columns[..., is_hidden] = g.choice([np.nan, np.inf])
    with apart(g):
        scores = g.add("MatMul", g.input([1, heads, queries, depth]), g.source(columns, constant=False))
        filler = g.choice([-np.inf, np.finfo("f").min])
        if g.chance(0.5):
            scores = g.add("Where", g.source(is_hidden, constant=g.chance(0.5)), filler, scores)
        else:
            scores = g.add("Where", g.source(~is_hidden, constant=g.chance(0.5)), scores, filler)
        scores = g.add("Add", scores, g.noise([queries, keys])) if g.chance(0.3) else scores
        result = g.add("MatMul", g.add("Softmax", scores), g.input([1, heads, keys, depth]))
    g.open.append(result)


@layer(1)
def discarded_integers(g):
    with apart(g, is_exact=True):
        depth = with_holes(g, [g.randint(1, 4), g.randint(2, 20)], kinds=[np.inf])
        cells = g.add("Mul", g.add("Cast", depth, to=TensorProto.INT64), 3)
        is_valid = g.add("Less", depth, 100.0)
        if g.chance(0.5):
            cells, is_valid = g.add("Transpose", cells), g.add("Transpose", is_valid)
        result = g.add("Cast", g.add("Where", is_valid, cells, -1), to=TensorProto.FLOAT)
    g.open.append(result)


def rounded(g, x, scale):
    levels = g.add("QuantizeLinear", x, scale, np.uint8(128))
    return g.add("DequantizeLinear", levels, scale, np.uint8(128))


@layer(2)
def quantised_neck(g):
    """Scales are powers of two, and the bias and the slope keep every value off a tie, so all runtimes round alike."""
    side = g.randint(2, 5)
    with apart(g, is_exact=True):
        coarse = rounded(g, g.input([1, 16, side, side]), 1 / 32)
        fine = rounded(g, g.input([1, 16, 2 * side, 2 * side]), 1 / 32)
        rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        grown = g.add("Resize", coarse, None, [1.0, 1.0, 2.0, 2.0], **rules)
        levels = np.clip(np.round(g.noise([16, 32, 1, 1], 45)), -127, 127).astype("i1")
        filters = g.add("DequantizeLinear", levels, 1 / 256, np.int8(0))
        joined = g.add("Concat", *g.sample([grown, fine], 2), axis=1)
        y = rounded(g, g.add("Conv", joined, filters, np.full(16, 2.0**-14)), g.choice([1 / 128, 1 / 4]))
        y = g.add("LeakyRelu", y, alpha=129 / 1024) if g.chance(0.6) else y
        result = rounded(g, y, 1 / 128)
    g.open.append(result)
