"""What Mesa's compilers make of tern's shaders for three mobile GPUs. Nothing runs, so these are counts and not times.

It fails if one of them spills registers or uses scratch memory. --ncnn also sets some layers beside ncnn's."""

import argparse
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from arm.wheels import install_peers
from mobile import beside_ncnn
from mobile.reports import GPUS, Launch, Shader, compile_on
from tables import name_of, print_table

SUMMARY = ["Shaders", "Instructions", "Registers", "Occupancy", "That spill", "Multiply-adds in the inner loop"]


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


def program_for(gpu: str, options: argparse.Namespace) -> Path:
    program: Path = options.native if options.native and gpu == "adreno-660" else options.program
    return program


def print_networks(pool: ThreadPoolExecutor, options: argparse.Namespace) -> set[str]:
    """Returns the kernels that spill."""

    def compile_model(job: tuple[str, Path]) -> list[Launch]:
        gpu, model = job
        return compile_on(gpu, [program_for(gpu, options), model, options.precision])

    jobs = [(gpu, model) for gpu in options.gpus for model in options.models]
    by_kernel = defaultdict(list)
    spilling = set()
    for (gpu, model), launches in zip(jobs, pool.map(compile_model, jobs), strict=True):
        for launch in launches:
            by_kernel[gpu, launch.kernel].append(launch.shader)
            if launch.shader.spills > 0:
                spilling.add(f"{name_of(model)}'s {launch.kernel} on {gpu}, {launch.shader.spills} times")
    rows = ([*key, *summary(shaders)] for key, shaders in by_kernel.items())
    print_table(f"In {options.precision.upper()}", ["GPU", "Kernel", *SUMMARY], rows)
    return spilling


def print_layers(pool: ThreadPoolExecutor, options: argparse.Namespace) -> None:
    def compile_layer(job: tuple[str, beside_ncnn.Layer]) -> tuple[list[Launch], list[Launch]]:
        gpu, layer = job
        ours = beside_ncnn.launches_of_tern(gpu, program_for(gpu, options), layer)
        return ours, beside_ncnn.launches_of_ncnn(gpu, options.ncnn, layer)

    install_peers()  # Before the threads want them.
    jobs = [(gpu, layer) for gpu in options.gpus for layer in beside_ncnn.layers_for(gpu)]
    by_runtime: dict[tuple[str, str], list[Shader]] = defaultdict(list)
    cycles = []
    for (gpu, layer), (ours, theirs) in zip(jobs, pool.map(compile_layer, jobs), strict=True):
        by_runtime[gpu, "tern"] += [launch.shader for launch in ours]
        by_runtime[gpu, "ncnn"] += [launch.shader for launch in theirs]
        if gpu == "mali-g610":
            own, other = (beside_ncnn.arithmetic_cycles(layer, launches) for launches in (ours, theirs))
            cycles.append([layer, ours[0].kernel, f"{own / 1e3:.0f}", f"{other / 1e3:.0f}", f"{own / other:.2f}"])
    rows = ([*key, *summary(shaders)] for key, shaders in by_runtime.items())
    print_table("3x3 layers in FP16", ["GPU", "Runtime", *SUMMARY], rows)
    if cycles:
        heading = ["Layer", "tern's kernel", "tern", "ncnn", "Ratio"]
        print_table("Thousands of cycles of arithmetic on one Mali-G610 core", heading, cycles)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="compile_shaders, built for aarch64")
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--native", type=Path, help="the same for this machine, which is quicker for adreno-660")
    parser.add_argument("--ncnn", type=Path, metavar="SPY", help="the library dispatch_spy, built for aarch64")
    parser.add_argument("--gpus", nargs="+", choices=GPUS, default=list(GPUS))
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp16")
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        spilling = print_networks(pool, options) if options.models else set()
        if options.ncnn:
            print_layers(pool, options)
    if spilling:
        sys.exit("These spill: " + "; ".join(sorted(spilling)))


if __name__ == "__main__":
    main()
