"""What Mesa's compilers make of tern's shaders for three mobile GPUs. Nothing runs, so these are counts and not times.

It fails if a shader spills registers or uses scratch memory."""

import argparse
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mobile.reports import GPUS, Shader, compile_on
from tables import name_of, print_table


def summary(shaders: list[Shader]) -> list[object]:
    def spread(values: list[Any]) -> str:
        return f"{min(values):g}" if min(values) == max(values) else f"{min(values):g} to {max(values):g}"

    return [
        len(shaders),
        spread([shader.instructions for shader in shaders]),
        spread([shader.registers for shader in shaders]),
        spread([shader.occupancy for shader in shaders]),
        sum(shader.spills > 0 for shader in shaders),
        max((shader.loop for shader in shaders), key=lambda loop: int(loop.partition(" ")[0] or 0)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="compile_shaders, built for aarch64")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--native", type=Path, help="the same for this machine, which is quicker for adreno-660")
    parser.add_argument("--gpus", nargs="+", choices=GPUS, default=list(GPUS))
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp16")
    options = parser.parse_args()

    def compile_model(job: tuple[str, Path]) -> list[tuple[str, Shader]]:
        gpu, model = job
        program = options.native if options.native and gpu == "adreno-660" else options.program
        return compile_on(gpu, [program, model, options.precision])

    jobs = [(gpu, model) for gpu in options.gpus for model in options.models]
    by_kernel = defaultdict(list)
    spilling = set()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (gpu, model), shaders in zip(jobs, pool.map(compile_model, jobs), strict=True):
            for kernel, shader in shaders:
                by_kernel[gpu, kernel].append(shader)
                spilling |= (
                    {f"{name_of(model)}'s {kernel} on {gpu}, {shader.spills} times"} if shader.spills > 0 else set()
                )
    heading = [
        "GPU",
        "Kernel",
        "Shaders",
        "Instructions",
        "Registers",
        "Occupancy",
        "That spill",
        "Multiply-adds in the inner loop",
    ]
    print_table(
        f"In {options.precision.upper()}", heading, ([*key, *summary(shaders)] for key, shaders in by_kernel.items())
    )
    if spilling:
        sys.exit("These spill: " + "; ".join(sorted(spilling)))


if __name__ == "__main__":
    main()
