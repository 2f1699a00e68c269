"""Counts tern and its peers on emulated Arm cores, on one thread. These are counts and a model's cycles, not times."""

import argparse
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networks
import numpy as np
import onnx
import onnxruntime
from onnx.utils import Extractor
from quantized import quantize
from runtimes import Job, convert_for_ncnn, output_of
from tables import print_table

from . import litert_file
from .cores import A57, A76, Core, write_system_files
from .counts import build_plugin, count, modelled_cycles
from .wheels import WORK, install_peers, unpack_python

CORES = {"fp32": A57, "fp16": A76, "int8": A76}
PEERS = {
    "fp32": ["ncnn", "MNN", "LiteRT", "ONNX Runtime"],
    "fp16": ["ncnn", "MNN", "LiteRT"],
    "int8": ["LiteRT", "ONNX Runtime"],
}
MOST_ERROR = {"fp32": 1e-4, "fp16": 0.05, "int8": 0.2}  # The norm of the difference from FP32, over that of FP32.


@dataclass
class Result:
    instructions: float
    cycles: float
    missed_bytes: float
    error: float


def build_network(name: str) -> onnx.ModelProto:
    """A YOLO is taken at 320 and without its decoding, which not every peer can express."""
    if name != "yolov8n":
        model: onnx.ModelProto = getattr(networks, name)()
        return model
    model = onnx.shape_inference.infer_shapes(networks.yolov8n(320, 320))
    producers = {node.output[0]: node for node in model.graph.node}
    rows = next(
        n for n in model.graph.node if n.op_type == "Concat" and producers.get(n.input[0], n).op_type == "Reshape"
    )
    return Extractor(model).extract_model(["images"], list(rows.output))


def write_network(name: str) -> Path:
    """In every runtime's format, with a picture and its result."""
    folder = WORK / name
    if (folder / "expected.npy").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "ncnn").mkdir(parents=True)
    model, path = build_network(name), folder / "model.onnx"
    onnx.save(model, path)
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    image = np.random.default_rng(0).random(shape, np.float32)  # The one that quantize() calibrates on.
    for place in folder, folder / "ncnn":
        np.save(place / "input_0.npy", image)
    quantize(path, folder / "int8.onnx")
    convert_for_ncnn(Job(str(path), str(folder / "ncnn"), ["images"]))
    to_mnn = sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)"
    output_of([*to_mnn, "-f", "ONNX", "--modelFile", path, "--MNNModel", folder / "model.mnn"], str(folder))
    litert_file.write(model, image, False, folder / "model.tflite")
    litert_file.write(model, image, True, folder / "int8.tflite")
    np.save(folder / "expected.npy", onnxruntime.InferenceSession(path).run(None, {"images": image})[0])
    return folder


def root_for(core: Core) -> Path:
    """Debian's Python for arm64, on a machine that looks like this core."""
    root = WORK / core.qemu_name
    if not root.exists():
        debian = unpack_python()
        write_system_files(core, root)
        for name in "usr", "lib":
            (root / name).symlink_to(debian / name)
    return root


class Counter:
    def __init__(self, options: argparse.Namespace) -> None:
        WORK.mkdir(parents=True, exist_ok=True)
        self.options = options
        self.builds = {"tern": options.tern} | ({"tern by gcc": options.gcc} if options.gcc else {})
        self.plugin = build_plugin(WORK)
        self.site = install_peers()
        self.roots = {core: root_for(core) for core in (A57, A76)}

    def command_for(self, runtime: str, precision: str, folder: Path) -> list[Any]:
        if runtime not in self.builds:
            python = self.roots[CORES[precision]] / "usr/bin/python3"
            return [
                "-E",
                f"PYTHONPATH={self.site}",
                python,
                Path(__file__).with_name("peer.py"),
                runtime,
                precision,
                folder,
            ]
        model = folder / ("int8.onnx" if precision == "int8" else "model.onnx")
        options = ["--backend", "cpu", "--threads", 1, "--precision", "fp16" if precision == "fp16" else "fp32"]
        return [self.builds[runtime], "run", model, "--input", folder / "input_0.npy", "--output-dir", folder, *options]

    def measure(self, runtime: str, precision: str, folder: Path) -> Result:
        core = CORES[precision]
        (folder / "output_0.npy").unlink(missing_ok=True)
        counts = count(self.plugin, core, self.roots[core], self.command_for(runtime, precision, folder))
        output, expected = (np.load(folder / name).ravel() for name in ("output_0.npy", "expected.npy"))
        error = float(np.linalg.norm(output - expected) / np.linalg.norm(expected))
        if not error <= MOST_ERROR[precision]:
            sys.exit(f"{runtime} is wrong by {error:.2g} on {folder.name} in {precision}")
        hottest = ", ".join(f"{name} {n / 1e6:.1f}" for name, n in counts.by_function().most_common(8) if name != "?")
        print(f"==> {folder.name}, {precision}, {runtime}: {counts.instructions / 1e6:.1f} {hottest}", file=sys.stderr)
        return Result(counts.instructions, modelled_cycles(counts, core), counts.missed_bytes, error)

    def measure_network(self, name: str) -> dict[str, dict[str, Result]]:
        folder, results = write_network(name), {}
        for precision in self.options.precisions:
            runtimes = [*self.builds, *([] if self.options.no_peers else PEERS[precision])]
            results[precision] = {runtime: self.measure(runtime, precision, folder) for runtime in runtimes}
        return results


def print_results(precision: str, networks: dict[str, dict[str, Result]]) -> None:
    rows = []
    for name, results in networks.items():
        row = {"Network": name}
        for runtime, r in results.items():
            row[runtime] = f"{r.instructions / 1e6:.0f} / {r.cycles / 1e6:.0f} / {r.missed_bytes / 1e6:.0f}"
        ours, peers = results["tern"], [results[peer] for peer in PEERS[precision] if peer in results]
        row["tern's error"] = f"{ours.error:.1e}"
        if peers:
            best = min(peers, key=lambda result: result.instructions)
            row[f"{PEERS[precision][0]}'s"] = f"{peers[0].error:.1e}"
            row["tern over the leanest peer"] = (
                f"{ours.instructions / best.instructions:.2f} / {ours.cycles / best.cycles:.2f}"
            )
        rows.append(row)
    title = f"{precision.upper()} on an {CORES[precision].qemu_name[-3:].upper()}"
    print_table(title, list(rows[0]), [list(row.values()) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tern", type=Path, help="the command for aarch64, with its symbols")
    parser.add_argument("networks", nargs="*", default=["mobilenet_v2", "resnet18", "yolov8n"], help="of networks.py")
    parser.add_argument("--gcc", type=Path, help="the same command, built by gcc")
    parser.add_argument("--precisions", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--no-peers", action="store_true", help="count tern alone")
    options = parser.parse_args()
    with ThreadPoolExecutor() as pool:
        results = dict(zip(options.networks, pool.map(Counter(options).measure_network, options.networks), strict=True))
    print("\nEach cell has millions of instructions / millions of modelled cycles / MB that miss the second cache.")
    for precision in options.precisions:
        print_results(precision, {name: by_precision[precision] for name, by_precision in results.items()})


main()
