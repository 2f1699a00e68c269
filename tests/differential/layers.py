"""What a random graph is made of. Each layer adds a few nodes, in a shape that a pass or the planner looks for, or one
that is nearly that shape and must be left alone."""

import math

import numpy as np
from graph import MOST_ELEMENTS, require
from onnx import TensorProto, helper
from operands import (
    any_axis,
    broadcasts,
    commuted,
    divisor,
    fresh,
    image,
    nearly,
    partner,
    shaped,
    some_axes,
    weights,
    with_axes,
)

LAYERS = {}
CHANNELS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17]
WIDE_CHANNELS = [16, 17, 24, 31, 32, 33, 40, 48, 64, 65, 72, 80]
MOST_PRODUCTS = 40_000_000
THREE_BY_THREE = {"kernel_shape": [3, 3], "pads": [1] * 4}


def layer(weight):
    return lambda function: LAYERS.setdefault(function, weight) and function


# ---- Dense layers ----


def window(g, sizes, dilates=True):
    kernel = [g.choice([1, 1, 2, 3, 3, 3, 4, 5, 7]) for _ in sizes]
    kernel = kernel[:1] * len(sizes) if g.chance(0.7) else kernel
    dilations = [g.choice([1, 1, 1, 1, 2, 3]) if dilates else 1 for _ in sizes]
    pads = [k // 2 for k in kernel * 2] if g.chance(0.6) else [g.randrange(k) for k in kernel * 2]
    strides = [g.choice([1, 1, 1, 2, 2, 3]) for _ in sizes]
    require(all(n + pads[i] + pads[i + len(sizes)] > (kernel[i] - 1) * dilations[i] for i, n in enumerate(sizes)))
    return {"kernel_shape": kernel, "pads": pads, "strides": strides} | ({"dilations": dilations} if dilates else {})


def filters_for(g, x):
    channels = x.shape[1]
    groups = g.choice([1, 1, 1, channels, divisor(g, channels)])
    if g.chance(0.4):
        return groups, channels
    return groups, groups * g.randint(1, 3) if groups > 1 else g.choice(WIDE_CHANNELS if channels > 17 else CHANNELS)


def convolve(g, x, groups, filters, attributes):
    require(x.rank == 2 + len(attributes["kernel_shape"]))  # An earlier layer's broadcast may have added an axis.
    shape = [filters, x.shape[1] // groups, *attributes["kernel_shape"]]
    require(math.prod(shape) * x.value.size // x.shape[1] <= MOST_PRODUCTS)
    bias = weights(g, [filters], 1) if g.chance(0.7) else None
    return g.add("Conv", x, weights(g, shape, math.prod(shape[1:])), bias, group=groups, **attributes)


def epilogue(g, y, axis=1):
    """Scales, shifts, residuals and activations, in any order."""
    for _ in range(g.choice([0, 1, 1, 2, 2, 3, 4])):
        kind = g.choice(["affine", "norm", "residual", "residual", "activation", "activation", "activation"])
        if kind == "affine":
            along = axis if g.chance(0.8) else any_axis(g, y)
            numbers = g.numbers.uniform(0.5, 2, y.shape[along]) * g.choice([1, -1])
            numbers = numbers.reshape(-1, *[1] * (y.rank - 1 - along % y.rank)) if g.chance(0.8) else numbers[0]
            y = commuted(g, g.choice(["Add", "Sub", "Mul", "Div"]), y, numbers)
        elif kind == "norm" and y.rank > 1:
            y = batch_norm(g, y)
        elif kind == "residual":
            y = commuted(g, "Add", y, shaped(g, y.shape) if g.chance(0.85) else partner(g, y))
        else:
            y = activation(g, y)
    return y


@layer(10)
def convolution(g):
    x = image(g, (3, 4))
    if g.chance(0.2):
        pads = [g.randint(0, 2) if axis > 1 or g.chance(0.1) else 0 for axis in [*range(x.rank)] * 2]
        x = g.add("Pad", x, pads, g.choice([None, 0.0, 0.5]), mode=g.choice(["constant"] * 4 + ["edge"]))
    epilogue(g, convolve(g, x, *filters_for(g, x), window(g, x.shape[2:])))


@layer(4)
def block(g):
    """The layers that real networks are mostly made of."""
    x = image(g)
    for _ in range(g.randint(1, 2)):
        require(x.rank == 4)
        kernel = g.choice([1, 3, 3, 3])
        pad = kernel // 2 if min(x.shape[2:]) < 3 or g.chance(0.85) else 0
        groups, filters = filters_for(g, x)
        attributes = {"kernel_shape": [kernel] * 2, "pads": [pad] * 4, "strides": [g.choice([1, 1, 1, 1, 2])] * 2}
        x = epilogue(g, convolve(g, x, g.choice([1, groups]), filters, attributes))


@layer(3)
def transposed_convolution(g):
    x = image(g, (3, 4))
    groups, filters = filters_for(g, x)
    w = window(g, x.shape[2:])
    extra = [g.randrange(stride) for stride in w["strides"]]
    shape = [x.shape[1], filters // groups, *w["kernel_shape"]]
    require(math.prod(shape) * x.value.size // x.shape[1] <= MOST_PRODUCTS // 8)
    for i, n in enumerate(x.shape[2:]):
        reach = (n - 1) * w["strides"][i] + (w["kernel_shape"][i] - 1) * w["dilations"][i]
        require(reach >= w["pads"][i] + w["pads"][i + x.rank - 2])
    operands = x, weights(g, shape, math.prod(shape) / filters), g.noise([filters]) if g.chance(0.6) else None
    epilogue(g, g.add("ConvTranspose", *operands, group=groups, output_padding=extra, **w))


@layer(1)
def deformable_convolution(g):
    x = g.pick(lambda t: t.rank == 4 and t.value.size <= 10_000)
    groups, filters = filters_for(g, x)
    offset_groups = g.randint(1, 2 - x.shape[1] % 2)
    offsets, mask = split(g, convolve(g, x, 1, 27 * offset_groups, THREE_BY_THREE), 1, [18 * offset_groups])
    w = weights(g, [filters, x.shape[1] // groups, 3, 3], 9 * x.shape[1] // groups)
    operands = x, w, offsets, g.noise([filters]), g.add("Sigmoid", mask) if g.chance(0.7) else None
    epilogue(g, g.add("DeformConv", *operands, group=groups, offset_group=offset_groups, **THREE_BY_THREE))


@layer(5)
def product(g):
    x = with_axes(g)
    left = g.chance(0.25)
    depth = x.shape[-2 if left and x.rank > 1 else -1]
    width = depth if g.chance(0.3) else g.choice(CHANNELS + WIDE_CHANNELS[:6])
    batch = [n if g.chance(0.6) else 1 for n in x.shape[:-2]] if g.chance(0.3) else []
    shape = [depth] if g.chance(0.1) else [*batch, width, depth] if left else [*batch, depth, width]
    require(math.prod(shape) <= 20_000 and x.value.size * width <= MOST_PRODUCTS // 8)
    other = weights(g, shape, depth) if g.chance(0.7) else shaped(g, shape)
    y = g.add("MatMul", *([other, x] if left else [x, other]))
    require(y.rank)
    epilogue(g, y, axis=-1)


@layer(2)
def gemm(g):
    x = with_axes(g)
    x = x if x.rank == 2 else g.add("Flatten", x, axis=g.randint(0, x.rank))
    flip_a, flip_b, width = g.randint(0, 1), g.randint(0, 1), g.choice(CHANNELS)
    rows, depth = x.shape[::-1] if flip_a else x.shape
    require(depth <= 4000)
    b = weights(g, [width, depth] if flip_b else [depth, width], depth)
    c = shaped(g, g.choice([[width], [1, width], [rows, 1], [rows, width], []])) if g.chance(0.8) else None
    factors = {"alpha": g.choice([1.0, 1.0, -0.5]), "beta": g.choice([1.0, 1.0, 2.0])}
    epilogue(g, g.add("Gemm", x, b, c, transA=flip_a, transB=flip_b, **factors))


@layer(1)
def attention(g):
    x = g.pick(lambda t: t.rank > 1 and t.value.size * t.shape[-2] <= 200_000)
    keys = g.add("Transpose", shaped(g, x.shape), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.add("Mul", g.add("MatMul", x, keys), x.shape[-1] ** -0.5)
    g.add("MatMul", g.add("Softmax", scores), shaped(g, x.shape))


@layer(3)
def recurrence(g):
    x = g.pick(lambda t: t.rank == 3 and t.shape[0] <= 4 and t.shape[2] <= 64)
    op, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, sides = g.choice([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    hidden = g.randint(1, 9)
    w, r = (g.noise([sides, gates * hidden, depth], depth**-0.5) for depth in (x.shape[2], hidden))
    state = shaped(g, [sides, x.shape[1], hidden]) if g.chance(0.5) else None
    bias = g.noise([sides, 2 * gates * hidden])
    options = {"linear_before_reset": 1} if op == "GRU" and hidden % 2 else {}
    g.add(op, x, w, r, bias, None, state, outputs=2, hidden_size=hidden, direction=direction, **options)


# ---- Pointwise ----


@layer(4)
def activation(g, x=None):
    x = x or g.pick()
    if g.chance(0.3):
        return spelled_out_activation(g, x)
    op = g.choice(["Relu", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Mish", "Gelu", "PRelu"])
    if op == "Clip":
        return g.add(op, x, g.choice([None, 0.0, 0.0, -0.5, 1.0]), g.choice([None, 6.0, 0.75]))
    if op == "PRelu":
        return g.add(op, x, g.noise([n if g.chance(0.4) else 1 for n in x.shape[1:]], 0.3))
    return g.add(op, x, **({"alpha": g.choice([0.1, 1.5, -0.5])} if op == "LeakyRelu" else {}))


def spelled_out_activation(g, x):
    kind = g.choice(["silu", "mish", "gelu", "ramp", "hard sigmoid"])
    inner = x if g.chance(0.9) else shaped(g, x.shape)
    if kind == "silu":
        factors = [g.add("Sigmoid", inner)]
    elif kind == "mish":
        factors = [g.add("Tanh", g.add("Softplus", inner))]
    elif kind == "gelu":
        factors = [commuted(g, "Add", g.add("Erf", g.add("Div", inner, nearly(g, 2**0.5))), nearly(g, 1))]
        factors.append(np.full([1] * g.choice([0, 0, 1, min(x.rank + 1, 5)]), nearly(g, 0.5)))
    elif kind == "ramp":
        factors = [g.add("Clip", commuted(g, "Add", inner, nearly(g, 3)), 0.0, abs(nearly(g, 6))), nearly(g, 1 / 6)]
    else:
        factors = [g.add("HardSigmoid", inner, alpha=nearly(g, 1 / 6), beta=nearly(g, 0.5))]
    y, *rest = g.sample([x, *factors], len(factors) + 1)
    for factor in rest:
        y = commuted(g, "Mul", y, factor)
    return y


@layer(4)
def function(g):
    x = g.pick()
    if g.chance(0.25):
        positive = g.add("Add", g.add("Abs", x), 0.5)
        return g.add("Pow", positive, partner(g, x)) if g.chance(0.2) else g.add(g.choice(NEED_POSITIVE), positive)
    return g.add("Pow", x, g.choice([1.0, 2.0, 3.0])) if g.chance(0.1) else g.add(g.choice(TAKE_ANYTHING), x)


NEED_POSITIVE = ["Log", "Reciprocal", "Sqrt"]
TAKE_ANYTHING = ["Abs", "Atan", "Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "HardSigmoid", "Identity", "Neg", "Round"]
TAKE_ANYTHING += ["Selu", "Sign", "Sin", "Softplus", "Softsign", "ThresholdedRelu"]


@layer(8)
def arithmetic(g):
    """A long chain runs a fused map out of inputs, registers or instructions."""
    y = g.pick()
    for _ in range(g.choice([1, 1, 1, 2, 3, 6, 18])):
        other = partner(g, y) if g.chance(0.7) else g.uniform(-2, 2)
        require(np.broadcast(y.value, getattr(other, "value", 0)).size <= MOST_ELEMENTS)
        y = commuted(g, g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Sum"]), y, other)


def condition(g, x):
    test = commuted(g, g.choice(["Less", "Greater", "LessOrEqual", "GreaterOrEqual"]), x, partner(g, x))
    if g.chance(0.3):
        test = g.add(g.choice(["And", "Or", "Xor"]), test, g.add("Not", g.add("Less", x, g.uniform(-1, 1))))
    return test


@layer(2)
def selection(g):
    x = g.pick()
    test = condition(g, x)
    g.add("Where", test, *g.sample([x, partner(g, test)], 2))


@layer(2)
def integers(g):
    y = g.add("Cast", g.pick(real=False), to=g.choice([TensorProto.INT32, TensorProto.INT64]))
    for _ in range(g.randint(0, 3)):
        other = g.numbers.choice([-7, -2, 1, 3, 5], y.shape[g.randint(0, y.rank) :]).astype(y.value.dtype)
        y = g.add(g.choice(["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min"]), y, other)
    g.add("Cast", g.add("Equal", y, y.value.flat[0]) if g.chance(0.3) else y, to=TensorProto.FLOAT)


@layer(1)
def quantisation(g):
    scale, zero = g.uniform(0.01, 0.2), g.choice([np.uint8(128), np.uint8(3), np.int8(-5)])
    g.add("DequantizeLinear", g.add("QuantizeLinear", g.pick(), scale, zero, closed=True), scale, zero)


# ---- Windows and rows ----


@layer(4)
def pooling(g):
    x = image(g, (3, 4))
    if g.chance(0.25):
        return g.add(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
    attributes = window(g, x.shape[2:], dilates=g.chance(0.3)) | {"ceil_mode": g.randint(0, 1)}
    for i, n in enumerate(x.shape[2:]):
        # A window with nothing of the input in it has no value, and ONNX's shape inference miscounts such windows.
        stride, dilation = attributes["strides"][i], attributes.get("dilations", [1, 1])[i]
        before, after = attributes["pads"][i :: x.rank - 2]
        room = n + before + after - (attributes["kernel_shape"][i] - 1) * dilation - 1
        require(dilation <= n and (not attributes["ceil_mode"] or math.ceil(room / stride) * stride < n + before))
    if g.chance(0.5):
        return g.add("MaxPool", x, **attributes)
    return g.add("AveragePool", x, count_include_pad=g.randint(0, 1), **attributes)


@layer(4)
def reduction(g):
    x = with_axes(g)
    kind = g.choice(["Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp", "Prod"])
    y = g.add(f"Reduce{kind}", x, some_axes(g, x), keepdims=g.choice([0, 1, 1]))
    if y.rank == x.rank and g.chance(0.5):
        commuted(g, g.choice(["Mul", "Sub"]), x, y)


@layer(3)
def along_an_axis(g):
    x = with_axes(g)
    if g.chance(0.3):
        return g.add("CumSum", x, any_axis(g, x), exclusive=g.randint(0, 1), reverse=g.randint(0, 1))
    return g.add(g.choice(["Softmax", "Softmax", "LogSoftmax", "LpNormalization"]), x, axis=any_axis(g, x))


@layer(1)
def batch_norm(g, x=None):
    x = x or with_axes(g, 2)
    channels = x.shape[1]
    return g.add("BatchNormalization", x, *g.noise([3, channels]), g.numbers.uniform(0.5, 2, channels))


@layer(2)
def norm(g):
    x = with_axes(g)
    if x.rank > 2 and g.chance(0.4):
        return g.add("InstanceNormalization", x, *g.noise([2, x.shape[1]]), epsilon=0.01)
    axis = any_axis(g, x)
    return g.add("LayerNormalization", x, *g.noise([2, *x.shape[axis:]]), axis=axis, epsilon=0.01)


@layer(2)
def spelled_out_norm(g):
    x = with_axes(g)
    axes = [any_axis(g, x)] if g.chance(0.8) else some_axes(g, x)
    if g.chance(0.7):
        x = g.add("Sub", x, g.add("ReduceMean", x, axes if g.chance(0.85) else [any_axis(g, x)]))
    square = g.add("Pow", x, 2.0) if g.chance(0.5) else g.add("Mul", x, x)
    keep = int(len(axes) > 1 or g.chance(0.85))
    mean = g.add("ReduceMean", square, axes, keepdims=keep)
    require(broadcasts(mean.shape, x.shape) and np.broadcast(mean.value, x.value).size <= MOST_ELEMENTS)
    deviation = g.add("Sqrt", commuted(g, "Add", mean, np.full([1] * g.choice([0, 0, min(x.rank + 1, 5)]), 0.01)))
    return g.add("Div", x, deviation) if g.chance(0.6) else commuted(g, "Mul", x, g.add("Reciprocal", deviation))


# ---- Views and movement ----


@layer(5)
def transpose(g):
    x = with_axes(g, 2, real=False)
    g.add("Transpose", x, perm=g.sample(range(x.rank), x.rank))


@layer(5)
def reshape(g):
    x = g.pick(real=False)
    if x.rank and g.chance(0.5):  # Keeps the outer axes, as exporters do, by way of Shape.
        kept = g.randrange(x.rank)
        inner = divisor(g, math.prod(x.shape[kept:]))
        outer = g.add("Shape", x, end=kept, closed=True) if kept else np.int64([])
        rest = g.choice([[-1], [inner, -1]]) if kept < 4 else [-1]
        return g.add("Reshape", x, g.add("Concat", outer, rest, axis=0, closed=True) if kept else rest)
    shape = []
    for _ in range(g.choice([0, 1, 2, 3, 3, 3, 4])):
        shape.append(divisor(g, x.value.size // math.prod(shape)))
    return g.add("Reshape", x, g.sample([*shape, -1], len(shape) + 1))


@layer(2)
def unit_axes(g):
    x = g.pick(real=False)
    if 1 in x.shape and g.chance(0.5):
        return g.add("Squeeze", x, [x.shape.index(1)])
    require(x.rank < 6)
    return g.add("Unsqueeze", x, [g.randint(0, x.rank)])


@layer(5)
def slicing(g):
    x = with_axes(g, real=False)
    axes = some_axes(g, x)[:2]
    bounds = []
    for axis in axes:
        n, step = x.shape[axis], g.choice([1, 1, 1, 2, 3, -1, -2])
        first, last = sorted([g.randrange(n), g.randrange(n)]) if g.chance(0.7) else (0, n - 1)
        bounds.append((first, last + 1, step) if step > 0 else (last, first - n - 1, step))
    starts, ends, steps = zip(*bounds, strict=True)
    g.add("Slice", x, starts, ends, axes, steps)


def split(g, x, axis, cuts):
    return g.add("Split", x, np.diff([0, *cuts, x.shape[axis]]), axis=axis, outputs=len(cuts) + 1)


def channels_or_any(g, x):
    return 1 if x.rank > 1 and g.chance(0.5) else g.randrange(x.rank)


@layer(3)
def split_and_join(g):
    x = with_axes(g)
    axis = channels_or_any(g, x)
    n = x.shape[axis]
    require(n > 1)
    pieces = split(g, x, axis, sorted(g.sample(range(1, n), min(n - 1, g.randint(1, 3)))))
    for piece in list(pieces):
        if x.rank == 4 and axis == 1 and g.chance(0.5):
            pieces.append(convolve(g, piece, *filters_for(g, piece), THREE_BY_THREE))
        elif g.chance(0.5):
            pieces.append(g.add(g.choice(["Relu", "Sigmoid", "Neg"]), piece))
    g.add("Concat", *g.sample(pieces, g.randint(2, len(pieces))), axis=axis)


@layer(7)
def concat(g):
    """Pieces may repeat, and may be concats, views, inputs, constants or empty."""
    y = with_axes(g, real=False)
    for _ in range(g.choice([1, 1, 2, 3])):
        axis = channels_or_any(g, y)
        outline = np.delete(y.shape, axis).tolist()
        fits = [t for t in g.open if (t.rank, t.value.dtype) == (y.rank, y.value.dtype)]
        fits = [t for t in fits if np.delete(t.shape, axis).tolist() == outline]
        pieces = [y, *g.choices(fits, k=g.randint(0, 3))]
        if y.real and g.chance(0.2):
            pieces.append(fresh(g, np.insert(outline, axis, g.randint(1, 4)).astype(int).tolist()))
        if g.chance(0.05):
            pieces.append(g.add("Slice", y, [1], [1], [axis], closed=True))
        y = g.add("Concat", *g.sample(pieces, len(pieces)), axis=axis)


@layer(3)
def repetition(g):
    x = with_axes(g, real=False)
    if g.chance(0.3):
        return g.add("Tile", x, [g.choice([1, 1, 2, 3]) for _ in x.shape])
    return g.add(
        "Expand", x, [2] * (x.rank < 5 and g.chance(0.3)) + [g.randint(1, 4) if n == 1 else 1 for n in x.shape]
    )


@layer(2)
def padding(g):
    x = with_axes(g)
    mode = g.choice(["constant", "constant", "edge", "reflect", "wrap"])
    least = -1 if mode == "constant" else 0
    pads = [g.randint(least if n > 2 else 0, min(n - 1, 3)) if g.chance(0.5) else 0 for n in x.shape * 2]
    g.add("Pad", x, pads, shaped(g, []) if mode == "constant" and g.chance(0.5) else None, mode=mode)


@layer(2)
def shuffle(g):
    x = image(g)
    n, channels, height, width = x.shape
    if channels % 4 == 0 and g.chance(0.4):
        return g.add("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"]))
    if height % 2 == width % 2 == 0 and g.chance(0.6):
        return g.add("SpaceToDepth", x, blocksize=2)
    grouped = g.add("Reshape", x, [n, divisor(g, channels), -1, height, width])
    return g.add("Reshape", g.add("Transpose", grouped, perm=[0, 2, 1, 3, 4]), x.shape)


@layer(1)
def constant(g):
    """Whatever later layers make of it must fold."""
    g.add("Identity", weights(g, with_axes(g).shape, 1))


@layer(2)
def duplicate(g):
    """An earlier node again, on the same operands or the same in another order."""
    require(g.nodes)
    node = g.choice(g.nodes)
    named = {t.name: t for t in g.sources + g.results}
    require(named[node.output[0]] in g.open)
    operands = [named.get(name) for name in node.input]
    if node.op_type in ("Sub", "Div", "Concat") and g.chance(0.5):
        require(operands[0].real)
        operands.reverse()
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    g.add(node.op_type, *operands, outputs=len(node.output), **attributes)


# ---- Indices and sampling ----


def indices(g, shape, size):
    return g.source(np.asarray(g.numbers.integers(-size, size, shape)), constant=g.chance(0.6))


@layer(3)
def gather(g):
    x = with_axes(g, real=False)
    axis = g.randrange(x.rank)
    if g.chance(0.3):
        shape = [g.randint(1, 5) if i == axis else n for i, n in enumerate(x.shape)]
        return g.add("GatherElements", x, indices(g, shape, x.shape[axis]), axis=axis)
    shape = [g.randint(1, 4) for _ in range(g.randint(0, 2 if x.rank < 5 else 1))]
    return g.add("Gather", x, indices(g, shape, x.shape[axis]), axis=axis)


@layer(1)
def scatter(g):
    x = with_axes(g)
    axis, reduction = g.randrange(x.rank), g.choice(["none", "add", "max"])
    places = g.numbers.random(x.shape).argsort(axis).take(range(g.randint(1, x.shape[axis])), axis)
    places = g.source(places if reduction == "none" else places // 2, constant=g.chance(0.5))
    g.add("ScatterElements", x, places, shaped(g, places.shape), axis=axis, reduction=reduction)


@layer(2)
def ranking(g):
    x = with_axes(g)
    axis = g.randrange(x.rank)
    if g.chance(0.5):
        places = g.add(g.choice(["ArgMax", "ArgMin"]), x, axis=axis, select_last_index=g.randint(0, 1))
    else:
        _, places = g.add("TopK", x, [g.randint(1, x.shape[axis])], axis=axis, largest=g.randint(0, 1), outputs=2)
    g.add("GatherElements", shaped(g, x.shape), places, axis=axis)


@layer(1)
def counted_rows(g):
    """Only some operators may follow a size that depends on the data, so no other layer sees these tensors."""
    x = with_axes(g)
    axis = g.randrange(x.rank)
    kept = g.add("Greater", g.source(g.noise([x.shape[axis]]), constant=False), -0.5)
    if g.chance(0.5):
        rows = g.add("Compress", x, kept, axis=axis, closed=True)
    else:
        places = g.add("Squeeze", g.add("NonZero", kept, closed=True), [0], closed=True)
        rows = g.add("Gather", x, places, axis=axis, closed=True)
    rows = g.add("Transpose", rows, perm=g.sample(range(x.rank), x.rank), closed=True)
    g.add("Sigmoid", rows, closed=True)


@layer(1)
def suppression(g):
    scores = shaped(g, [g.randint(1, 2), g.randint(1, 3), g.randint(2, 40)])
    boxes = g.source(g.noise([scores.shape[0], scores.shape[2], 4]), constant=False)
    rows = g.add("NonMaxSuppression", boxes, scores, [g.randint(1, 6)], [g.random()], [g.random() - 0.5], closed=True)
    chosen = g.add("Gather", rows, 2, axis=1, closed=True)
    g.add("Gather", boxes, chosen, axis=1, closed=True)


@layer(2)
def resize(g):
    x = image(g)
    if g.chance(0.4):
        return g.add("Resize", x, None, [1.0, 1.0, 2.0, 2.0], coordinate_transformation_mode="asymmetric")
    sizes = x.shape[:2] + [g.randint(2, 2 * n + 1) for n in x.shape[2:]]
    rule = g.choice(["half_pixel", "align_corners", "asymmetric"])
    return g.add("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=rule)


@layer(1)
def sampling(g):
    x = image(g)
    if g.chance(0.5):
        grid = shaped(g, [x.shape[0], g.randint(1, 6), g.randint(1, 6), 2])
        return g.add("GridSample", x, grid, padding_mode=g.choice(["zeros", "border"]), align_corners=g.randint(0, 1))
    count = g.randint(1, 3)
    corners = np.sort(g.numbers.uniform(0, 1, [count, 2, 2]), 1) * x.shape[:1:-1]
    boxes = g.source(corners.reshape(count, 4).astype("f"), constant=False)
    sizes = {"output_height": g.randint(1, 4), "output_width": g.randint(1, 4), "sampling_ratio": 2}
    return g.add("RoiAlign", x, boxes, g.numbers.integers(0, x.shape[0], count), **sizes)
