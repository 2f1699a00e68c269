"""Layers that tern spells out at load: branches on the data, loops, and volumes."""

import numpy as np
from graph import require
from layers import layer
from onnx import TensorProto, helper


def body(nodes, inputs, outputs):
    """Its tensors' names start with "inner", so that they hide none of the graph's."""
    return helper.make_graph(nodes, "body", inputs, map(helper.make_empty_tensor_value_info, outputs))


def declared(name, kind=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(f"inner_{name}", kind, shape)


def inner(op, inputs, output, **attributes):
    return helper.make_node(op, [f"inner_{name}" for name in inputs], [f"inner_{output}"], **attributes)


@layer(1)
def scan(g):
    x = g.pick(lambda t: t.rank > 1 and min(t.shape) <= 8)
    axis = int(np.argmin(x.shape))
    start = g.constant(g.noise(x.shape[:axis] + x.shape[axis + 1 :]))
    nodes = [inner(g.choice(["Add", "Max"]), "se", "t"), inner("Tanh", "t", "u"), inner("Neg", "t", "v")]
    ways = {"scan_input_directions": [g.randint(0, 1)], "scan_output_axes": [g.randrange(x.rank)]}
    # ONNX Runtime needs these shapes, and cannot always infer them.
    step = body(nodes, [declared(name, shape=start.shape) for name in "se"], ["inner_u", "inner_v"])
    g.add("Scan", start, x, outputs=2, body=step, num_scan_inputs=1, scan_input_axes=[axis], **ways)


@layer(1)
def loop_with_a_branch(g):
    """Which side each trip takes is known only at run time."""
    x = g.pick(lambda t: t.rank < 5)
    flag = g.add("Greater", g.add("ReduceMax", g.pick(), keepdims=0), g.uniform(0, 2), closed=True)
    sides = {
        f"{side}_branch": body([inner(op, "s", side)], [], [f"inner_{side}"])
        for side, op in [("then", "Tanh"), ("else", "Abs")]
    }
    nodes = [
        inner("If", "f", "t", **sides),
        inner("Not", "f", "n"),
        inner("Identity", "g", "h"),
        inner("Neg", "t", "u"),
    ]
    inputs = [declared("i", TensorProto.INT64, []), declared("g", TensorProto.BOOL, [])]
    step = body(nodes, [*inputs, declared("s"), declared("f", TensorProto.BOOL, [])], [f"inner_{n}" for n in "htnu"])
    g.add("Loop", g.randint(1, 4), True, x, flag, outputs=3, body=step)


@layer(1)
def volume(g):
    x = g.pick(lambda t: t.rank == 5)
    kernel = [g.randint(1, min(side, 3)) for side in x.shape[2:]]
    window = {"kernel_shape": kernel, "strides": [g.randint(1, 2) for _ in kernel]}
    op = g.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    if op.endswith("Pool"):
        return g.add(op, x, **window)
    require(x.shape[1] <= 32)
    channels = [g.randint(1, 6), x.shape[1]]
    g.add(op, x, g.noise([*(channels if op == "Conv" else channels[::-1]), *kernel], 0.3), **window)
