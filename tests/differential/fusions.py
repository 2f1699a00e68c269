"""Layers that provoke the passes which fuse several operators. Each is sometimes a near miss."""

import numpy as np
from graph import require
from layers import THREE_BY_THREE, activation, convolve, epilogue, layer, split
from operands import commuted, image, shaped, weights

POINTWISE = {"kernel_shape": [1, 1]}


def features(g, channels=None, single=False):
    """A small map that a convolution has made."""
    x = image(g)
    require(x.rank == 4 and x.shape[2] * x.shape[3] <= 200 and (x.shape[0] == 1 or not single))
    return convolve(g, x, 1, channels or g.choice([8, 8, 16, 24, 12]), POINTWISE)


@layer(2)
def siblings(g):
    x = features(g)
    branches = []
    for _ in range(g.randint(2, 3)):
        y = convolve(g, x, 1, g.choice([8, 8, 16, 5]), THREE_BY_THREE if g.chance(0.8) else POINTWISE)
        branches.append(g.add("Relu" if g.chance(0.8) else "Tanh", y))
    convolve(
        g,
        g.add("Concat", *branches, axis=1) if g.chance(0.6) else g.add("Add", branches[0], branches[0]),
        1,
        8,
        POINTWISE,
    )


@layer(2)
def split_and_rejoined(g):
    halves = split(g, features(g, 16), 1, [8])
    pieces = [*halves, convolve(g, halves[1], 1, 8, THREE_BY_THREE)]
    convolve(g, g.add("Concat", *(pieces if g.chance(0.8) else pieces[::-1]), axis=1), 1, 8, POINTWISE)


