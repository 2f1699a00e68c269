"""Usage: python_call.py TERN WHEEL MODEL. What a call from Python adds to a run, on one thread."""

import importlib
import json
import sys
import tempfile
import time
import zipfile
from statistics import median
from typing import Any

import numpy as np
from runtimes import output_of

ROUNDS, RUNS = 15, 3000


def microseconds(engine: Any) -> float:
    inputs, times = {name: np.ones(shape, "f") for name, shape in engine.inputs.items()}, []
    for _ in range(RUNS):
        start = time.perf_counter()
        engine.run(inputs)
        times.append(time.perf_counter() - start)
    return 1e6 * median(times)


def main(tern: str, wheel: str, model: str) -> None:
    command: list[Any] = [tern, "bench", model, "--backend", "cpu", "--threads", 1, "--runs", RUNS, "--json"]
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        sys.path.append(folder)
        engine = importlib.import_module("tern_runtime").Engine(model, backend="cpu", threads=1)
        rounds = [(microseconds(engine), 1e3 * json.loads(output_of(command))["median_ms"]) for _ in range(ROUNDS)]
    print(
        f"A call from Python adds {median(a - b for a, b in rounds):.1f} us to {median(b for _, b in rounds):.1f} us."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
