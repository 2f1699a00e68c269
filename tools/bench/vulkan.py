"""What Mesa's compilers make of tern's shaders for three mobile GPUs. Nothing runs, so these are counts and not times.

It fails if a shader spills registers or uses scratch memory."""

import argparse
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tables import name_of, print_table

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Shader:
    instructions: int
    registers: int
    occupancy: float  # The share of the GPU's threads that can be resident.
    spills: int
    loop: str = ""  # On Mali, the inner loop that multiplies most.


def number_before(words: str, report: str) -> int:
    found = re.search(rf"(\d+)(?::\d+)? {words}", report)
    if not found:
        sys.exit(f"the driver's report has no '{words}'")
    return int(found[1])


def mali_loop(report: str) -> str:
    """A loop ends with a branch backwards. An FMA on a pair of halves counts twice."""
    code = re.findall(r"^   ([A-Z].*)$", report, re.MULTILINE)
    jumps = [(i, int(found[1])) for i, line in enumerate(code) if (found := re.search(r"BRANCH.*offset:(-\d+)", line))]
    loops = [code[end + 1 + back : end + 1] for end, back in jumps]
    counts = [
        (sum(2 if "v2f16" in line else 1 for line in loop if line.startswith("FMA.")), loop)
        for loop in loops
        if sum("offset:-" in line for line in loop) == 1
    ]
    products, loop = max(counts, default=(0, []))
    loads = sum(line.startswith(("LD_", "LOAD")) for line in loop)
    return f"{products} in {len(loop)}, with {loads} loads" if products > 0 else ""


def read_mali(report: str) -> Shader | None:
    if " instrs," not in report:
        return None
    counts = (number_before(words, report) for words in ("instrs,", "registers used", "threads,", "spills:fills"))
    instructions, registers, threads, spills = counts
    scratch = len(re.findall(r"^   STORE\.\S*\b(tl|force)\b", report, re.MULTILINE))
    return Shader(instructions, registers, threads / 2, max(spills, scratch), mali_loop(report))


def read_adreno(report: str) -> Shader | None:
    if " max_waves" not in report:
        return None
    instructions, quads, waves = (number_before(words, report) for words in ("instr,", "full,", "max_waves"))
    return Shader(instructions, 4 * quads, waves / 16, len(re.findall(r"\bstp\.", report)))


def read_videocore(report: str) -> Shader | None:
    if " max-temps" not in report:
        return None
    counts = (number_before(words, report) for words in ("inst,", "max-temps", "threads,", "spills:fills"))
    instructions, registers, threads, spills = counts
    return Shader(instructions, registers, threads / 4, spills)


GPUS: dict[str, tuple[dict[str, str], Callable[[str], Shader | None]]] = {
    "mali-g610": ({"BIFROST_MESA_DEBUG": "shaders,shaderdb"}, read_mali),
    "adreno-660": ({"IR3_SHADER_DEBUG": "cs"}, read_adreno),
    "videocore-7": ({"V3D_DEBUG": "shaderdb"}, read_videocore),
}


def compile_on(gpu: str, command: list[Any], **more: str) -> list[tuple[str, Shader]]:
    """Gives each distinct shader, with its kernel's name. The command prints as compile_shaders.c does."""
    settings, read = GPUS[gpu]
    command = [ROOT / "tools/setup/vulkan-driver", gpu, *command]
    done = subprocess.run(
        command, env=os.environ | settings | more, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    printed = done.stdout.decode(errors="replace")
    if done.returncode != 0:
        sys.exit(f"{gpu}: {printed[-1000:]}")
    kernels = re.findall(r"^@kernel (.*)\|", printed, re.MULTILINE)
    shaders = [read(report) for report in re.split(r"^@launch \d+$", printed, flags=re.MULTILINE)[1:]]
    if not any(shaders):
        sys.exit(f"{gpu}: the driver reported on no shader")
    return [(kernel, shader) for kernel, shader in zip(kernels, shaders, strict=True) if shader]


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
