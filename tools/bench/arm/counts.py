"""Runs a program under qemu with the plug-in of count.c, and turns its counts into modelled cycles."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtimes import CannotRunError, output_of

from .cores import Core

ROOT = Path(__file__).resolve().parents[3]
LLVM = ROOT / ".deps/conda/llvm/bin"
# llvm-mca would treat these as calls or barriers, or cannot parse their targets.
NOT_MODELLED = re.compile(r"(b|bl|br|blr|ret|b\.\w+|[ct]bn?z|svc|mrs|msr|dc|adrp?|ld[ax]\w*|st[lx]\w*|cas\w*|swp\w*)\b")


@dataclass
class Block:
    count: int
    function: str
    words: list[str]

    @property
    def executed(self) -> int:
        return self.count * len(self.words)


@dataclass
class Counts:
    missed_bytes: int
    blocks: list[Block]  # The hottest come first.

    @property
    def instructions(self) -> int:
        return sum(block.executed for block in self.blocks)

    def by_function(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for block in self.blocks:
            totals[block.function] += block.executed
        return totals


def build_plugin(folder: Path) -> Path:
    major_version = int(output_of(["qemu-aarch64", "--version"]).split()[2].split(".")[0])
    version = f"-DPLUGIN_VERSION={1 if major_version < 9 else 2}"
    output_of(
        ["clang", "-O2", "-shared", "-fPIC", version, Path(__file__).with_name("count.c"), "-o", folder / "count.so"]
    )
    return folder / "count.so"


def count(plugin: Path, core: Core, root: Path, command: list[Any]) -> Counts:
    with tempfile.NamedTemporaryFile("r") as file:
        settings = f"{plugin},out={file.name},cache_kib={core.second_cache_kib}"
        output_of(["qemu-aarch64", "-cpu", core.qemu_name, "-L", root, "-plugin", settings, *command])
        missed_bytes, *rows = [line.split() for line in file]
    blocks = [Block(int(row[0]), row[1], row[2:]) for row in rows]
    return Counts(int(missed_bytes[0]), sorted(blocks, key=lambda block: -block.executed))


def llvm(tool: str, *options: str, text: str) -> str:
    command = [LLVM / tool, "-mtriple=aarch64" if tool == "llvm-mca" else "-triple=aarch64", *options]
    done = subprocess.run(command, input=text + "\n", capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise CannotRunError(done.stderr)
    return done.stdout


def disassemble(words: list[str]) -> dict[str, str]:
    as_bytes = "\n".join(" ".join(map(hex, reversed(bytes.fromhex(word)))) for word in words)
    listing = llvm("llvm-mc", "-mattr=+v8.6a,+fullfp16,+fp16fml,+crypto", "-disassemble", text=as_bytes)
    lines = [line.partition("//")[0].strip() for line in listing.splitlines()]
    return dict(zip(words, (line for line in lines if line and not line.startswith(".")), strict=True))


def modelled_cycles(counts: Counts, core: Core) -> float:
    """Each of the blocks that make 99% of the instructions is modelled as a loop, with no cache misses."""
    repeats, total, covered = 20, counts.instructions, 0
    hot = []
    for block in counts.blocks:
        if covered > 0.99 * total:
            break
        hot.append(block)
        covered += block.executed
    texts = disassemble(sorted({word for block in hot for word in block.words}))
    lines = []
    for block in hot:
        body = ["nop" if NOT_MODELLED.match(texts[word]) else texts[word] for word in block.words]
        lines += ["# LLVM-MCA-BEGIN", *body, "# LLVM-MCA-END"]
    options = f"-mcpu={core.mca_name}", f"-iterations={repeats}", "-all-views=0", "-summary-view"
    cycles = re.findall(r"Total Cycles: +(\d+)", llvm("llvm-mca", *options, text="\n".join(lines)))
    return sum(int(each) / repeats * block.count for each, block in zip(cycles, hot, strict=True)) * total / covered
