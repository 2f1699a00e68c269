"""Counts what a thread executes on Mali, from the two listings that Mesa prints: its NIR, and the machine's code.

The compiler's own count of cycles takes each instruction once. This takes a loop's as often as the loop runs, and
otherwise follows the compiler: arithmetic is a cycle for 64 instructions, or for 16 of the slow unit's if that is more.
Both arms of a branch are counted. A loop whose end depends on the data is taken not to run."""

import math
import re
from dataclasses import dataclass

NOT_ARITHMETIC = ("LD_", "LEA_", "LOAD", "STORE", "BARRIER")
ON_THE_SLOW_UNIT = ("LSHIFT", "RSHIFT", "ARSHIFT", "IMUL", "FRCP", "FRSQ", "FEXP", "FLOG", "CLPER")


@dataclass
class Work:
    group_threads: int
    cycles: float  # Of arithmetic.
    multiply_adds: int
    float_additions: int


def code_of(report: str) -> list[str]:
    return re.findall(r"^   ([A-Z].*)$", report, re.MULTILINE)


def loops_of(code: list[str]) -> list[range]:
    """A loop ends with a branch backwards. They come in the order of their starts, and an outer one first."""
    jumps = [(i, int(found[1])) for i, line in enumerate(code) if (found := re.search(r"BRANCH.*offset:(-\d+)", line))]
    loops = [range(end + 1 + back, end + 1) for end, back in jumps]
    return sorted(loops, key=lambda loop: (loop.start, -loop.stop))


def multiply_adds_in(instruction: str) -> int:
    if not instruction.startswith("FMA."):
        return 0
    return 2 if "v2f16" in instruction else 1


def inner_loop(report: str) -> str:
    """Describes the innermost loop that multiplies most."""
    code = code_of(report)
    loops = loops_of(code)
    innermost = [loop for loop in loops if sum(other.stop - 1 in loop for other in loops) == 1]
    bodies = [code[loop.start : loop.stop] for loop in innermost]
    products, body = max(((sum(map(multiply_adds_in, body)), body) for body in bodies), default=(0, []))
    loads = sum(line.startswith(("LD_", "LOAD")) for line in body)
    return f"{products} in {len(body)}, with {loads} loads" if products > 0 else ""


def trips_of(body: str, indent: str) -> int:
    """For a loop in NIR that leaves once a counter has reached a constant. The counter is taken to start at 0."""
    way_out = re.search(rf"^{indent}    if (%\d+) {{\n.*\n +break", body, re.MULTILINE)
    test = way_out and re.search(rf"{way_out[1]} = [iu]ge\w* (%\d+), %\d+ \((0x\w+)", body)
    if not test:
        return 0
    counter, end = test[1], int(test[2], 16)
    before_step = re.search(rf"{counter} = phi .*: (%\d+)$", body, re.MULTILINE)
    stepped = before_step[1] if before_step else counter
    step = re.search(rf"{stepped} = iadd .*\((0x\w+)", body)
    return math.ceil(end / int(step[1], 16)) if step else 0


def trip_counts(report: str) -> list[int]:
    counts = []
    for start in re.finditer(r"^( +)loop .*{$", report, re.MULTILINE):
        indent = start[1]
        end = report.index(f"\n{indent}}}", start.end())
        counts.append(trips_of(report[start.end() : end], indent))
    return counts


def work_of_a_thread(report: str) -> Work | None:
    """None if the two listings do not have the same loops."""
    code = code_of(report)
    loops, trips = loops_of(code), trip_counts(report)
    sizes = re.search(r"workgroup_size: (\d+), (\d+), (\d+)", report)
    if len(loops) != len(trips) or not sizes:
        return None
    arithmetic = slow = multiply_adds = additions = 0
    for i, instruction in enumerate(code):
        repeats = math.prod(count for loop, count in zip(loops, trips, strict=True) if i in loop)
        arithmetic += 0 if instruction.startswith(NOT_ARITHMETIC) else repeats
        slow += repeats if instruction.startswith(ON_THE_SLOW_UNIT) else 0
        additions += repeats if instruction.startswith("FADD") else 0
        multiply_adds += repeats * multiply_adds_in(instruction)
    return Work(math.prod(map(int, sizes.groups())), max(arithmetic / 64, slow / 16), multiply_adds, additions)