@layer(2)
def channel_shuffle(g):
    x = features(g, single=g.chance(0.8))
    n, c, h, w = x.shape
    groups = g.choice([2, 2, 4])
    order = [0, 2, 1, 3, 4] if g.chance(0.85) else [0, 2, 1, 4, 3]
    y = g.add("Reshape", g.add("Transpose", g.add("Reshape", x, [n, groups, c // groups, h, w]), perm=order), x.shape)
    if g.chance(0.5):
        return convolve(g, y, 1, 8, THREE_BY_THREE)
    kept, changed = split(g, y, 1, [c // 2])
    return convolve(g, g.add("Concat", kept, convolve(g, changed, 1, c // 2, POINTWISE), axis=1), 1, 8, POINTWISE)


@layer(2)
def focus(g):
    x = g.input([g.randint(1, 2), g.randint(1, 3), 2 * g.randint(1, 6), 2 * g.randint(1, 6)])
    if g.chance(0.3):
        y = g.add("SpaceToDepth", x, blocksize=2)
    else:
        corners = g.sample([[0, 0], [1, 0], [0, 1], [1, 1]], 4)
        corners[0] = corners[0] if g.chance(0.8) else corners[1]
        y = g.add("Concat", *(g.add("Slice", x, corner, [99, 99], [2, 3], [2, 2]) for corner in corners), axis=1)
    epilogue(g, convolve(g, y, 1, 8, THREE_BY_THREE | {"strides": [g.randint(1, 2)] * 2}))


@layer(4)
def separable(g):
    x = features(g)
    channels, side = x.shape[1], g.choice([3, 3, 5])
    window = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4, "strides": [g.randint(1, 2)] * 2}
    y = convolve(g, x, channels, channels * g.choice([1, 1, 1, 1, 2]), window)
    y = activation(g, y) if g.chance(0.7) else y
    epilogue(g, convolve(g, y, 1, g.choice([8, 16, 40]), POINTWISE | {"strides": [g.choice([1, 1, 1, 2])] * 2}))


@layer(2)
def squeeze_and_excite(g):
    x = features(g, single=g.chance(0.8))
    squeezed = g.add("GlobalAveragePool", x) if g.chance(0.85) else g.add("ReduceMean", x, [3])
    gate = g.add("Sigmoid", convolve(g, squeezed, 1, x.shape[1], POINTWISE))
    epilogue(g, convolve(g, commuted(g, "Mul", x, gate), 1, 8, POINTWISE))


@layer(2)
def upsampled_skip(g):
    coarse = features(g, 8)
    scale = g.choice([2.0, 2.0, 2.0, 4.0, 3.0])
    mode = "nearest" if g.chance(0.85) else "linear"
    rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", "mode": mode}
    grown = g.add("Resize", coarse, None, [1.0, 1.0, scale, scale], **rules)
    fine = shaped(g, grown.shape)
    if g.chance(0.4):
        return commuted(g, "Add", convolve(g, fine, 1, 8, POINTWISE), grown)
    joined = g.add("Concat", *g.sample([grown, fine], 2), axis=1)
    return epilogue(g, convolve(g, joined, 1, 8, POINTWISE if g.chance(0.85) else THREE_BY_THREE))


@layer(2)
def pooling_pyramid(g):
    levels, chained = [features(g)], g.chance(0.6)
    for level in range(1, g.randint(3, 4)):
        reach = (1 if chained else level) + g.chance(0.1)
        source = levels[-1] if chained else levels[0]
        levels.append(g.add("MaxPool", source, kernel_shape=[2 * reach + 1] * 2, pads=[reach] * 4))
    convolve(g, g.add("Concat", *levels, axis=1), 1, 8, POINTWISE)


@layer(3)
def spelled_attention(g):
    batch, heads, length, depth = g.randint(1, 2), g.randint(1, 3), g.randint(1, 70), g.choice([4, 8, 16, 5])
    x = shaped(g, [batch, length, 6])

    def project(order):
        y = g.add("MatMul", x, weights(g, [6, heads * depth], 6))
        return g.add("Transpose", g.add("Reshape", y, [batch, length, heads, depth]), perm=order)

    queries, keys, values = project([0, 2, 1, 3]), project([0, 2, 3, 1]), project([0, 2, 1, 3])
    scaled = g.choice(["queries", "both", "scores"])
    queries = queries if scaled == "scores" else commuted(g, "Mul", queries, 0.6)
    scores = g.add("MatMul", queries, g.add("Mul", keys, 0.6) if scaled == "both" else keys)
    scores = g.add("Div", scores, 3.0) if scaled == "scores" else scores
    if g.chance(0.4):
        scores = commuted(g, "Add", scores, np.triu(np.full([length, length], -30.0), 1))
    scores = scores if g.chance(0.9) else g.add("Tanh", scores)
    shares = g.add("Softmax", scores, axis=-1 if g.chance(0.85) else -2)
    if g.chance(0.75):
        return g.add("MatMul", shares, values)
    return g.add("MatMul", *(g.add("Transpose", each, perm=[0, 1, 3, 2]) for each in [values, shares]))


@layer(2)
def box_decoding(g):
    batch, bins, anchors = g.randint(1, 2), g.choice([16, 4, 7]), g.randint(2, 40)
    logits = g.add("Reshape", shaped(g, [batch, 4 * bins, anchors]), [batch, 4, bins, anchors])
    shares = g.add("Softmax", g.add("Transpose", logits, perm=[0, 2, 1, 3]), axis=1 if g.chance(0.85) else 2)
    sides = g.add("Conv", shares, np.arange(bins, dtype="f").reshape(1, bins, 1, 1))
    before, after = split(g, g.add("Reshape", sides, [batch, 4, anchors]), 1, [2])
    centres = g.noise([1, 2, anchors])
    low, high = g.add("Sub", centres, before), g.add("Add", centres, after)
    size = g.add("Sub", high, low) if g.chance(0.85) else g.add("Mul", high, low)
    boxes = g.add("Concat", g.add("Div", g.add("Add", low, high), 2.0), size, axis=1)
    g.add("Mul", boxes, g.noise([1, anchors]))
