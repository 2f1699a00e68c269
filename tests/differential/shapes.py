"""Runs seeded random graphs at several shapes in turn, in one engine, and compares every output with ONNX Runtime's.

A graph is drawn for one shape. Its nodes are then run again on inputs of other sizes, and those that no longer fit, or
that round too wildly there, are left out with all that follows from them.
"""

import argparse
import importlib
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import onnxruntime
from generator import generate
from graph import PRECISIONS, Graph, Unsuitable, agree, model_of, oracle
from onnxruntime.capi import onnxruntime_pybind11_state as errors

OTHER_SHAPES = 3
MISFITS = Unsuitable, errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.RuntimeException


def other_sizes(graph):
    """Maps some axes of the first input, each with its size, to new sizes. A convolution's channels stay."""
    shape = graph.sources[0].shape
    free = [axis for axis in range(len(shape)) if len(shape) == 1 or axis != (len(shape) - 1 if len(shape) < 4 else 1)]
    chosen = [axis for axis in free if graph.chance(0.6)] or free[:1]
    most = {axis: 4 if axis == 0 and len(shape) > 2 else shape[axis] + 12 for axis in chosen}
    return {(axis, shape[axis]): graph.randint(1, most[axis]) for axis in chosen}


def replay(graph, seed, sizes):
    """Returns every tensor that can still be computed, by name."""
    again = Graph(seed, graph.precision)
    tensors = {}
    for source in graph.sources:
        shape = [sizes.get(axis_and_size, axis_and_size[1]) for axis_and_size in enumerate(source.shape)]
        stays = source.constant or not source.real
        tensors[source.name] = again.source(source.value if stays else again.noise(shape), source.constant)
    for node in graph.nodes:
        if all(name in tensors for name in node.input if name):
            try:
                made = again.run_node(node, [tensors.get(name) for name in node.input], closed=False)
            except MISFITS:
                continue
            tensors |= {tensor.name: tensor for tensor in made}
    return tensors


def open_case(seed):
    """Returns a model whose inputs are open, its number of nodes, and inputs of each shape; or None."""
    graph, _ = generate(seed, PRECISIONS["fp32"])
    replays = [replay(graph, seed + i, other_sizes(graph) if i else {}) for i in range(OTHER_SHAPES + 1)]
    nodes = [node for node in graph.nodes if all(node.output[0] in tensors for tensors in replays)]
    read = {name for node in nodes for name in node.input}
    outputs = [name for node in nodes for name in node.output if name not in read]
    outputs = [name for name in outputs if not replays[0][name].constant]
    if not outputs:
        return None
    model = model_of(nodes, graph.sources, outputs)
    for declared in model.graph.input:
        for dim in declared.type.tensor_type.shape.dim:
            dim.Clear()
    feeds = [{t.name: tensors[t.name].value for t in graph.sources if not t.constant} for tensors in replays]
    return model, len(nodes), feeds


def find_problem(tern, backend, model, feeds):
    """Each shape runs twice: when its plan is new, and after the others have used the arena."""
    judge = oracle(model)
    with tern.Engine(model.SerializeToString(), backend=backend, threads=1, tuning="rules") as engine:
        for inputs in feeds + feeds:
            shapes = [value.shape for value in inputs.values()]
            try:
                got = engine.run(inputs)
            except tern.TernError as error:
                return f"at {shapes}: {error}"
            for name, expected in zip(got, judge.run(None, inputs), strict=True):
                if not agree(got[name], expected, PRECISIONS["fp32"].tolerance):
                    return f"at {shapes}, {name} differs"
    return None


def compare(tern, options):
    failures, graphs, nodes = 0, 0, 0
    for seed in range(options.first, options.first + options.graphs):
        if not (case := open_case(seed)):
            continue
        model, node_count, feeds = case
        graphs, nodes = graphs + 1, nodes + node_count
        for backend in options.backends:
            if problem := find_problem(tern, backend, model, feeds):
                failures += 1
                print(f"seed {seed} on {backend}: {problem}", flush=True)
    runs = graphs * len(options.backends)
    print(f"{runs - failures} of {runs} graphs agree at {OTHER_SHAPES + 1} shapes each ({nodes} nodes)")
    return failures > 0 or graphs < options.graphs / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(max(Path("build/release").glob("*.whl"), key=os.path.getmtime)) as wheel:
            wheel.extractall(folder)
        sys.path.append(folder)
        return compare(importlib.import_module("tern_runtime"), options)


if __name__ == "__main__":
    sys.exit(main())
