"""Runs a program on one of Mesa's drivers, and reads what its compiler reports about each shader."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]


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
