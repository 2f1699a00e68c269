"""Usage: ncnn_layer.py CHANNELS FILTERS SIZE STRIDE. Runs under qemu, and gives ncnn's Vulkan back end one 3x3
layer with a ReLU, under its default options."""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np


def write_layer(folder: Path, channels: int, filters: int, size: int, stride: int) -> None:
    """The shapes are given, as ncnn's converters give them, so that it can specialise its shaders."""
    weights, result_size = filters * channels * 9, size // stride
    lines = [
        "7767517",
        "2 2",
        f"Input in0 0 1 in0 -23330=4,3,{size},{size},{channels} 0={size} 1={size} 2={channels}",
        f"Convolution layer 1 1 in0 out0 -23330=4,3,{result_size},{result_size},{filters} "
        f"0={filters} 1=3 3={stride} 4=1 5=1 6={weights} 9=1",
    ]
    (folder / "param").write_text("\n".join(lines) + "\n")
    fp32_tag = bytes(4)
    (folder / "bin").write_bytes(fp32_tag + np.ones(weights + filters, np.float32).tobytes())


def main() -> None:
    channels, filters, size, stride = map(int, sys.argv[1:])
    library = import_module("ncnn")
    if not library.get_gpu_count():
        sys.exit("ncnn finds no Vulkan device")
    net = library.Net()
    net.opt.use_vulkan_compute = True
    with tempfile.TemporaryDirectory() as folder:
        write_layer(Path(folder), channels, filters, size, stride)
        if net.load_param(f"{folder}/param") or net.load_model(f"{folder}/bin"):
            sys.exit("ncnn cannot load the layer")
    print("@running", flush=True)
    extractor = net.create_extractor()
    extractor.input("in0", library.Mat(np.zeros((channels, size, size), np.float32)).clone())
    extractor.extract("out0")
    os._exit(0)  # It may crash as it is unloaded under qemu.


if __name__ == "__main__":
    main()
