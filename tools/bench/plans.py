"""Usage: plans.py TERN WHEEL. What several shapes, a second engine and a batch that varies cost, on one CPU thread."""

import importlib
import json
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import networks
import numpy as np
import onnx
from onnx import numpy_helper
from runtimes import output_of
from tables import print_table

ROUNDS, MOST_BATCH = 9, 16
ON_ONE_THREAD = {"backend": "cpu", "threads": 1}


@dataclass
class Network:
    model: onnx.ModelProto
    shapes: list[tuple[int, ...]]  # The first is the usual one.


def with_open_input(model: onnx.ModelProto, axes: list[int]) -> onnx.ModelProto:
    """Opens the input's axes, and has each Reshape keep its batch."""
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].Clear()
    del model.graph.value_info[:]
    targets = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for constant in model.graph.initializer:
        if constant.name in targets:
            constant.CopyFrom(numpy_helper.from_array(np.append(0, numpy_helper.to_array(constant)[1:]), constant.name))
    return model


def list_networks() -> dict[str, Network]:
    pictures = [(1, 3, *size) for size in [(224, 224), (128, 128), (160, 160), (320, 320), (384, 512)]]
    frames = [(1, 3, *size) for size in [(640, 640), (320, 320), (384, 640), (480, 640), (736, 1280)]]
    texts: list[tuple[int, ...]] = [(1, length, 384) for length in (128, 16, 64, 256, 384)]
    return {
        "resnet18": Network(with_open_input(networks.resnet18(), [0, 2, 3]), list(pictures)),
        "yolov8n": Network(with_open_input(networks.yolov8n(), [0, 2, 3]), list(frames)),
        "encoder": Network(with_open_input(networks.encoder(), [0, 1]), texts),
    }


def seconds(work: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def engine_for(tern: Any, path: Path, shapes: list[tuple[int, ...]], **options: Any) -> Any:
    engine = tern.Engine(path, **ON_ONE_THREAD, **options)
    for shape in shapes:
        engine.prepare({"images": shape})
    return engine


def slowdown(together: Any, alone: Any, shape: tuple[int, ...]) -> float:
    """The two take turns, so that a change in the machine's speed falls on both."""
    inputs = {"images": np.random.default_rng(0).random(shape, np.float32)}
    rounds = [(seconds(together.run, inputs), seconds(alone.run, inputs)) for _ in range(3 * ROUNDS)]
    return median(shared / own for shared, own in rounds)


def share_of_a_load(tern: Any, path: Path, shapes: list[tuple[int, ...]]) -> float:
    """The worst time to add a shape's plan, over that of a first load for that shape. Neither reads the file."""

    def prepare_after(earlier: list[tuple[int, ...]], shape: tuple[int, ...]) -> float:
        with engine_for(tern, path, earlier) as engine:
            return seconds(engine.prepare, {"images": shape})

    return max(
        median(prepare_after(shapes[:1], shape) / prepare_after([], shape) for _ in range(ROUNDS))
        for shape in shapes[1:]
    )


def cost_of_one_row(command: str, path: Path, shape: tuple[int, ...]) -> float:
    def median_ms(batch: str, *options: object) -> float:
        dims = "x".join([batch, *map(str, shape[1:])])
        arguments = ["--backend", "cpu", "--threads", 1, "--runs", 20, "--json", "--shape", f"images={dims}"]
        return float(json.loads(output_of([command, "bench", path, *arguments, *options]))["median_ms"])

    return median(median_ms("N", "--most-batch", MOST_BATCH, "--batch", 1) / median_ms("1") for _ in range(3))


def measure(tern: Any, command: str, path: Path, shapes: list[tuple[int, ...]]) -> list[str]:
    together = engine_for(tern, path, shapes)
    ascending = engine_for(tern, path, sorted(shapes, key=np.prod))
    lone = [engine_for(tern, path, [shape]) for shape in shapes]
    second = engine_for(tern, path, shapes[:1], share_weights_with=lone[0])
    one = lone[0].memory.weights
    slowest = max(slowdown(a, b, shape) for a in (together, ascending) for b, shape in zip(lone, shapes, strict=True))
    return [
        f"{max(together.memory.weights, ascending.memory.weights) / one:.2f}",
        f"{slowest:.2f}",
        f"{second.memory.weights / one:.1%}",
        f"{second.memory.total / one:.0%}",
        f"{share_of_a_load(tern, path, shapes):.2f}",
        f"{cost_of_one_row(command, path, shapes[0]):.2f}",
    ]


def main(command: str, wheel: str) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        sys.path.append(folder)
        tern = importlib.import_module("tern_runtime")
        rows = []
        for name, network in list_networks().items():
            path = Path(folder, f"{name}.onnx")
            onnx.save(network.model, path)
            rows.append([name, *measure(tern, command, path, network.shapes)])
    heading = ["", "Weights of five shapes", "Slowest of the five", "A second engine's weights", "All its memory"]
    print_table("Plans, as ratios", [*heading, "Adding a plan", f"One row of {MOST_BATCH}"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
