"""A model of a Jetson's time, from the simulator's counts. Nothing here is a measurement of tern.

It is a roofline with six roofs. Each launch needs some time of each resource, and takes a little more than the
longest of those, plus the cost of launching. Independent branches of a graph overlap in part.

Each constant names its source:

    [spec]   NVIDIA's data sheets, and listings of deviceQuery
    [trace]  an Nsight Systems trace of TensorRT on an Orin Nano Super, in
             github.com/hokwangchoi/jetson-orin-nano-benchmarks (vlm-benchmarks/assets/results/nsight)
    [roof]   rooflines measured on an AGX Orin, in github.com/infinigence/ApxInf/pull/74
    [sass]   the code that ptxas 12.9 makes of tern's kernels
    [guess]  judgement, or microbenchmarks of desktop GPUs. The low and high cases vary these

Change a constant or a rule only for a published or measured source, and say in that commit how the estimates of
unchanged kernels move. A model that is fitted to a kernel says nothing about it.
"""

import re
from dataclasses import dataclass
from math import ceil

SECTOR_BYTES = 32
SCHEDULERS = 4  # In a multiprocessor [spec].
THREADS = 128  # In each of tern's blocks.
REGISTERS = 65536  # In a multiprocessor [spec].
MOST_RESIDENT_BLOCKS = 12  # Orin's 1,536 threads [spec].

# A multiprocessor does one m16n8k16, or one m16n8k32 in 8 bits, in 2 cycles [spec]. FP32 sums run at the full rate on
# sm_87: [roof] has 34 of 42.6 TFLOPS in BF16, and [trace] 9.3 of 16.7.
MMA_CYCLES = 2

# Machine instructions for each of PTX that is not a move [sass].
SASS_PER_PTX_IN_PRODUCTS = 1.07
SASS_PER_PTX_ELSEWHERE = 1.5

# Launching the graph, and noticing its end [guess; trace has 86 to launch 450 nodes].
SUBMISSION_US = 30


@dataclass(frozen=True)
class Board:
    title: str
    simulated: str  # The simulator's name for it.
    sm: int  # This and the next four are [spec].
    multiprocessors: int
    mhz: int
    l2_kib: int
    shared_kib: int
    dram_gbs: float  # What a kernel can get: 88 [trace, from three sizes of matrix by vector], 153 [roof], TX2 [guess].
    launch_us: float  # A graph's trivial node takes about 3 with one wait for memory [trace]. TX2 [guess].
    load_cycles: tuple[int, int, int]  # From L1, L2 and DRAM [guess].
    l1_kib: int  # What shared memory leaves [guess].
    l1_sectors_per_cycle: int  # 128 bytes on Ampere, and 64 on Pascal [guess].
    issue_rate: float  # Of each scheduler's one instruction a cycle. Ampere's integer pipes are half rate [guess].
    copy_gbs: float  # The copy engine: 22 to 27 [trace], and 10 to 14 in trtexec beside a run. TX2 [guess].
    host_write_gbs: float  # One core, to pinned memory [guess].
    host_read_gbs: float  # And from it, which a TX2 does not cache [guess].


