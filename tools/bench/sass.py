"""Assembles PTX with NVIDIA's ptxas, and looks at the machine code. That needs no GPU."""

import hashlib
import json
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".deps/conda/ptxas-nvdisasm/bin"
PACKAGES = ["cuda-nvcc-tools=12.9", "cuda-nvdisasm=12.9"]  # The last that know Nano, TX2 and Xavier.


@dataclass
class Kernel:
    registers: int
    shared_bytes: int
    local_bytes: int  # Its stack and its spills.
    main_loop: Counter[str]  # Instructions by mnemonic.


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout


def main_loop(code: str) -> Counter[str]:
    """The shortest stretch from a label to the last branch back to it that has a barrier and the kernel's most
    frequent multiplication."""
    mnemonics: list[str] = []
    starts: dict[str, int] = {}
    loops: dict[str, Counter[str]] = {}
    for line in code.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            starts[label[1]] = len(mnemonics)
        if instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+\{?\s*(?:@!?\w+ )?([A-Z][A-Z0-9_]*)", line):
            mnemonics.append(instruction[1].replace("HMUL2", "HFMA2"))  # A sum's first term has nothing to add to.
            target = re.search(r"`\((\.L\w+)\)", line)
            if instruction[1] == "BRA" and target and target[1] in starts:
                loops[target[1]] = Counter(mnemonics[starts[target[1]] :])
    multiply = "HMMA" if "HMMA" in mnemonics else max(["HFMA2", "FFMA"], key=mnemonics.count)
    most = max((loop[multiply] for loop in loops.values() if loop["BAR"]), default=0)
    fitting = [loop for loop in loops.values() if loop["BAR"] and loop[multiply] == most]
    return min(fitting, key=Counter.total, default=Counter())


def assemble(ptx: Path, sm: int) -> dict[str, Kernel]:
    output_of(ROOT / "tools/setup/conda", TOOLS.parent.name, *PACKAGES)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        report = output_of(TOOLS / "ptxas", f"-arch=sm_{sm}", "-v", ptx, "-o", cubin.name)
        listing = output_of(TOOLS / "nvdisasm", "--print-code", cubin.name)
    code = dict(re.findall(r"^\.text\.tern_(\w+):\n(.*?)(?=^\.text\.|\Z)", listing, re.M | re.S))
    kernels = {}
    for name, text in re.findall(r"Function properties for tern_(\w+)\n(.*\n.*)", report):
        kernels[name] = Kernel(
            registers=sum(map(int, re.findall(r"Used (\d+) registers", text))),
            shared_bytes=sum(map(int, re.findall(r"(\d+) bytes smem", text))),
            local_bytes=sum(map(int, re.findall(r"(\d+) bytes (?:stack|spill)", text))),
            main_loop=main_loop(code[name]),
        )
    return kernels


def registers(ptx: Path, sm: int) -> dict[str, int]:
    """Each kernel's registers. Assembling is slow, so the answer is kept beside the PTX, under a digest of its text."""
    kept = ptx.with_suffix(f".{hashlib.sha256(ptx.read_bytes()).hexdigest()[:16]}.sm_{sm}.json")
    if not kept.exists():
        counts = {name: kernel.registers for name, kernel in assemble(ptx, sm).items()}
        with tempfile.NamedTemporaryFile("w", dir=ptx.parent, delete=False) as partial:
            json.dump(counts, partial)
        Path(partial.name).replace(kept)  # Estimates run side by side.
    known: dict[str, int] = json.loads(kept.read_text())
    return known
