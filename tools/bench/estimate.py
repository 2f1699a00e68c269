"""Estimates a model's time on a Jetson's GPU, launch by launch. It is an estimate, and not a measurement.

The model runs once on the CUDA simulator, with the kernels that tern's rules choose and without cuDNN. gpu_model.py
turns the counts into time. Other options, such as --shape, go to tern."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpu_model
import numpy as np
import sass
from gpu_model import BOARDS, HIGH, LIKELY, LOW, Board, Launch

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"
Json = dict[str, Any]


class TernFailed(Exception):
    pass


@dataclass(frozen=True)
class Request:
    model: Path
    board: str
    precision: str
    frame: str | None = None  # As in nv12:1280x720. The estimate is then from a frame to its results.
    frame_file: Path | None = None
    options: tuple[str, ...] = ()
    depth: int = 0  # For a language model. The estimate is then of one token, which follows so many.


def simulator_settings(board: Board) -> str:
    settings = {"in_order": 1, "multiprocessors": board.multiprocessors, "l1_kib": board.l1_kib, "l2_kib": board.l2_kib}
    settings |= zip(["l1_cycles", "l2_cycles", "dram_cycles"], board.load_cycles, strict=True)
    return ",".join(f"{name}={value}" for name, value in settings.items()) + ",memory_mib=16384"


def simulate(request: Request, folder: Path, command: str, *arguments: str | Path, counts: Path | None = None) -> str:
    """Runs one of tern's commands on the simulator. The cache keeps the kernels' checks out of later counts."""
    board = BOARDS[request.board]
    environment = os.environ | {"TERN_SIMULATOR": simulator_settings(board)}
    if counts:
        environment["TERN_SIMULATOR_COUNTS"] = str(counts)
    options: list[str | Path] = ["--backend", "cuda", "--board", request.board, "--precision", request.precision]
    options += ["--cudnn", "off", "--tuning", "rules", "--cache", folder / "cache", *request.options]
    if request.frame:
        options += ["--frame", request.frame]
    if request.depth:
        options += ["--capacity", str(request.depth + 1)]
    program = [ROOT / "tests/simulator/on", board.simulated, BUILD / "tern", command, request.model]
    done = subprocess.run([*map(str, program), *arguments, *options], env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise TernFailed(done.stderr.strip())
    return done.stdout


def write_inputs(plan: Json, folder: Path) -> list[str]:
    """Seeded noise from 0 to 1, which is zeros as integers."""
    arguments = []
    for index, tensor in enumerate(plan["inputs"]):
        path = folder / f"input_{index}.npy"
        np.save(path, np.random.default_rng(index).random(tensor["shape"]).astype(tensor["type"]))
        arguments += ["--input", f"{tensor['name']}={path}"]
    return arguments


def count(request: Request) -> tuple[Json, list[Json]]:
    """Gives the plan, and the lines of the simulator's log."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts = folder / "counts"
        plan = json.loads(simulate(request, folder, "plan", "--json"))
        if plan["fallbacks"] > 0:
            raise TernFailed(plan["details"])
        if request.depth:
            prompt = ",".join(str(1 + i % 50) for i in range(request.depth))
            simulate(request, folder, "generate", "--tokens", prompt, "--count", "2", counts=counts)
        elif request.frame_file:
            simulate(request, folder, "detect", request.frame_file, counts=counts)
        elif request.frame:
            simulate(request, folder, "bench", "--runs", "1", counts=counts)
        else:
            simulate(request, folder, "run", *write_inputs(plan, folder), "--output-dir", folder, counts=counts)
        return plan, [json.loads(line) for line in counts.read_text().splitlines()]


def registers_of(plan: Json, board: Board) -> dict[str, int]:
    """From ptxas, for the images that the plan may have loaded. A later image's kernel replaces an earlier one's."""
    images = ["base", "ampere", "ampere_fp32"] if board.sm >= 80 else ["base", "half2"]
    if board.sm >= 80 and any("int8" in (step["type"], step["input_type"]) for step in plan["steps"]):
        images.append("ampere_int8")
    registers: dict[str, int] = {}
    for image in images:
        registers |= sass.registers(BUILD / f"cuda/{image}.ptx", board.sm)
    return registers


def last_run(plan: Json, log: list[Json], board: Board) -> list[Launch]:
    total = plan["dispatches"]
    if total == 0:
        return []
    counted = [line for line in log if "kernel" in line][-total:]
    graphs: list[list[Json]] = []
    for node in (line for line in log if "after" in line):
        if node["node"] == 0:
            graphs.append([])
        graphs[-1].append(node)
    nodes = next(graph for graph in reversed(graphs) if len(graph) == total)  # A decoder has a chunk's graph too.
    registers = registers_of(plan, board)
    launches = []
    for counts, node in zip(counted, nodes, strict=True):
        kernel = counts["kernel"].removeprefix("tern_")
        launches.append(Launch(**counts | {"kernel": kernel}, registers=registers[kernel], after=node["after"]))
    return launches