# Each has the name of its profile.
BOARDS = {
    "jetson-orin-nano": Board(
        "Orin Nano Super", "orin", sm=87, multiprocessors=8, mhz=1020, l2_kib=2048, shared_kib=164, dram_gbs=88,
        launch_us=2.5, load_cycles=(35, 200, 650), l1_kib=64, l1_sectors_per_cycle=4, issue_rate=0.85, copy_gbs=22,
        host_write_gbs=9, host_read_gbs=9,
    ),
    "jetson-agx-orin": Board(
        "AGX Orin", "orin", sm=87, multiprocessors=16, mhz=1300, l2_kib=4096, shared_kib=164, dram_gbs=153,
        launch_us=2.2, load_cycles=(35, 220, 800), l1_kib=64, l1_sectors_per_cycle=4, issue_rate=0.85, copy_gbs=30,
        host_write_gbs=11, host_read_gbs=11,
    ),
    "jetson-tx2": Board(
        "TX2", "tx2", sm=62, multiprocessors=2, mhz=1300, l2_kib=512, shared_kib=64, dram_gbs=38,
        launch_us=5.0, load_cycles=(85, 190, 550), l1_kib=24, l1_sectors_per_cycle=2, issue_rate=0.90, copy_gbs=18,
        host_write_gbs=4, host_read_gbs=1,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Case:
    """One setting of the guesses."""

    norm: float  # The limits combine as this p-norm. 3 to 4 fits NVIDIA's large products in [trace] and [roof].
    l2_sectors_per_cycle: float  # For each multiprocessor: at least 0.68 [trace], and 1 by design [guess].
    slowness: float  # Scales a lone block's time, and a launch's cost.
    overlap: float  # How much of what independent branches could save, they do.


LOW = Case(norm=8, l2_sectors_per_cycle=1.0, slowness=0.8, overlap=1)
LIKELY = Case(norm=3, l2_sectors_per_cycle=0.85, slowness=1, overlap=0.5)
HIGH = Case(norm=2, l2_sectors_per_cycle=0.7, slowness=1.3, overlap=0)


@dataclass(frozen=True)
class Launch:
    """What the simulator counted; see ptx_counts in tests/simulator/ptx/ptx.h."""

    kernel: str
    blocks: int
    shared_bytes: int
    instructions: dict[str, int]
    sectors: int
    conflicts: int
    main_loop_conflicts: int
    shared_passes: int
    l2_sectors: int
    dram_sectors: int
    block_cycles: int
    longest_block: int
    registers: int  # Of a thread, from ptxas.
    after: list[int]  # The launches that it waits for.


def resident_blocks(launch: Launch, board: Board) -> int:
    """How many of its blocks fit a multiprocessor at once [spec]."""
    register_granule = 8
    reserved_shared_bytes = 1024 if board.sm >= 80 else 0  # See cuda_occupancy.h in the CUDA Toolkit.
    by_registers = REGISTERS // THREADS // (ceil(launch.registers / register_granule) * register_granule)
    by_shared_memory = board.shared_kib * 1024 // max(launch.shared_bytes + reserved_shared_bytes, 1)
    return min(MOST_RESIDENT_BLOCKS, by_registers, by_shared_memory)


def limits_us(launch: Launch, board: Board, case: Case) -> dict[str, float]:
    """The time that each resource alone would need."""
    is_product = re.search("gemm|winograd|attention|depthwise", launch.kernel)
    expansion = SASS_PER_PTX_IN_PRODUCTS if is_product else SASS_PER_PTX_ELSEWHERE
    issued = (sum(launch.instructions.values()) - launch.instructions["move"]) * expansion
    busiest_blocks = ceil(launch.blocks / board.multiprocessors)
    busiest_share = busiest_blocks / launch.blocks  # Of the work, on the multiprocessor that gets the most.
    waves = ceil(busiest_blocks / resident_blocks(launch, board))
    cycles = {
        "issue": busiest_share * issued / SCHEDULERS / board.issue_rate,
        "tensor": busiest_share * launch.instructions["mma"] * MMA_CYCLES,
        "shared+L1": busiest_share * (launch.shared_passes + launch.sectors / board.l1_sectors_per_cycle),
        "L2": busiest_share * launch.l2_sectors / case.l2_sectors_per_cycle,
        "latency": case.slowness * max(launch.longest_block, waves * launch.block_cycles / launch.blocks),
    }
    limits = {name: count / board.mhz for name, count in cycles.items()}
    limits["DRAM"] = launch.dram_sectors * SECTOR_BYTES / (board.dram_gbs * 1e3)
    return limits


def busy_us(launch: Launch, board: Board, case: Case) -> float:
    powers = [us**case.norm for us in limits_us(launch, board, case).values()]
    return float(sum(powers) ** (1 / case.norm))


def launch_us(launch: Launch, board: Board, case: Case) -> float:
    return busy_us(launch, board, case) + board.launch_us * case.slowness


def graph_us(launches: list[Launch], board: Board, case: Case) -> float:
    """Branches can at best bring the sum down to the critical path, or to the work of a GPU that is always full."""
    in_line = 0.0
    when_full = 0.0
    ends: list[float] = []
    for launch in launches:
        us = launch_us(launch, board, case)
        in_line += us
        ends.append(us + max((ends[earlier] for earlier in launch.after), default=0))
        blocks_each = launch.blocks / board.multiprocessors
        when_full += busy_us(launch, board, case) * blocks_each / ceil(blocks_each)
    most_saved = in_line - max([when_full, *ends])
    return in_line - case.overlap * most_saved


def transfers_us(input_bytes: int, output_bytes: int, board: Board) -> float:
    """Writing the inputs, copying them in, submitting, copying the outputs back and reading them. None of it overlaps
    the run."""
    copies_ns = (input_bytes + output_bytes) / board.copy_gbs
    host_ns = input_bytes / board.host_write_gbs + output_bytes / board.host_read_gbs
    return (copies_ns + host_ns) / 1e3 + SUBMISSION_US
