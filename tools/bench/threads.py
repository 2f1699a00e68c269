"""How two threads fare against one: on cores of their own, beside a busy process, and squeezed onto one core."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median

from runtimes import output_of
from tables import name_of, print_table

ROUNDS = 5
RUNS = 20


@contextmanager
def busy(core: int) -> Iterator[None]:
    with subprocess.Popen(["taskset", "-c", str(core), sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def median_ms(tern: str, model: Path, cores: list[int], threads: int) -> float:
    pinned = ["taskset", "-c", ",".join(map(str, cores))]
    command = [*pinned, tern, "bench", model, "--backend", "cpu", "--threads", threads, "--runs", RUNS, "--json"]
    return float(json.loads(output_of(command))["median_ms"])


def two_against_one(tern: str, model: Path, cores: list[int], is_busy: bool = False) -> str:
    with busy(cores[-1]) if is_busy else nullcontext():
        ratios = [median_ms(tern, model, cores, 2) / median_ms(tern, model, cores, 1) for _ in range(ROUNDS)]
    return f"{median(ratios):.2f}"


def main(tern: str, models: list[Path]) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        print("Threads were skipped, since there is only one core.")
        return
    cases = [(cores, False), (cores, True), (cores[:1], False)]
    rows = ([name_of(model), *(two_against_one(tern, model, *case) for case in cases)] for model in models)
    heading = ["Model", "Two cores", "Two cores, one of them busy", "One core"]
    print_table("Time on two threads, where one thread takes 1", heading, rows)


if __name__ == "__main__":
    main(sys.argv[1], list(map(Path, sys.argv[2:])))
