"""Running what is built for aarch64."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path.cwd()
BOARD, STATIC = ROOT / "build/jetson-tx2", ROOT / "build/raspberry-pi-4-static"
SYSROOT = ROOT / ".deps/conda/aarch64/aarch64-conda-linux-gnu/sysroot"
TOOLCHAIN = f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/cmake/toolchains/aarch64.cmake"
ARM = "aarch64-linux-gnu-"


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def qemu(*command, cpu="cortex-a57", sysroot=SYSROOT, status=0):
    return run("qemu-aarch64", "-cpu", cpu, "-L", sysroot, *command, status=status)


def build_firmware(folder, *options, cmake="cmake"):
    shutil.copytree(ROOT / "examples/firmware", folder / "source")
    (folder / "build").mkdir()
    run(cmake, "../source", "-DCMAKE_C_FLAGS=-Wall -O2", *options, cwd=folder / "build")
    run(cmake, "--build", ".", cwd=folder / "build")
    return folder / "build/firmware"


def expect_stock_board_binary(program):
    versions = {
        tuple(map(int, v.split("."))) for v in re.findall(r"GLIBC_([\d.]+)", run(f"{ARM}objdump", "-T", program))
    }
    assert max(versions) <= (2, 27)
    dynamic = run(f"{ARM}readelf", "-d", program)
    assert set(re.findall(r"library: \[lib(\w+)", dynamic)) <= {"c", "m", "dl", "pthread", "rt"}
    assert "PATH" not in dynamic
    assert min(int(a, 16) for a in re.findall(r"LOAD.* (0x\w+)$", run(f"{ARM}readelf", "-lW", program), re.M)) >= 16384


def layers_model(path, quantized):
    """A first layer, then a 3x3, a depthwise and a 1x1 one, and a last layer."""
    nodes, constants = [], {"scale": np.float32(1 / 32), "zero": np.int8(0)}
    for i, (groups, side) in enumerate([(1, 1), (1, 3), (32, 3), (1, 1), (1, 1)]):
        levels = np.random.default_rng(i).integers(-99, 99, (32, 32 // groups, side, side), np.int8)
        x, w = f"x{i}", f"w{i}"
        constants[w] = levels if quantized else levels / np.float32(3000)
        if i == 0 and not quantized:
            constants[w] = np.eye(32, dtype="f")[:, :, None, None]
        if quantized:
            nodes.append(helper.make_node("QuantizeLinear", [x, "scale", "zero"], [f"{x}q"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{x}q", "scale", "zero"], [x := f"{x}d"]))
            nodes.append(helper.make_node("DequantizeLinear", [w, "scale"], [w := f"{w}d"]))
        nodes.append(helper.make_node("Conv", [x, w], [f"x{i + 1}"], group=groups, pads=[side // 2] * 4))
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 32, 16, 16))] for name in ("x0", "x5")]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "layers", *ends, tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def inner_loops(listing):
    """Those with no branch but the one that closes them."""
    body = []
    for address, name, operands in re.findall(r"^ *([0-9a-f]+):\s+(\S+)\s*(.*)$", listing, re.M):
        if not re.fullmatch(r"b|b\..*|bl|br|blr|ret|[ct]bn?z", name):
            body.append((int(address, 16), f"{name} {operands}"))
            continue
        target = re.search(r"([0-9a-f]+) <", operands)
        if target and body and body[0][0] <= int(target[1], 16) < int(address, 16):
            yield [text for place, text in body if place >= int(target[1], 16)]
        body = []


def expect_no_spills(build, i8mm_stack_accesses=0):
    """A product's main loop must have its whole tile, store nothing, and do little else."""
    for name, instruction, products, most_others in [
        ("panels", "fmla", 96, 28),
        ("aarch64/half_gemm", "fmla", 192, 42),
        ("aarch64/int8", "sdot", 96, 28),
        ("aarch64/int8_matrices", "smmla", 48, 36),
    ]:
        (path,) = build.glob(f"CMakeFiles/tern_internal_*/runtime/arch/{name}.c.o")
        loops = inner_loops(run(f"{ARM}objdump", "-d", "--no-show-raw-insn", path))
        (loop, *_) = (loop for loop in loops if sum(line.startswith(instruction) for line in loop) == products)
        spills = [line for line in loop if line.startswith("st") or "[sp" in line]
        assert len(spills) <= (i8mm_stack_accesses if instruction == "smmla" else 0), name
        assert len(loop) - products <= most_others, name
