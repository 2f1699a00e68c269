"""Sets tern's shaders for some 3x3 layers in FP16 beside ncnn's, on the same compilers."""

import json
import re
import sys
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

import onnx
from arm.wheels import install_peers, unpack_python
from layers import Graph

from .reports import GPUS, ROOT, Launch, compile_on, run_on

LIBRARIES = "usr/lib/aarch64-linux-gnu"


@dataclass(frozen=True)
class Layer:
    channels: int
    filters: int
    size: int
    stride: int = 1

    def __str__(self) -> str:
        strided = f", stride {self.stride}" if self.stride > 1 else ""
        return f"{self.channels} to {self.filters}, {self.size}x{self.size}{strided}"

    @property
    def multiply_adds(self) -> int:
        return 9 * self.channels * self.filters * (self.size // self.stride) ** 2


# A thin one of YOLOv8n's, and ResNet's four stages, with the first step between them.
LAYERS = [Layer(32, 32, 80), Layer(64, 64, 56), Layer(128, 128, 28), Layer(256, 256, 14), Layer(512, 512, 7)]
LAYERS += [Layer(64, 128, 56, 2)]


def layers_for(gpu: str) -> list[Layer]:
    """VideoCore's compiler takes many minutes over ncnn's shaders for Winograd's method."""
    return [layer for layer in LAYERS if gpu != "videocore-7" or layer.stride > 1]


def launches_of_tern(gpu: str, program: Path, layer: Layer) -> list[Launch]:
    """The layer lies between two others, so that it goes from FP16 to FP16."""
    g = Graph("relu")
    result = g.conv(g.conv(g.conv("images", layer.channels), layer.filters, 3, layer.stride), 1)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(g.model(layer.size, layer.size, [result]), file.name)
        return [launch for launch in compile_on(gpu, [program, file.name, "fp16"]) if "3x3" in launch.layer]


def launches_of_ncnn(gpu: str, spy: Path, layer: Layer) -> list[Launch]:
    """It builds shaders that it does not use, and does not name them. These are the ones that a run dispatches."""
    python = unpack_python()
    command = [python / "usr/bin/python3.11", Path(__file__).with_name("ncnn_layer.py"), *astuple(layer)]
    settings = {
        "PYTHONHOME": python / "usr",
        "PYTHONPATH": install_peers(),
        "TERN_MORE_LIBRARIES": python / LIBRARIES,
        "TERN_REAL_LOADER": ROOT / ".deps/roots/mesa-arm64" / LIBRARIES / "libvulkan.so.1",
    }
    # ncnn opens the library that this older variable leads to. The real loader goes by VK_DRIVER_FILES.
    with tempfile.TemporaryDirectory() as folder:
        settings["VK_ICD_FILENAMES"] = Path(folder, "spy.json")
        settings["VK_ICD_FILENAMES"].write_text(json.dumps({"ICD": {"library_path": str(spy.resolve())}}, indent=4))
        printed = run_on(gpu, command, **{name: str(path) for name, path in settings.items()})
    parts = re.split(r"^@pipeline (\S+)$", printed, flags=re.MULTILINE)
    shaders = dict(zip(parts[1::2], map(GPUS[gpu][1], parts[:-1:2]), strict=True))
    dispatches = re.findall(r"^@dispatch (\S+) (\d+)$", printed.partition("@running")[2], re.MULTILINE)
    return [Launch("", "", int(groups), shader) for pipeline, groups in dispatches if (shader := shaders[pipeline])]


def arithmetic_cycles(layer: Layer, launches: list[Launch]) -> float:
    """Over all threads, on Mali. Launches that only pad, pack or convert are left out, which favours ncnn."""
    cycles = multiply_adds = 0.0
    for launch in launches:
        work = launch.shader.thread
        if work is None:
            sys.exit(f"{layer}: the loops of a shader cannot be counted")
        if work.multiply_adds + work.float_additions > 0:
            cycles += launch.groups * work.group_threads * work.cycles
            multiply_adds += launch.groups * work.group_threads * work.multiply_adds
    most_that_winograd_saves = 6
    if multiply_adds * most_that_winograd_saves < layer.multiply_adds:
        sys.exit(f"{layer}: only {multiply_adds:.0f} multiply-adds were found, so a loop has been missed")
    return cycles
