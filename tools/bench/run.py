"""Times ONNX models in tern and its peers, interleaved, and prints the results as Markdown."""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from runtimes import (
    PEERS,
    CannotRunError,
    Job,
    Sample,
    convert_for_ncnn,
    output_of,
    take_sample,
    tern_command,
    version_of,
)
from tables import figure, name_of, print_chart, print_table

TOLERANCE = 1e-3  # On the norm of the difference over the norm of tern's output.


@dataclass
class Comparison:
    """One model, at one thread count."""

    name: str
    job: Job
    flops: float
    samples: dict[str, list[Sample]]
    failures: dict[str, str] = field(default_factory=dict)

    def result(self, runtime: str, measure: str = "median_ms") -> float:
        return float(median(getattr(sample, measure) for sample in self.samples[runtime]))

    def lead_over(self, peers: list[str]) -> float | None:
        """From the times of each round, so that a machine that drifts treats both sides alike."""
        leads = [
            median(
                theirs.median_ms / ours.median_ms for ours, theirs in zip(self.samples["tern"], samples, strict=True)
            )
            for peer, samples in self.samples.items()
            if peer in peers
        ]
        return min(leads, default=None)

    def leave_out(self, peer: str, reason: str) -> None:
        del self.samples[peer]
        self.failures[peer] = reason


def prepare(model: Path, folder: str, tern: str) -> tuple[Job, float]:
    """Writes seeded inputs, and tern's outputs for them."""
    plan = json.loads(output_of([tern, "plan", model, "--backend", "cpu", "--json"]))
    job, noise = Job(str(model), folder, [tensor["name"] for tensor in plan["inputs"]]), np.random.default_rng(1)
    for i, tensor in enumerate(plan["inputs"]):
        np.save(job.input_path(i), noise.random(tensor["shape"]).astype(tensor["type"]))
    output_of([*tern_command(tern, "run", job), "--output-dir", job.outputs_of("tern")])
    return job, sum(step["flops"] for step in plan["steps"])


def agrees(peer: str, job: Job) -> bool:
    for path in job.outputs_of("tern").glob("*.npy"):
        ours, theirs = np.load(path).ravel().astype(float), np.load(job.outputs_of(peer) / path.name).ravel()
        if ours.shape != theirs.shape or not np.linalg.norm(ours - theirs) <= TOLERANCE * np.linalg.norm(ours):
            return False
    return True


def measure(comparison: Comparison, options: argparse.Namespace) -> Comparison:
    print(f"==> {comparison.name}, {comparison.job.threads} threads", file=sys.stderr)
    first = take_sample("tern", comparison.job, options.tern)
    job = replace(comparison.job, runs=min(max(round(1000 * options.seconds / first.median_ms), 3), 10000))
    for _ in range(1 if job.vulkan else options.rounds):
        for runtime in list(comparison.samples):
            try:
                comparison.samples[runtime].append(take_sample(runtime, job, options.tern))
                if runtime in PEERS and not agrees(runtime, job):
                    comparison.leave_out(runtime, "its outputs differ")
            except CannotRunError as problem:
                if runtime == "tern":
                    raise
                comparison.leave_out(runtime, str(problem))
    return comparison


