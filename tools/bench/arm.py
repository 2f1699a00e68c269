"""Estimates for Arm without a board: instructions counted under qemu, and llvm-mca's cycles for the inner loops."""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tables import name_of, print_table

KERNEL_FILES = ["panels", "winograd", "depthwise", "products"]
INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\s+(\S+)\s*(.*)$", re.MULTILINE)


def instructions_in_a_run(tern: str, model: Path, convolutions: str) -> int:
    """qemu lists each block of code when it translates it, and logs a line each time that it enters one."""
    with tempfile.TemporaryDirectory() as folder:
        board = Path(folder, "board.ini")
        board.write_text(f"[board]\nbackends = cpu\n[cpu]\nthreads = 1\nconvolutions = {convolutions}\n")
        command = ["qemu-aarch64", "-cpu", "cortex-a57", "-d", "in_asm,exec,nochain", tern, "bench", str(model)]
        sizes: Counter[int] = Counter()
        count, block, runs = 0, 0, 0
        with subprocess.Popen([*command, "--board", board], stderr=subprocess.PIPE) as qemu:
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
    return sum(line.startswith("f") and ".4s" in line for line in loop)


def loop_rows(objects: Path) -> Iterator[list[object]]:
    for name in KERNEL_FILES:
        path = next(objects.glob(f"**/runtime/arch/{name}.c.o"))
        listing = subprocess.check_output(["llvm-objdump", "-d", "--no-show-raw-insn", path], text=True)
        for function, code in re.findall(r"<(\w+)>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL):
            loop = max(inner_loops(code), key=arithmetic_in, default=[])
            if not arithmetic_in(loop):
                continue
            command = ["llvm-mca", "-mtriple=aarch64", "-mcpu=cortex-a57", "-iterations=100"]
            found = re.search(
                r"Total Cycles: +(\d+)", subprocess.check_output(command, input="\n".join(loop), text=True)
            )
            assert found
            yield [
                f"`{function.removesuffix('_baseline')}`",
                len(loop) + 1,
                arithmetic_in(loop),
                round(int(found[1]) / 100),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of a static aarch64 build")
    parser.add_argument("models", nargs="*", type=Path)
    options = parser.parse_args()
    rows = []
    for model in options.models:
        ours, plain = (instructions_in_a_run(f"{options.build}/tern", model, use) for use in ("auto", "xnnpack"))
        rows.append([name_of(model), f"{ours / 1e6:.1f}", f"{plain / 1e6:.1f}", f"{ours / plain - 1:+.1%}"])
    print_table("Millions of instructions in a run", ["Model", "tern", "With XNNPACK's convolutions", "Change"], rows)
    heading = ["Kernel", "Instructions", "Vector arithmetic", "Cycles"]
    print_table("Each kernel's largest inner loop, on a Cortex-A57", heading, loop_rows(options.build))


if __name__ == "__main__":
    main()
