"""A graph that grows a node at a time. ONNX Runtime runs each node as it is added, so every shape and value is known.

Two correct runtimes round differently, and a random graph can magnify that without limit, as a Floor or a division
does. So each tensor is also computed with made-up rounding errors, once in each direction, and a node that they move
too far is left out. That lets one fixed tolerance judge every graph.
"""

import random
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

OPSET = 20
MOST_ELEMENTS, LARGEST_VALUE = 160_000, 1000
NEVER_ROUND = {
    *("Abs", "Ceil", "Clip", "Floor", "Max", "Min", "Neg", "Relu", "Round", "Sign", "Where", "Cast", "Identity"),
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Pad", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze"),
    *("Tile", "Transpose", "Trilu", "Unsqueeze", "Gather", "GatherElements", "GatherND", "Compress"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "TopK"),
}


@dataclass
class Precision:
    """Each number is a share of a tensor's scale. The tolerances are those of tern_engine_check()."""

    rounding: float
    most_drift: float
    tolerance: float
    exact_operators: set


PRECISIONS = {"fp32": Precision(1e-5, 2e-4, 1e-3, NEVER_ROUND), "fp16": Precision(1e-3, 1e-2, 5e-2, set())}


class Unsuitable(Exception):
    """What was drawn does not fit this graph; draw something else."""


def require(condition):
    if not condition:
        raise Unsuitable


def is_hole(values):
    """A NaN, an infinity, or a filler that stands for one."""
    return ~(np.abs(values) < 1e30)


def scale_of(values):
    return max(float(np.abs(values[~is_hole(values)]).max(initial=0)), 0.1)


def agree(got, expected, tolerance):
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(got, expected)
    holes = is_hole(expected)
    errors = np.abs(got[~holes] - expected[~holes])
    return np.array_equal(is_hole(got), holes) and bool(errors.max(initial=0) <= tolerance * scale_of(expected))


@dataclass(eq=False)
class Tensor:
    name: str
    value: np.ndarray
    shaken: list  # The value under each of the two made-up roundings.
    constant: bool

    @property
    def shape(self):
        return list(self.value.shape)

    @property
    def rank(self):
        return self.value.ndim

    @property
    def real(self):
        return self.value.dtype.kind == "f"


def model_of(nodes, sources, outputs):
    inputs = [
        helper.make_tensor_value_info(t.name, helper.np_dtype_to_tensor_dtype(t.value.dtype), t.shape)
        for t in sources
        if not t.constant
    ]
    weights = [numpy_helper.from_array(t.value, t.name) for t in sources if t.constant]
    graph = helper.make_graph(nodes, "random", inputs, map(helper.make_empty_tensor_value_info, outputs), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9)


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class Graph(random.Random):
    def __init__(self, seed, precision):
        super().__init__(seed)
        self.precision = precision
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.sources, self.results = [], [], []
        self.open = []  # The tensors that later layers may read.
        self.allows_holes = False
        self.is_exact = False  # Whether the nodes being added cannot round.

    def chance(self, probability):
        return self.random() < probability

    def noise(self, shape, spread=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * spread, "f")

    def source(self, value, constant):
        self.sources.append(Tensor(f"{'c' if constant else 'x'}{len(self.sources)}", value, [value, value], constant))
        return self.sources[-1]

    def input(self, shape):
        self.open.append(self.source(self.noise(shape), constant=False))
        return self.open[-1]

    def constant(self, value):
        """Python's numbers become float32 or int64."""
        array = np.asarray(value)
        return self.source(array.astype("f") if array.dtype.kind == "f" else array, constant=True)

    def pick(self, suits=lambda tensor: True, real=True):
        """Mostly the newest that suits, which makes chains; or else any, which shares operands."""
        suitable = [t for t in self.open if (t.real or not real) and suits(t)]
        require(suitable)
        return suitable[-1] if self.chance(0.65) else self.choice(suitable)

    def add(self, op, *operands, outputs=1, closed=False, **attributes):
        """An operand may be a tensor, None, or a constant's value.

        No later layer picks a `closed` result, and only such a result may be empty.
        """
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in operands]
        names = [f"t{len(self.results) + i}" for i in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], names, **attributes)
        made = self.run_node(node, operands, closed)
        return made[0] if outputs == 1 else made

    def run_node(self, node, operands, closed):
        """Appends a node, and returns its results."""
        op, names = node.op_type, list(node.output)
        given = list(dict.fromkeys(x for x in operands if x))
        session = oracle(model_of([node], [Tensor(x.name, x.value, [], False) for x in given], names))
        values = session.run(None, {x.name: x.value for x in given})
        require(all((closed or v.size) and v.size <= MOST_ELEMENTS for v in values))
        require(self.allows_holes or all(np.all(np.abs(v) <= LARGEST_VALUE) for v in values))
        up, down = (session.run(None, {x.name: x.shaken[side] for x in given}) for side in range(2))

        made = []
        for name, value, *shaken in zip(names, values, up, down, strict=True):
            require(all(agree(other, value, self.precision.most_drift) for other in shaken))
            if value.dtype.kind == "f" and op not in self.precision.exact_operators and not self.is_exact:
                error = self.numbers.uniform(-1, 1, value.shape) * self.precision.rounding * scale_of(value)
                shaken = [np.asarray(shaken[0] + error, "f"), np.asarray(shaken[1] - error, "f")]
            made.append(Tensor(name, value, shaken, all(x.constant for x in given)))
        self.nodes.append(node)
        self.results += made
        self.open += [] if closed else made
        return made

    def loose_ends(self):
        read = {name for node in self.nodes for name in node.input}
        return [t for t in self.results if t.name not in read]

    def describe(self, outputs):
        """A line for each node that these outputs need."""
        named = {t.name: t for t in self.sources + self.results}

        def show(name):
            t = named.get(name)
            return (
                "-"
                if not t
                else f"{name}={t.value.tolist()}"
                if t.constant and t.value.size <= 8
                else f"{name}{t.shape}"
            )

        needed, lines = {t.name for t in outputs}, []
        for node in reversed(self.nodes):
            if needed & set(node.output):
                needed |= set(node.input)
                parts = [*map(show, node.input), *(f"{a.name}={helper.get_attribute_value(a)}" for a in node.attribute)]
                lines.append(f"  {', '.join(map(show, node.output))} = {node.op_type}({', '.join(parts)})")
        return "\n".join([*reversed(lines), f"  outputs: {', '.join(t.name for t in outputs)}"])
