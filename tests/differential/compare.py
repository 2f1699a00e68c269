"""Runs seeded random graphs on tern, and compares every output with ONNX Runtime's."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from generator import generate
from graph import PRECISIONS, agree, model_of, oracle


class Case:
    """A model, its inputs and the outputs that are expected, with the files that tern reads."""

    def __init__(self, graph, outputs, folder):
        self.model = model_of(graph.nodes, graph.sources, [t.name for t in outputs])
        inputs = {t.name: t.value for t in graph.sources if not t.constant}
        self.expected = oracle(self.model).run(None, inputs)
        self.folder, self.tolerance = folder, graph.precision.tolerance
        self.arguments = [folder / "model.onnx", "--output-dir", folder]
        (folder / "model.onnx").write_bytes(self.model.SerializeToString())
        for name, value in inputs.items():
            np.save(folder / f"{name}.npy", value)
            self.arguments += ["--input", f"{name}={folder / name}.npy"]

    def problem(self, command):
        done = subprocess.run([*command, *self.arguments], capture_output=True, text=True, timeout=900, check=False)
        if done.returncode:
            return f"exit status {done.returncode}: {done.stderr.strip()}"
        for i, expected in enumerate(self.expected):
            got = np.load(self.folder / f"output_{i}.npy")
            if not agree(got, expected, self.tolerance):
                name = self.model.graph.output[i].name
                if (got.dtype, got.shape) != (expected.dtype, expected.shape):
                    return f"{name} is {got.dtype}{got.shape}, not {expected.dtype}{expected.shape}"
                worst = np.unravel_index(np.abs(got.astype("d") - expected).argmax(), got.shape)
                return f"{name}{list(map(int, worst))} is {got[worst]}, not {expected[worst]}"
        return None


def shrink(graph, outputs, command, folder):
    """Leaves the files of a smaller case that still fails, and describes it."""

    def fails(kept):
        return Case(graph, kept, folder).problem(command)

    outputs = next(([t] for t in graph.results if fails([t])), outputs)
    for output in list(outputs):
        fewer = [t for t in outputs if t is not output]
        outputs = fewer if fewer and fails(fewer) else outputs
    return f"{fails(outputs)}\n{graph.describe(outputs)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--graphs", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    parser.add_argument("--tern", default="build/release/tern")
    parser.add_argument("--shrink", type=Path, metavar="DIR", help="cut each failure down, and keep its files here")
    options = parser.parse_args()

    failures, nodes = dict.fromkeys(options.backends, 0), 0
    for seed in range(options.first, options.first + options.graphs):
        graph, outputs = generate(seed, PRECISIONS[options.precision])
        nodes += len(graph.nodes)
        with tempfile.TemporaryDirectory() as folder:
            case = Case(graph, outputs, Path(folder))
            for backend in options.backends:
                command = [options.tern, "run", "--backend", backend, "--precision", options.precision]
                command += ["--threads", "3" if seed % 8 == 7 else "1"]
                if not (problem := case.problem(command)):
                    continue
                failures[backend] += 1
                if options.shrink:
                    kept = options.shrink / f"{backend}-{seed}"
                    kept.mkdir(parents=True, exist_ok=True)
                    problem = shrink(graph, outputs, command, kept)
                print(f"seed {seed} on {backend}: {problem}", flush=True)
    for backend, count in failures.items():
        print(f"{backend}: {options.graphs - count} of {options.graphs} graphs agree ({nodes} nodes)")
    return any(failures.values())


if __name__ == "__main__":
    sys.exit(main())
