"""Sets tern's estimated times on Jetsons beside TensorRT's published ones, and counts the main loops in NVIDIA's
machine code. It needs no GPU, and no figure of tern's is a measurement."""

import logging
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import networks
import onnx
import sass
from estimate import BUILD, Json, Request, estimate
from gpu_model import BOARDS
from quantized import quantize
from tables import print_chart, print_table

IMAGES = [("volta", 72, "HMMA"), ("half2", 62, "HFMA2"), ("base", 62, "FFMA")]
NANO, AGX, TX2 = BOARDS
FRAME = ("--head", "yolov8", "--prepare", "ultralytics")

SOURCES = [
    "github.com/hokwangchoi/jetson-orin-nano-benchmarks, without a CUDA graph. A tuned TensorRT may be 5 to 15% faster",
    "github.com/onnxsim/onnxsim, scripts/nvidia/README.md. Its ResNet-50 has 6% less arithmetic, and its FP32 is"
    " probably TF32",
]


@dataclass(frozen=True)
class Row:
    network: str
    precision: str
    tensorrt_ms: float | None = None  # As published, on an Orin Nano Super's GPU.
    source: int = 0  # Counting from 1.

    def boards(self) -> list[str]:
        """A TX2 gains nothing from 8 bits, and the largest network takes the simulator too long there."""
        return [NANO, AGX] if self.precision == "int8" or self.network == "vit_base" else [NANO, AGX, TX2]


ROWS = [
    Row("yolov8n", "fp16", 4.43, 1),
    Row("resnet50", "fp16", 1.81, 2),
    Row("mobilenet_v2", "fp16", 0.85, 2),
    Row("vit_base", "fp16", 5.68, 2),
    Row("yolov8n", "int8", 3.49, 1),
    Row("resnet50", "int8", 1.19, 2),
    Row("mobilenet_v2", "int8"),
    Row("yolov8n", "fp32", 8.36, 1),
    Row("resnet50", "fp32", 3.60, 2),
    Row("efficientnet_b0", "fp16"),
    Row("convnext_tiny", "fp16"),
    Row("googlenet", "fp16"),
    Row("unet", "fp16"),
]


def request_for(folder: Path, row: Row, board: str) -> Request:
    """An 8-bit network's other layers are in FP16."""
    model = folder / f"{row.network}.onnx"
    if not model.exists():
        onnx.save(getattr(networks, row.network)(), model)
    if row.precision != "int8":
        return Request(model, board, row.precision)
    twin = model.with_suffix(".int8.onnx")
    if not twin.exists():
        quantize(model, twin)
    return Request(twin, board, "fp16")


def table_row(row: Row, estimates: dict[str, Json]) -> list[str]:
    nano = estimates[NANO]
    published = f"{row.tensorrt_ms:.2f} [{row.source}]" if row.tensorrt_ms else ""
    others = [f"{estimates[board]['gpu_ms']:.2f}" if board in estimates else "" for board in (AGX, TX2)]
    likely = f"{nano['gpu_ms']:.2f} ({nano['low_ms']:.1f} to {nano['high_ms']:.1f})"
    return [row.network, row.precision.upper(), likely, published, *others]


def print_estimates(folder: Path) -> None:
    requests = {row: {board: request_for(folder, row, board) for board in row.boards()} for row in ROWS}
    from_a_frame = Request(requests[ROWS[0]][NANO].model, NANO, "fp16", "nv12:1280x720", options=FRAME)
    everything = [from_a_frame, *(request for by_board in requests.values() for request in by_board.values())]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = dict(zip(everything, pool.map(estimate, everything), strict=True))
    estimates = {row: {board: results[request] for board, request in requests[row].items()} for row in ROWS}

    heading = ["Network", "Precision", f"{BOARDS[NANO].title}, estimated", "TensorRT there, published"]
    heading += [f"{BOARDS[board].title}, estimated" for board in (AGX, TX2)]
    print_table("Milliseconds on the GPU", heading, (table_row(row, estimates[row]) for row in ROWS))
    print("", *(f"{number}. {source}." for number, source in enumerate(SOURCES, 1)), sep="\n")
    print(f"\nFrom a 1280x720 NV12 frame of noise to boxes, yolov8n in FP16: {results[from_a_frame]['gpu_ms']:.2f} ms.")
    bars = {
        f"{row.network} {row.precision.upper()}": {
            "tern, est.": estimates[row][NANO]["gpu_ms"],
            "TensorRT": row.tensorrt_ms,
        }
        for row in ROWS
        if row.tensorrt_ms
    }
    print_chart(f"Milliseconds on an {BOARDS[NANO].title}", bars, bar_per_unit=6)


def is_tuned(kernel: str) -> bool:
    return any(math in kernel for math in ["_fp32", "_half2", "_mma"])


def loop_rows(image: str, sm: int, multiply: str) -> list[list[object]]:
    """Kernels that gather, filter or attend have branches and inner loops, so their counts would mislead."""
    rows: list[list[object]] = []
    for name, kernel in sorted(sass.assemble(BUILD / f"cuda/{image}.ptx", sm).items()):
        loop = kernel.main_loop
        if is_tuned(name) and not any(word in name for word in ["gather", "separable", "attention"]):
            share = f"{loop[multiply] / loop.total():.0%}"
            rows.append(
                [
                    name,
                    f"sm_{sm}",
                    loop.total(),
                    f"{loop[multiply]} {multiply}",
                    share,
                    kernel.registers,
                    kernel.local_bytes,
                ]
            )
    return rows


def main() -> None:
    logging.disable(logging.WARNING)  # The quantiser's advice.
    print_table(
        "Main loops in ptxas's code: counts, not times",
        ["Kernel", "GPU", "Instructions", "Multiplications", "Their share", "Registers", "Bytes spilled"],
        [row for image in IMAGES for row in loop_rows(*image)],
    )
    with tempfile.TemporaryDirectory() as folder:
        print_estimates(Path(folder))


if __name__ == "__main__":
    main()
