"""The simulator's tensor cores against the layouts in CuTe's headers, so that a kernel and the simulator cannot share a
mistake. Operands are dealt out to the lanes as CuTe says, and the result is collected likewise."""

import ast
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def cute():
    command = ["tools/setup/python", "tests/simulator/requirements.txt", "-c", "import sys; print(sys.path[1])"]
    packages = subprocess.check_output(command, text=True).strip()
    folder = Path(packages) / "cutlass_library/source/include/cute/atom"
    return "".join(
        (folder / f"{name}.hpp").read_text() for name in ["mma_traits_sm70", "mma_traits_sm80", "copy_traits_sm75"]
    )


def definition(cute, operation, member):
    base, body = re.search(rf"struct \w+_Traits<{operation}>\s*(?:: \w+<(\w+)>)?\s*{{(.*?)}};", cute, re.S).groups()
    own = re.search(rf"using {member}\s*=\s*(.*?);", body, re.S)
    if not own:
        return definition(cute, base, member)
    return own[1] if own[1].startswith("Layout") else re.search(rf"using {own[1]}\s*=\s*(.*?);", cute, re.S)[1]


def offsets(shape, stride):
    """A layout's value for each index. Its first mode varies fastest."""
    if isinstance(shape, int):
        return np.arange(shape) * stride
    result = np.zeros(1, int)
    for mode in zip(shape, stride, strict=True):
        result = np.add.outer(offsets(*mode), result).ravel()
    return result


def layout(cute, operation, member):
    """With a row for each thread, and a column for each of its values."""
    text = re.sub(r"Layout|Shape|Stride|_|\s", "", definition(cute, operation, member))
    modes = ast.literal_eval(text.replace("<", "(").replace(">", ",)"))
    shape, stride = modes if len(modes) == 2 else (modes[0], 1)
    if member == "ThrID":
        return offsets(shape, stride)
    return np.add.outer(offsets(shape[0], stride[0]), offsets(shape[1], stride[1]))


def in_pairs(small_integers, kind):
    halves = (small_integers.view(np.uint32) >> 16).astype(np.uint16) if kind == "bf16" else small_integers.astype("e")
    return halves.view(np.uint32)


def registers(kind, first, count):
    return "{" + ", ".join(f"%{kind}{first + i}" for i in range(count)) + "}"


@pytest.mark.parametrize(
    ("operation", "m", "n", "k", "board", "sm", "version"),
    [
        ("SM80_16x8x16_F32F16F16F32_TN", 16, 8, 16, "orin", 80, "7.0"),
        ("SM80_16x8x16_F32BF16BF16F32_TN", 16, 8, 16, "orin", 80, "7.0"),
        ("SM70_8x8x4_F32F16F16F32_TN", 8, 8, 4, "xavier", 72, "6.4"),
    ],
)
def test_mma(launch, cute, operation, m, n, k, board, sm, version):
    lanes, a_at, b_at, c_at = (layout(cute, operation, member) for member in ["ThrID", "ALayout", "BLayout", "CLayout"])
    kind = "bf16" if "BF16" in operation else "f16"
    a_words, b_words, c_words = a_at.shape[1] // 2, b_at.shape[1] // 2, c_at.shape[1]
    noise, words, wanted = (
        np.random.default_rng(0),
        np.zeros((128, 32), np.uint32),
        np.full((128, c_words), np.nan, "f"),
    )
    for first in range(128):  # Each product takes the first lane that is still free.
        if not np.isnan(wanted[first, 0]):
            continue
        a, b, c = (noise.integers(-9, 10, shape).astype("f") for shape in [(m, k), (n, k), (m, n)])
        words[first + lanes, :a_words] = in_pairs(a.ravel("F")[a_at], kind)
        words[first + lanes, 4 : 4 + b_words] = in_pairs(b.ravel("F")[b_at], kind)
        words[first + lanes, 8 : 8 + c_words] = c.ravel("F")[c_at].view(np.uint32)
        wanted[first + lanes] = (a @ b.T + c).ravel("F")[c_at]

    sums = registers("f", 0, c_words)
    body = "".join(f"ld.global.u32 %r{i}, [%own+{4 * i}]; ld.global.f32 %f{i}, [%own+{32 + 4 * i}];" for i in range(8))
    body += f"mma.sync.aligned.m{m}n{n}k{k}.row.col.f32.{kind}.{kind}.f32 {sums}, "
    body += f"{registers('r', 0, a_words)}, {registers('r', 4, b_words)}, {sums};"
    body += "".join(f"st.global.f32 [%own+{4 * i}], %f{i};" for i in range(c_words))
    assert np.array_equal(launch(body, words, board, sm, version).words[:, :c_words].view("f"), wanted)


