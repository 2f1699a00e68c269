"""Counts what the CUDA kernels do, with no GPU: on the simulator, and in NVIDIA's machine code. No figure is a time."""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import sass
from tables import name_of, print_table

BUILD = Path("build/release")
BOARDS = {"orin": "Orin", "xavier": "Xavier", "tx2": "TX2"}
IMAGES = [("ampere", 87, "HMMA"), ("volta", 72, "HMMA"), ("half2", 62, "HFMA2"), ("base", 62, "FFMA")]
OPTIONS = ["--backend", "cuda", "--precision", "fp16", "--cudnn", "off"]


@dataclass
class Run:
    launches: list[dict[str, Any]]

    def total(self, name: str) -> int:
        return sum(launch[name] for launch in self.launches)

    def instructions(self) -> Counter[str]:
        return sum((Counter(launch["instructions"]) for launch in self.launches), Counter())


def simulate(board: str, command: list[str | Path], model: Path) -> Run:
    """One run of the model, which is the last graph that the command launches."""
    with tempfile.TemporaryDirectory() as folder:
        log, image = Path(folder, "counts"), Path(folder, "image.npy")
        shape = [size.dim_value for size in onnx.load(model).graph.input[0].type.tensor_type.shape.dim]
        np.save(image, np.random.default_rng(0).random(shape, np.float32))
        subprocess.run(
            ["tests/simulator/on", board, *command, model, "--input", image, "--output-dir", folder, *OPTIONS],
            env=os.environ | {"TERN_SIMULATOR_COUNTS": str(log)},
            capture_output=True,
            check=True,
        )
        lines = [json.loads(line) for line in log.read_text().splitlines()]
    return Run(lines[max(i for i, line in enumerate(lines) if "graph" in line) + 1 :])


def tensor_core_share(board: str, model: Path) -> float:
    command: list[str | Path] = [BUILD / "tern", "plan", model, "--board", f"jetson-{board}", "--json", *OPTIONS]
    steps = json.loads(subprocess.check_output(command))["steps"]
    on_tensor_cores: int = sum(step["flops"] for step in steps if "mma" in step["kernel"])
    everything: int = sum(step["flops"] for step in steps)
    return on_tensor_cores / everything


def network_row(board: str, model: Path) -> list[object]:
    now = simulate(board, [BUILD / "tern", "run", "--tuning", "rules"], model)
    kinds, products = now.instructions(), [launch for launch in now.launches if is_tuned(launch["kernel"])]
    return [
        name_of(model),
        BOARDS[board],
        f"{tensor_core_share(board, model):.1%}",
        len(now.launches),
        f"{kinds.total() / 1e6:.1f}",
        f"{(kinds['mma'] + kinds['fma']) / 1e6:.1f}",
        f"{now.total('sectors') / 1e6:.1f}",
        Run(products).total("main_loop_conflicts"),
    ]


def is_tuned(kernel: str) -> bool:
    return any(math in kernel for math in ["_fp32", "_half2", "_mma"])


def loop_rows(image: str, sm: int, multiply: str) -> list[list[object]]:
    """Kernels that gather, filter or attend have branches and inner loops, so their counts would mislead."""
    rows: list[list[object]] = []
    for name, kernel in sorted(sass.assemble(BUILD / f"cuda/{image}.ptx", sm).items()):
        loop = kernel.main_loop
        if is_tuned(name) and not any(
            word in name for word in ["gather", "separable", "attention", "patch", "picture"]
        ):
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="each has one input of a fixed shape")
    arguments = parser.parse_args()
    print_table(
        "Main loops in ptxas's code: counts, not times",
        ["Kernel", "GPU", "Instructions", "Multiplications", "Their share", "Registers", "Bytes spilled"],
        [row for image in IMAGES for row in loop_rows(*image)],
    )
    heading = ["Network", "Board", "On tensor cores", "Launches", "Warp instructions, M", "Of which multiply"]
    heading += ["Global sectors, M", "Conflicts in main loops"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = [pool.submit(network_row, board, model) for model in arguments.models for board in BOARDS]
        print_table("One run in FP16 on the simulator: counts, not times", heading, (row.result() for row in rows))


if __name__ == "__main__":
    main()
