"""Times ONNX models in tern and in ONNX Runtime, in turns, and prints speed and memory as Markdown tables."""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

MIB = 2**20


def run_tern(tern: str, model: Path, threads: int, runs: int) -> dict[str, Any]:
    command = [tern, "bench", str(model), "--backend", "cpu", "--threads", str(threads), "--runs", str(runs), "--json"]
    report: dict[str, Any] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return report


def run_onnx_runtime(model: Path, threads: int, runs: int) -> float:
    """The median in milliseconds. The session ends here, so its threads do not spin while tern is timed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    noise = np.random.default_rng(1)
    inputs = {
        tensor.name: noise.random([size if isinstance(size, int) else 1 for size in tensor.shape], np.float32)
        for tensor in session.get_inputs()
    }
    times = []
    for _ in range(3 + runs):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[3:])


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))


def name_of(model: Path) -> str:
    return model.parent.name if model.stem == "model" else model.stem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="with FP32 inputs, of which only the batch may be open")
    parser.add_argument("--tern", default="build/release/tern")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime takes")
    parser.add_argument("--runs", type=int, default=10, help="timed runs in each turn")
    options = parser.parse_args()

    reports = {}
    print_heading("Model", "Threads", "tern, ms", f"ONNX Runtime {onnxruntime.__version__}, ms", "tern's speed")
    for model in options.models:
        for threads in options.threads:
            ours, theirs = [], []
            for _ in range(options.rounds):
                reports[model] = run_tern(options.tern, model, threads, options.runs)
                ours.append(reports[model]["median_ms"])
                theirs.append(run_onnx_runtime(model, threads, options.runs))
            mine, other = statistics.median(ours), statistics.median(theirs)
            print_row(name_of(model), threads, f"{mine:.1f}", f"{other:.1f}", f"{other / mine:.2f}x")

    print_heading("Model", "Weights, MiB", "Tables", "Arena", "Arena / live", "Resident", "Resident beyond the three")
    for model, report in reports.items():
        parts = [report[f"{part}_bytes"] / MIB for part in ("weight", "table", "arena")]
        resident = report["resident_bytes"] / MIB
        packing = report["arena_bytes"] / max(report["peak_live_bytes"], 1)
        cells = [f"{size:.1f}" for size in parts]
        print_row(name_of(model), *cells, f"{packing:.2f}", f"{resident:.1f}", f"{resident - sum(parts):.1f}")


if __name__ == "__main__":
    main()