def test_mma_of_levels(launch, cute):
    a_at, b_at, c_at = (
        layout(cute, "SM80_16x8x32_S32S8S8S32_TN", member) for member in ["ALayout", "BLayout", "CLayout"]
    )
    noise = np.random.default_rng(0)
    a, b, c = (noise.integers(-128, 128, shape) for shape in [(16, 32), (8, 32), (16, 8)])
    warp = np.zeros((32, 32), np.int32)
    warp[:, :4] = a.ravel("F")[a_at].astype(np.int8).view(np.int32)
    warp[:, 4:6] = b.ravel("F")[b_at].astype(np.int8).view(np.int32)
    warp[:, 6:10] = c.ravel("F")[c_at]

    sums = registers("r", 6, 4)
    body = "".join(f"ld.global.u32 %r{i}, [%own+{4 * i}];" for i in range(10))
    factors = f"{registers('r', 0, 4)}, {registers('r', 4, 2)}"
    body += f"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {sums}, {factors}, {sums};"
    body += f"st.global.v4.u32 [%own], {sums};"
    words = launch(body, np.tile(warp, (4, 1)).view(np.uint32), "orin", 80, "7.0").words
    assert np.array_equal(words[:32, :4].view(np.int32), (a @ b.T + c).ravel("F")[c_at])


@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(launch, cute, count):
    """CuTe's layouts number the bits that each lane points at, and those that it receives."""
    given, received = (layout(cute, f"SM75_U32x{count}_LDSM_N", member) for member in ["SrcLayout", "DstLayout"])
    words = np.zeros((128, 32), np.uint32)
    words[:, :4] = np.tile(given[:, ::32], (4, 1))
    outcome = launch(
        f"""ld.global.v4.u32 {registers("r", 0, 4)}, [%own];
        xor.b32 %r8, %t, 5; mad.lo.u32 %r8, %r8, 48, %base; st.shared.v4.u32 [%r8], {registers("r", 0, 4)}; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x{count}.shared.b16 {registers("r", 0, count)}, [%r8];
        st.global.v4.u32 [%own], {registers("r", 0, 4)};""",
        words,
    )
    assert np.array_equal(outcome.words[:, :count], np.tile(received[:, ::32], (4, 1)))


def test_ldmatrix_transposed(launch, cute):
    given, received = (layout(cute, "SM75_U16x8_LDSM_T", member) for member in ["SrcLayout", "DstLayout"])
    words = np.zeros((128, 32), np.uint32)
    words[:, :4] = np.tile(np.ascontiguousarray(given[:, ::16], np.uint16).view(np.uint32), (4, 1))
    outcome = launch(
        f"""ld.global.v4.u32 {registers("r", 0, 4)}, [%own];
        xor.b32 %r8, %t, 5; mad.lo.u32 %r8, %r8, 48, %base; st.shared.v4.u32 [%r8], {registers("r", 0, 4)}; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {registers("r", 0, 4)}, [%r8];
        st.global.v4.u32 [%own], {registers("r", 0, 4)};""",
        words,
    )
    assert np.array_equal(outcome.words[:, :4].copy().view(np.uint16), np.tile(received[:, ::16], (4, 1)))
