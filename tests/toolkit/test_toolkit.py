"""Checks the CUDA back end against NVIDIA's own headers, libraries and assembler. None of it needs a GPU."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import sass

TOOLKIT = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"))
BUILD = Path("build/release")
# Each image's PTX version and target, its list of kernels, and the GPUs to assemble it for.
INT8_KERNELS = "TERN_INT8_CAPABLE_KERNELS(NAME) TERN_INT8_KERNELS(NAME, NAME)"
IMAGES = {
    "base": ("6.3", 53, "TERN_BASE_KERNELS(NAME, NAME)", [53, 62, 72, 87]),
    "half2": ("6.3", 53, "TERN_HALF2_KERNELS(NAME, NAME)", [53, 62]),
    "volta": ("6.4", 72, "TERN_MMA_KERNELS(NAME, NAME) TERN_VOLTA_TILES(NAME, mma)", [72]),
    "ampere": ("7.0", 80, "TERN_AMPERE_KERNELS(NAME, NAME) TERN_PATCH_KERNELS(NAME, NAME, mma)", [87, 90]),
    "ampere_fp32": ("7.0", 80, "TERN_PATCH_KERNELS(NAME, NAME, split)", [87, 90]),
    "volta_int8": ("6.3", 72, f"{INT8_KERNELS} TERN_VOLTA_TILES(NAME, int8)", [72]),
    "ampere_int8": ("7.0", 80, f"{INT8_KERNELS} TERN_PATCH_KERNELS(NAME, NAME, int8)", [87, 90]),
}
PARAMETERS = [Path("shaders/parameters.h"), *Path("runtime/gpu/cuda/kernels").glob("*_parameters.h")]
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


def expanded(text, header):
    source = f'#include "{header}"\n#define NAME(name, ...) name\n@{text}'
    return run("clang", "-E", "-P", "-xc", *INCLUDES, "-", stdin=source).split("@")[1].split()


def listed(lists):
    return expanded(" ".join(f"{each}(NAME)" for each in lists), "gpu/cuda/driver/symbols.h")


PROTOTYPE = """
#include "gpu/cuda/driver/symbols.h"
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
    typedef CUDA_KERNEL_NODE_PARAMS_v1 tern_cuda_kernel_node;
    _Static_assert(sizeof(tern_cuda_kernel_node) == 56 && __builtin_offsetof(tern_cuda_kernel_node, extra) == 48, "");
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


def layouts(target):
    structs = re.findall(r"} (tern_\w+_parameters);", "".join(header.read_text() for header in PARAMETERS))
    source = "".join(f'#include "{header.name}"\n' for header in PARAMETERS) + '#include "arguments.h"\n'
    source += "int size = sizeof(tern_cuda_arguments)" + "".join(f" + sizeof({name})" for name in structs)
    flags = [f"--target={target}", "-Xclang", "-fdump-record-layouts", "-fsyntax-only", "-xc"]
    return run("clang", *flags, *INCLUDES, "-", stdin=source + ";")


def struct_of(kernel):
    family = re.sub(r"^gemm_\w+_(patch|picture)_.*", "patch", kernel)
    family = re.sub(
        r"^(gemm(?!_finish|_vector|_blocks)|winograd|depthwise|attention|pool(?=_3x3)|update)_.*", r"\1", family
    )
    return f"tern_{family}_parameters"


@pytest.mark.parametrize("image", IMAGES)
def test_an_image_is_portable_and_has_its_kernels_with_the_hosts_structs(image):
    version, sm, kernels, _ = IMAGES[image]
    ptx, host = (BUILD / f"cuda/{image}.ptx").read_text(), layouts("aarch64-linux-gnu")
    assert host == layouts("nvptx64-nvidia-cuda") == layouts("x86_64-linux-gnu")
    sizes = dict(re.findall(r"^ +0 \| struct (\w+)\n.*?sizeof=(\d+)", host, re.M | re.S))
    entries = re.findall(r"\.entry tern_(\w+)\(([^)]*)\)\s*\.maxntid 128\b", ptx)
    assert {name: re.findall(r"\[(\d+)]", parameters) for name, parameters in entries} == {
        name: [sizes["tern_cuda_arguments"], sizes[struct_of(name)]] for name in expanded(kernels, "gpu/kernels.h")
    }
    assert re.findall(r"^\.(version|target|extern)(?! \.shared) (.*)", ptx, re.M) == [
        ("version", version),
        ("target", f"sm_{sm}"),
    ]
    assert ".func" not in ptx


# The least share of a main loop that multiplies. The narrowest tile loads the most for each product, so it has less.
SHARES = {"mma": ("HMMA", 0.2, 0.16), "half2": ("HFMA2", 0.7, 0.66), "fp32": ("FFMA", 0.75, 0.72)}


@pytest.mark.parametrize(("image", "sm"), [(image, sm) for image, row in IMAGES.items() for sm in row[3]])
def test_it_assembles_with_no_spills_and_lean_loops(image, sm):
    kernels = sass.assemble(BUILD / f"cuda/{image}.ptx", sm)
    assert len(kernels) == len(expanded(IMAGES[image][2], "gpu/kernels.h"))
    # No board has sm_90. Three kernels that just fit their limit of registers on an Orin spill two words there.
    most_spilled = 24 if sm == 90 else 0
    for name, kernel in kernels.items():
        assert kernel.local_bytes <= most_spilled, name
        assert 0 < kernel.registers * 128 <= 32768, name  # For a block, on Nano and TX2.
        assert kernel.shared_bytes <= 49152, name
        math = next((math for math in SHARES if f"_{math}" in name), None)
        if math and not re.search("gather|separable|attention|patch|picture", name) and sm in (62, 72, 87):
            multiply, usual, narrowest = SHARES[math]
            assert kernel.main_loop[multiply] / kernel.main_loop.total() >= (narrowest if "x16" in name else usual), (
                name
            )


def test_nvccs_cubin_is_chosen_only_for_its_own_gpu_and_driver():
    """The simulator cannot run machine code, so nothing may be timed."""
    from_toolkit("bin/nvcc")
    for board, settings, image in [
        ("orin", "driver=99000,takes_real_cubins=1,no_compiler=1", "cubin for sm_87"),
        ("orin", "driver=99000", "PTX"),
        ("orin", "driver=99000,takes_real_cubins=1,sm=86", "PTX"),
        ("orin", "driver=10020,takes_real_cubins=1", "PTX"),
    ]:
        doctor = [BUILD / "tern", "doctor", "--tuning", "plain", "--cudnn", "off"]
        printed = run("tests/simulator/on", board, *doctor, TERN_SIMULATOR=settings)
        assert f"kernels from the {image}" in printed
