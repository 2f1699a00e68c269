"""The cases that ship with the onnx package, as an exporter would write them: weights and sizes are constants."""

from pathlib import Path

import onnx
from onnx import TensorProto, numpy_helper

FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
NUMPY_TYPES = {getattr(TensorProto, name) for name in ["FLOAT16", "FLOAT", "DOUBLE", "BOOL", *INTEGERS]}

# By the names that ONNX's schemas give to inputs.
SIZES = {"axes", "axis", "block_shape", "depth", "ends", "image_shape", "max_output_boxes_per_class", "output_shape"}
SIZES |= {"delta", "limit", "pads", "repeats", "roi", "scales", "shape", "size", "sizes", "split", "start", "starts"}
SIZES |= {"steps", "ratio", "training_mode"}
WEIGHTS = {"W", "w", "w_scale", "w_zero_point"}
OTHERS = {"ConstantOfShape": {"input"}, "If": {"cond"}, "TopK": {"K"}}


def fits_npy(folder):
    graph = onnx.load(folder / "model.onnx").graph
    return all(port.type.tensor_type.elem_type in NUMPY_TYPES for port in [*graph.input, *graph.output])


NAMES = sorted(path.name.removeprefix("test_") for path in FOLDER.iterdir() if fits_npy(path))


def fixed_names(graph):
    for node in graph.node:
        if onnx.defs.has(node.op_type):
            roles = SIZES | WEIGHTS | OTHERS.get(node.op_type, set())
            formals = onnx.defs.get_schema(node.op_type).inputs
            yield from (name for name, formal in zip(node.input, formals, strict=False) if formal.name in roles)


def freeze(model, inputs, names):
    """Turns some inputs into constants, and gives the others."""
    model.graph.initializer.extend(numpy_helper.from_array(inputs[name], name) for name in inputs if name in names)
    return {name: value for name, value in inputs.items() if name not in names}


def load(name):
    """Gives the model, its inputs and its expected outputs."""
    folder = FOLDER / f"test_{name}"
    model = onnx.load(folder / "model.onnx")
    graph = model.graph

    def read(kind, ports):
        paths = [folder / f"test_data_set_0/{kind}_{i}.pb" for i in range(len(ports))]
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    inputs = dict(zip([port.name for port in graph.input], read("input", graph.input), strict=True))
    return model, freeze(model, inputs, set(fixed_names(graph))), read("output", graph.output)