def bytes_of(tensors: list[Json]) -> int:
    return sum(int(np.prod(tensor["shape"])) * np.dtype(tensor["type"]).itemsize for tensor in tensors)


def describe_launch(launch: Launch, step: Json, board: Board) -> Json:
    return {
        "kernel": launch.kernel,
        "node": step["name"],
        "layer": f"{step['primitive']} {step['detail']}".strip(),
        "shape": step["shape"],
        "blocks": launch.blocks,
        "us": gpu_model.launch_us(launch, board, LIKELY),
        "limits_us": gpu_model.limits_us(launch, board, LIKELY),
    }


def largest_first(shares: dict[str, float]) -> dict[str, float]:
    return dict(sorted(shares.items(), key=lambda share: -share[1]))


def estimate(request: Request) -> Json:
    board = BOARDS[request.board]
    plan, log = count(request)
    launches = last_run(plan, log, board)
    steps = [step for step in plan["steps"] for _ in range(step["dispatches"])]
    rows = [describe_launch(launch, step, board) for launch, step in zip(launches, steps, strict=True)]
    by_kernel: dict[str, float] = defaultdict(float)
    by_limit: dict[str, float] = defaultdict(float)
    for row in rows:
        family = re.sub(r"_\d+x\d+", "", row["kernel"])
        tightest = max(row["limits_us"], key=row["limits_us"].get)
        by_kernel[family] += row["us"] / 1e3
        by_limit[tightest] += (row["us"] - board.launch_us) / 1e3
        by_limit["launch"] += board.launch_us / 1e3
    low_ms, gpu_ms, high_ms = (gpu_model.graph_us(launches, board, case) / 1e3 for case in (LOW, LIKELY, HIGH))
    transfers_ms = gpu_model.transfers_us(bytes_of(plan["inputs"]), bytes_of(plan["outputs"]), board) / 1e3
    return {
        "is_estimate": True,
        "board": request.board,
        "precision": request.precision,
        "gpu_ms": gpu_ms,
        "low_ms": low_ms,
        "high_ms": high_ms,
        "latency_ms": gpu_ms + transfers_ms,
        "ms_by_kernel": largest_first(by_kernel),
        "ms_by_limit": largest_first(by_limit),
        "launches": rows,
    }


def print_estimate(result: Json) -> None:
    print(f"{'':4}{'µs':>7}  {'Kernel':26}{'Blocks':>6}  {'Layer':28} {'Result':14} Each limit alone, µs")
    for index, row in enumerate(result["launches"]):
        shape = "x".join(map(str, row["shape"][1:]))
        limits = " ".join(f"{name} {us:.0f}" for name, us in row["limits_us"].items())
        print(
            f"{index:<4}{row['us']:7.1f}  {row['kernel']:26}{row['blocks']:6}  {row['layer']:28.28} {shape:14} {limits}"
        )
    print()
    for title, key in ("kernel", "ms_by_kernel"), ("tightest limit", "ms_by_limit"):
        print(f"By {title}, in ms with no overlap:", ", ".join(f"{name} {ms:.2f}" for name, ms in result[key].items()))
    print(
        f"Estimate for the {BOARDS[result['board']].title} in {result['precision']}: {result['gpu_ms']:.2f} ms on the"
        f" GPU ({result['low_ms']:.2f} to {result['high_ms']:.2f}), in {len(result['launches'])} launches;"
        f" {result['latency_ms']:.2f} ms with writing the inputs and reading the outputs"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="estimate", description=__doc__, allow_abbrev=False)
    parser.add_argument("model", type=Path)
    parser.add_argument("--board", choices=BOARDS, default="jetson-orin-nano", help="(%(default)s, as a Super)")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32", help="8-bit models run in 8 bits")
    parser.add_argument("--frame", metavar="FORMAT:WxH", help="estimate from a frame of noise to its results")
    parser.add_argument("--frame-file", type=Path, metavar="FILE", help="a detector's raw frame, in place of noise")
    parser.add_argument("--depth", type=int, default=0, metavar="N", help="a language model's token, after N others")
    parser.add_argument("--json", action="store_true", help="print JSON")
    given, options = parser.parse_known_args()
    if given.frame_file and not given.frame:
        parser.error("--frame-file needs --frame")
    request = Request(
        given.model, given.board, given.precision, given.frame, given.frame_file, tuple(options), given.depth
    )
    try:
        result = estimate(request)
    except TernFailed as failure:
        sys.exit(str(failure))
    if given.json:
        print(json.dumps(result))
    else:
        print_estimate(result)


if __name__ == "__main__":
    main()
