"""Estimates for Arm without a board: instructions counted under qemu, and llvm-mca's cycles for the inner loops."""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from quantized import quantize
from tables import name_of, print_table

KERNEL_FILES = [
    "panels",
    "winograd",
    "depthwise",
    "copy_and_reduce",
    "aarch64/int8",
    "aarch64/half_gemm",
    "aarch64/half_windows",
]
CORES = ["cortex-a57", "cortex-a55", "cortex-a76"]
INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\s+(\S+)\s*(.*)$", re.MULTILINE)


def instructions_in_a_run(tern: str, core: str, model: Path, precision: str = "fp32") -> int:
    """qemu lists each block of code when it translates it, and logs a line each time that it enters one."""
    command = ["qemu-aarch64", "-cpu", core, "-d", "in_asm,exec,nochain", tern, "bench", str(model)]
    command += ["--backend", "cpu", "--threads", "1", "--precision", precision]
    sizes: Counter[int] = Counter()
    count, block, runs = 0, 0, 0
    with subprocess.Popen(command, stderr=subprocess.PIPE) as qemu:
        assert qemu.stderr
        for line in qemu.stderr:
            if line.startswith(b"Trace"):
                runs += line.endswith(b" tern_engine_run\n") and not runs
                if runs and line.endswith(b" tern_engine_read\n"):
                    qemu.kill()
                    return count
                count += sizes[int(line.split(b"/", 2)[1], 16)] if runs else 0
            elif line.startswith(b"IN:"):
                block = 0
            elif line.startswith(b"0x"):
                address = int(line.partition(b":")[0], 16)
                block = block or address
                sizes[block] = (address - block) // 4 + 1
    raise SystemExit(f"{tern} did not run {model}, or has no symbols")


def network_row(tern: str, model: Path) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        quantize(model, in_8_bits := Path(folder, model.name))
        counts = [
            instructions_in_a_run(tern, "cortex-a57", model),
            instructions_in_a_run(tern, "cortex-a76", model, "fp16"),
            instructions_in_a_run(tern, "cortex-a76", in_8_bits),
        ]
    return [name_of(model), *(f"{count / 1e6:.1f}" for count in counts), *(f"{n / counts[0]:.2f}" for n in counts[1:])]


def inner_loops(listing: str) -> Iterator[list[str]]:
    """Those with no branch but the one that closes them, which is left out."""
    body: list[tuple[int, str]] = []
    for address, name, operands in INSTRUCTION.findall(listing):
        if not re.fullmatch(r"b|b\..*|bl|br|blr|ret|[ct]bn?z", name):
            body.append((int(address, 16), f"{name} {operands}"))
            continue
        target = re.search(r"0x([0-9a-f]+) <", operands)
        if target and body and body[0][0] <= int(target[1], 16) < int(address, 16):
            yield [text for place, text in body if place >= int(target[1], 16)]
        body = []


def arithmetic_in(loop: list[str]) -> int:
    return sum(line.startswith(("f", "sdot")) and (".4s" in line or ".8h" in line) for line in loop)


def cycles_of(loop: list[str], core: str) -> str:
    """Empty if the core lacks one of the instructions."""
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    done = subprocess.run(command, input="\n".join(loop), text=True, capture_output=True, check=False)
    found = re.search(r"Total Cycles: +(\d+)", done.stdout)
    return str(round(int(found[1]) / 100)) if found and "error" not in done.stderr else ""


def loop_rows(objects: Path) -> Iterator[list[object]]:
    for name in KERNEL_FILES:
        path = next(objects.glob(f"**/runtime/arch/{name}.c.o"))
        listing = subprocess.check_output(
            ["llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+dotprod,+fullfp16", path], text=True
        )
        for function, code in re.findall(r"<(\w+)>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL):
            loop = max(inner_loops(code), key=arithmetic_in, default=[])
            if arithmetic_in(loop):
                cycles = [cycles_of(loop, core) for core in CORES]
                yield [f"`{function.removesuffix('_baseline')}`", len(loop) + 1, arithmetic_in(loop), *cycles]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of a static aarch64 build")
    parser.add_argument("models", nargs="*", type=Path)
    options = parser.parse_args()
    heading = ["Kernel", "Instructions", "Vector arithmetic", "Cycles on an A57", "A55", "A76"]
    print_table("Each kernel's largest inner loop", heading, loop_rows(options.build))
    heading = ["Model", "FP32 on an A57", "FP16 on an A76", "INT8 on an A76", "FP16 / FP32", "INT8 / FP32"]
    rows = (network_row(f"{options.build}/tern", model) for model in options.models)
    print_table("Millions of instructions in a run", heading, rows)


if __name__ == "__main__":
    main()
