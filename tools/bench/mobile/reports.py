"""Runs a program on one of Mesa's drivers, and reads what its compiler reports about each shader."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import mali

ROOT = Path(__file__).resolve().parents[3]


@dataclass
class Shader:
    instructions: int
    registers: int
    occupancy: float  # The share of the GPU's threads that can be resident.
    spills: int
    loop: str = ""  # On Mali, the inner loop that multiplies most.
    thread: mali.Work | None = None  # On Mali, what one thread executes.


def number_before(words: str, report: str) -> int:
    found = re.search(rf"(\d+)(?::\d+)? {words}", report)
    if not found:
        sys.exit(f"the driver's report has no '{words}'")
    return int(found[1])


def read_mali(report: str) -> Shader | None:
    if " instrs," not in report:
        return None
    counts = (number_before(words, report) for words in ("instrs,", "registers used", "threads,", "spills:fills"))
    instructions, registers, threads, spills = counts
    scratch = len(re.findall(r"^   STORE\.\S*\b(tl|force)\b", report, re.MULTILINE))
    return Shader(
        instructions,
        registers,
        threads / 2,
        max(spills, scratch),
        mali.inner_loop(report),
        mali.work_of_a_thread(report),
    )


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


def run_on(gpu: str, command: list[Any], **settings: str) -> str:
    """Gives what the command and the compiler printed, in their order."""
    environment = os.environ | GPUS[gpu][0] | settings
    command = [ROOT / "tools/setup/vulkan-driver", gpu, *map(str, command)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    printed = done.stdout.decode(errors="replace")
    if done.returncode != 0:
        sys.exit(f"{gpu}: {printed[-1000:]}")
    return printed


@dataclass
class Launch:
    kernel: str
    layer: str
    groups: int
    shader: Shader


def compile_on(gpu: str, command: list[Any]) -> list[Launch]:
    """Gives the first launch of each distinct shader. The command prints as compile_shaders.c does."""
    printed, read = run_on(gpu, command), GPUS[gpu][1]
    kernels = re.findall(r"^@kernel (.*)\|(.*)", printed, re.MULTILINE)
    groups = re.findall(r"^@groups (\d+)", printed, re.MULTILINE)
    shaders = [read(report) for report in re.split(r"^@launch \d+$", printed, flags=re.MULTILINE)[1:]]
    if not any(shaders):
        sys.exit(f"{gpu}: the driver reported on no shader")
    launches = zip(kernels, groups, shaders, strict=True)
    return [Launch(kernel, layer, int(count), shader) for (kernel, layer), count, shader in launches if shader]