def comparisons_for(model: Path, options: argparse.Namespace) -> list[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        job, flops = prepare(model, folder, options.tern)
        comparisons = [
            Comparison(name_of(model), replace(job, threads=threads), flops, {name: [] for name in ["tern", *PEERS]})
            for threads in options.threads
        ]
        if name_of(model) in options.vulkan:
            comparisons.append(Comparison(name_of(model), replace(job, vulkan=True), flops, {"tern": [], "ncnn": []}))
        try:
            convert_for_ncnn(job)
        except CannotRunError:
            for comparison in comparisons:
                comparison.leave_out("ncnn", "pnnx cannot convert it")
        measured = []
        for comparison in comparisons:
            try:
                measured.append(measure(comparison, options))
            except CannotRunError as problem:
                if not comparison.job.vulkan:
                    raise
                print(f"\nVulkan was skipped: {problem}")
        return measured


def latency(comparison: Comparison, runtime: str) -> str:
    if runtime not in comparison.samples:
        return "cannot"
    return f"{figure(comparison.result(runtime))} / {figure(comparison.result(runtime, 'p99_ms'))}"


def start_and_memory(comparison: Comparison, runtime: str) -> str:
    if runtime not in comparison.samples:
        return "cannot"
    return f"{figure(comparison.result(runtime, 'load_ms'))} / {comparison.result(runtime, 'peak_bytes') / 2**20:.0f}"


def times(lead: float | None) -> str:
    return f"{lead:.2f}x" if lead else ""


def report(comparisons: list[Comparison], peak_gflops: float) -> None:
    runtimes, peer_groups = ["tern", *PEERS], [["ONNX Runtime"], list(PEERS)]
    on_cpu = [comparison for comparison in comparisons if not comparison.job.vulkan]
    print(
        f"\n{', '.join(f'{peer} {version_of(peer)}' for peer in PEERS)}. One core peaks at {peak_gflops:.0f} GFLOP/s."
    )
    for threads in dict.fromkeys(comparison.job.threads for comparison in on_cpu):
        some = [comparison for comparison in on_cpu if comparison.job.threads == threads]
        rows = [[c.name, *(latency(c, runtime) for runtime in runtimes)] for c in some]
        for row, c in zip(rows, some, strict=True):
            row += [times(c.lead_over(peers)) for peers in peer_groups]
            row.append(f"{c.flops / c.result('tern') / 1e6 / peak_gflops / threads:.0%}")
        leads = [[lead for c in some if (lead := c.lead_over(peers))] for peers in peer_groups]
        rows.append(["Geometric mean", *[""] * len(runtimes), *(times(geometric_mean(x or [1])) for x in leads), ""])
        rows.append(["Least", *[""] * len(runtimes), *(times(min(x, default=None)) for x in leads), ""])
        heading = ["Model", *runtimes, "Lead over ONNX Runtime", "Over the fastest", "Share of peak"]
        print_table(f"Median / p99 in ms, on {threads} thread{'s' * (threads > 1)}", heading, rows)

    first = [comparison for comparison in on_cpu if comparison.job.threads == on_cpu[0].job.threads]
    print_chart(
        "Speed, where tern's is 1",
        {c.name: {runtime: 1 / (c.lead_over([runtime]) or 1) for runtime in c.samples} for c in first},
    )
    rows = [[c.name, *(start_and_memory(c, runtime) for runtime in runtimes)] for c in first]
    print_table("Load time in ms / peak memory in MiB", ["Model", *runtimes], rows)
    if on_vulkan := [comparison for comparison in comparisons if comparison.job.vulkan]:
        rows = [[c.name, c.samples["tern"][0].device, latency(c, "tern"), latency(c, "ncnn")] for c in on_vulkan]
        print_table("Median / p99 in ms, on Vulkan", ["Model", "Driver", "tern", "ncnn"], rows)
    print()
    for line in dict.fromkeys(f"- {peer} on {c.name}: {why}" for c in comparisons for peer, why in c.failures.items()):
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="in which only the batch may be open")
    parser.add_argument("--tern", default="build/release/tern")
    parser.add_argument("--peak", default="build/release/tools/peak", help="the program that measures the core")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="samples of each runtime")
    parser.add_argument("--seconds", type=float, default=0.6, help="how long tern's timed runs take in each sample")
    parser.add_argument("--vulkan", nargs="*", default=["mobilenet_v2"], help="the models to time on Vulkan too")
    options = parser.parse_args()
    try:
        comparisons = [comparison for model in options.models for comparison in comparisons_for(model, options)]
    except CannotRunError as problem:
        sys.exit(str(problem))
    report(comparisons, float(output_of([options.peak])))


if __name__ == "__main__":
    main()
