"""Checks the CUDA back end against NVIDIA's own headers, libraries and assembler. None of it needs a GPU."""

import os
import re
import subprocess
from pathlib import Path

import pytest

TOOLKIT = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"))
BUILD = Path("build/release")
PTX = BUILD / "cuda/kernels.ptx"
INCLUDES = ["-Iruntime", "-Ishaders", "-Iruntime/gpu/cuda/kernels"]


def run(*command, stdin=None, **environment):
    done = subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, check=False, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def from_toolkit(name):
    if not (TOOLKIT / name).exists():
        pytest.skip(f"there is no {TOOLKIT / name}")
    return TOOLKIT / name


def listed(lists, header="gpu/cuda/symbols.h"):
    source = f'#include "{header}"\n#define NAME(name, ...) name\n@' + " ".join(f"{each}(NAME)" for each in lists)
    return run("clang", "-E", "-P", "-xc", *INCLUDES, "-", stdin=source).split("@")[1].split()


PROTOTYPE = """
#include "gpu/cuda/symbols.h"
#define CONSTANT(name, value) _Static_assert(name == (value), #name);
#define FUNCTION(name, parameters) \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), RESULT parameters), #name);
"""


def test_the_drivers_prototypes_and_constants():
    # That macro keeps the header from renaming functions. It no longer declares the five-argument cuGraphInstantiate
    # to ordinary programs.
    source = f"""
    #define __CUDA_API_VERSION_INTERNAL
    #include "{from_toolkit("include/cuda.h")}"
    {PROTOTYPE}
    #define RESULT CUresult
    TERN_CUDA_FUNCTIONS(FUNCTION) TERN_CUDA_LATER_FUNCTIONS(FUNCTION) TERN_CUDA_CONSTANTS(CONSTANT)
    _Static_assert(sizeof(CUresult) == 4 && sizeof(CUdevice) == 4 && sizeof(CUdeviceptr) == 8, "");
    """
    run("clang", "-fsyntax-only", "-xc", *INCLUDES, "-", stdin=source)


def test_cudnns_prototypes_and_constants():
    source = f"""
    #include <cuda.h>
    #include "{from_toolkit("include/cudnn.h")}"
    {PROTOTYPE}
    #define RESULT cudnnStatus_t
    TERN_CUDNN_FUNCTIONS(FUNCTION) TERN_CUDNN_CONSTANTS(CONSTANT)
    #undef RESULT
    #define RESULT size_t
    TERN_CUDNN_QUERIES(FUNCTION)
    """
    run("clang", "-fsyntax-only", "-xc", f"-I{TOOLKIT}/include", *INCLUDES, "-", stdin=source)


@pytest.mark.parametrize(
    ("library", "lists"),
    [
        ("lib64/stubs/libcuda.so", ["TERN_CUDA_FUNCTIONS", "TERN_CUDA_LATER_FUNCTIONS"]),
        ("lib64/libcudnn.so", ["TERN_CUDNN_FUNCTIONS", "TERN_CUDNN_QUERIES"]),
    ],
)
def test_every_symbol_is_exported(library, lists):
    exported = re.findall(r" T (\w+)", run("nm", "-D", from_toolkit(library)))
    assert len(listed(lists)) > 15
    assert set(listed(lists)) <= set(exported)


def test_the_real_cudnn_takes_the_descriptors():
    folder = from_toolkit("lib64/libcudnn.so").parent
    assert run(BUILD / "tests/cudnn_descriptors", LD_LIBRARY_PATH=str(folder)).startswith("cuDNN ")


def test_the_toolkits_stub_is_not_taken_for_a_driver(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(from_toolkit("lib64/stubs/libcuda.so"))
    printed = run(BUILD / "tern", "doctor", LD_LIBRARY_PATH=str(tmp_path))
    assert "the toolkit's stub" in printed


def layout(target):
    source = '#include "arguments.h"\nint size = sizeof(tern_cuda_arguments);'
    flags = [f"--target={target}", "-Xclang", "-fdump-record-layouts", "-fsyntax-only", "-xc"]
    return run("clang", *flags, *INCLUDES, "-", stdin=source)


def test_every_kernels_parameter_is_laid_out_as_on_the_host():
    assert layout("nvptx64-nvidia-cuda") == layout("aarch64-linux-gnu") == layout("x86_64-linux-gnu")
    size, alignment = re.findall(r"sizeof=(\d+), align=(\d+)", layout("aarch64-linux-gnu"))[-1]
    entries = dict(re.findall(r"\.entry tern_(\w+)\(\s*([^)]*?)\s*\)\s*\.maxntid 128\b", PTX.read_text()))
    kernels = listed(["TERN_CUDA_KERNELS"], "arguments.h")
    assert entries == {name: f".param .align {alignment} .b8 tern_{name}_param_0[{size}]" for name in kernels}


def test_the_ptx_is_portable_and_self_contained():
    assert re.findall(r"^\.(version|target|extern|func) (.*)", PTX.read_text(), re.M) == [
        ("version", "6.3"),
        ("target", "sm_53"),
    ]


@pytest.mark.parametrize("sm", [53, 62, 72, 87])
def test_it_assembles_without_spills(sm, tmp_path):
    run("tools/setup/conda", "ptxas", "cuda-nvcc-tools=12.9")  # The last that knows the older three.
    report = run(".deps/conda/ptxas/bin/ptxas", f"-arch=sm_{sm}", "-v", PTX, "-o", tmp_path / "cubin")
    clean = report.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
    assert clean == len(listed(["TERN_CUDA_KERNELS"], "arguments.h"))
    assert max(map(int, re.findall(r"Used (\d+) registers", report))) * 128 <= 32768  # For a block, on Nano and TX2.
    assert max(map(int, re.findall(r"(\d+) bytes smem", report))) <= 16384


def test_nvccs_cubin_is_chosen_only_for_its_own_gpu_and_driver():
    from_toolkit("bin/nvcc")
    for board, settings, image in [
        ("orin", "driver=99000,no_compiler=1", "cubin for sm_87"),
        ("orin", "driver=99000,rejects_cubins=1", "PTX"),
        ("orin", "driver=99000,sm=86", "PTX"),
        ("orin", "driver=10020", "PTX"),
    ]:
        printed = run("tests/simulator/on", board, BUILD / "tern", "doctor", TERN_SIMULATOR=settings)
        assert f"kernels from the {image}" in printed
