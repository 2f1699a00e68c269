"""What `make cross` delivers, under qemu; and the library as firmware uses it, outside the checkout.

Run `make` first. Emulation shows that the code is right, and nothing about speed."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from cross import (
    ARM,
    BOARD,
    ROOT,
    STATIC,
    SYSROOT,
    TOOLCHAIN,
    build_firmware,
    expect_stock_board_binary,
    layers_model,
    qemu,
    run,
)

PI = ROOT / "build/raspberry-pi-5"
pytestmark = pytest.mark.usefixtures("cross_builds")


@pytest.mark.parametrize("name", ["tern", "tern-selftest"])
def test_commands_suit_a_stock_board(name):
    expect_stock_board_binary(BOARD / "usr/bin" / name)
    assert "no dynamic section" in run(f"{ARM}readelf", "-d", STATIC / "usr/bin" / name)


@pytest.mark.parametrize("cpu", ["cortex-a57", "cortex-a76"])
def test_the_selftest_passes_on_neon(cpu):
    report = qemu(BOARD / "usr/bin/tern-selftest", "--backend", "cpu", "--thorough", cpu=cpu)
    assert "XNNPACK and NEON" in report
    assert ("conv, fp16" in report) == ("attention, fp16" in report) == (cpu == "cortex-a76")


def test_the_selftest_passes_with_i8mm():
    assert "8-bit matrices" in qemu(BOARD / "usr/bin/tern-selftest", "--backend", "cpu", cpu="max")


@pytest.mark.parametrize("cpu", ["cortex-a57", "cortex-a76"])
def test_the_unit_tests_pass_on_neon(cpu, monkeypatch):
    run("cmake", "--build", "build/aarch64", "--target", "tern_emulated_tests")
    monkeypatch.setenv("TERN_TEST_BACKEND", "cpu")
    monkeypatch.setenv("TERN_TEST_SHARE", "8")
    report = qemu("build/aarch64/tests/emulated/tern_emulated_tests", cpu=cpu)
    assert set(re.findall("# SKIP (.*)", report)) <= {
        "the simulator is not cross-built",
        "this needs a PC with a core 1",
    }


@pytest.mark.parametrize(
    ("quantized", "kernels"),
    [
        (False, ["fp16 winograd 4x4", "fp16 blocks", "fp16 panels"]),
        (True, ["8-bit panels", "8-bit blocks", "8-bit panels"]),
    ],
)
def test_an_a76_gets_the_narrow_kernels(tmp_path, quantized, kernels):
    command = [
        "plan",
        layers_model(tmp_path / "m.onnx", quantized),
        "--backend",
        "cpu",
        "--precision",
        "fp16",
        "--json",
    ]
    steps = json.loads(qemu(BOARD / "usr/bin/tern", *command, cpu="cortex-a76"))["steps"]
    assert [step["kernel"] for step in steps if step["flops"]][1:4] == kernels


def test_an_a76_takes_activations_near_the_top_of_fp16(tmp_path):
    path, x = layers_model(tmp_path / "m.onnx", False), np.random.default_rng(0).uniform(3e4, 4e4, (1, 32, 16, 16))
    np.save(tmp_path / "x.npy", x.astype("f"))
    options = [
        "--backend",
        "cpu",
        "--precision",
        "fp16",
        "--input",
        tmp_path / "x.npy",
        "--output-dir",
        tmp_path / "out",
    ]
    qemu(BOARD / "usr/bin/tern", "run", path, *options, cpu="cortex-a76")
    (want,) = onnxruntime.InferenceSession(path).run(None, {"x0": x.astype("f")})
    np.testing.assert_allclose(np.load(next((tmp_path / "out").glob("*.npy"))), want, atol=5e-3 * np.abs(want).max())


def test_a_static_selftest_needs_no_libraries_and_takes_16_kib_pages():
    assert "PASSED" in qemu(
        "-p", 16384, STATIC / "usr/bin/tern-selftest", "--board", "raspberry-pi-5", sysroot="/absent"
    )


def test_a_tx2_is_known_by_its_device_tree_and_fails_without_its_gpu(tmp_path):
    (tmp_path / "proc/device-tree").mkdir(parents=True)
    (tmp_path / "proc/device-tree/compatible").write_bytes(b"nvidia,quill\0nvidia,tegra186\0")
    for library in ("lib", "lib64"):
        (tmp_path / library).mkdir()
        for file in (SYSROOT / "lib64").glob("*.so*"):
            shutil.copy(file, tmp_path / library)
    report = json.loads(qemu(BOARD / "usr/bin/tern-selftest", "--json", sysroot=tmp_path, status=1))
    assert report["board"] == "jetson-tx2"
    devices = [(c["backend"], c["result"], c["message"]) for c in report["checks"] if c["check"] == "device"]
    assert [device[:2] for device in devices] == [("cuda", "failed"), ("vulkan", "skipped"), ("cpu", "passed")]
    assert "no NVIDIA driver" in devices[0][2]
    assert "no Vulkan loader" in devices[1][2]


@pytest.mark.parametrize("library", [BOARD / "usr/lib/libtern.a", ROOT / "build/release/libtern.a"])
def test_the_library_exports_its_api_and_nothing_else(library):
    headers = "".join(path.read_text() for path in (ROOT / "runtime/include/tern").iterdir())
    declared = set(re.findall(r"\b(tern_\w+)\(", re.sub(r"/\*.*?\*/|typedef [^;{]*;", "", headers, flags=re.S)))
    assert set(re.findall(r"^\w+ \w (\w+)", run("nm", "-g", "--defined-only", library), re.M)) == declared
    assert not re.search(r" U (__aarch64_|_Z|__cxa_|__gxx)", run("nm", library))  # gcc 7 could not supply these.


def test_the_wheel_suits_a_stock_board(tmp_path):
    assert not list(BOARD.glob("*.whl"))  # JetPack 4's Python could not import it.
    shutil.unpack_archive(next(PI.glob("*-py3-none-linux_aarch64.whl")), tmp_path, "zip")
    expect_stock_board_binary(tmp_path / "tern_runtime/libtern_python.so")
    assert "tern_engine_run" in run(f"{ARM}objdump", "-T", tmp_path / "tern_runtime/libtern_python.so")


def test_packages(tmp_path):
    (tarball,) = PI.glob("*.tar.gz")
    contents = {}
    for deb in PI.glob("*.deb"):
        assert run("dpkg-deb", "-f", deb, "Architecture").strip() == "arm64"
        contents[run("dpkg-deb", "-f", deb, "Package").strip()] = run("dpkg-deb", "-c", deb)
        run("dpkg-deb", "-x", deb, tmp_path)
    for name, file in {"tern": "bin/tern-selftest", "tern-dev": "libtern.a", "tern-gstreamer": "libgsttern.so"}.items():
        assert [package for package, listing in contents.items() if file in listing] == [name]
    assert len(contents) == 3
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    with tarfile.open(tarball) as archive:
        assert files == {member.name.removeprefix("./") for member in archive if member.isfile()}
        assert {(member.uid, member.gid) for member in archive} == {(0, 0)}
    assert {"usr/bin/tern-selftest", "usr/lib/libtern.a", "usr/lib/systemd/system/tern-selftest.service"} <= files
    assert not [name for name in files if "cud" in name or "xnn" in name.lower()]
    notices = (tmp_path / "usr/share/doc/tern/THIRD-PARTY-NOTICES").read_text()
    assert all(f"= {name} =" in notices for name in ["XNNPACK", "pthreadpool", "cpuinfo", "nanopb", "stb", "libpng"])


@pytest.mark.parametrize(
    ("delivery", "what", "target"),
    [
        (BOARD, "three back ends", 2.4),
        (ROOT / "build/jetson-orin-nano-small", "CUDA for an Orin", 1.7),
        (ROOT / "build/jetson-tx2-small", "CUDA for a TX2", 1.7),
        (STATIC, "the CPU alone", 1.0),
    ],
)
def test_firmware_from_the_package(tmp_path, models, capsys, delivery, what, target):
    with tarfile.open(next(delivery.glob("*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "root")
    firmware = build_firmware(tmp_path, TOOLCHAIN, f"-Dtern_DIR={tmp_path}/root/usr/lib/cmake/tern", *models)
    expect_stock_board_binary(firmware)
    assert re.match(r"500 control steps, and [1-9]\d* frames on cpu", qemu(firmware))
    run(f"{ARM}strip", firmware)
    size = (firmware.stat().st_size - sum(Path(option.split("=")[1]).stat().st_size for option in models)) / 1e6
    with capsys.disabled():
        print(f"\nThe firmware example with {what}: {size:.2f} MB, against a target of {target}")
    assert size <= target


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", "build/release", "--prefix", prefix)
    return prefix


def test_firmware_with_a_tx2s_own_gcc_and_cmake(tmp_path, models):
    """conda-forge has gcc 7 only for this machine, so it compiles the example here, but links nothing for the board."""
    run("tools/setup/conda", "old-cmake", "cmake=3.10.2")
    run("tools/setup/conda", "old-gcc", "gcc_impl_linux-64=7.5")
    old = ROOT / ".deps/conda"
    options = [
        f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/cmake/toolchains/aarch64.cmake",
        f"-Dtern_DIR={BOARD}/usr/lib/cmake/tern",
    ]
    assert "500 control" in qemu(build_firmware(tmp_path, *options, *models, cmake=old / "old-cmake/bin/cmake"))
    gcc = next(old.glob("old-gcc/bin/x86_64-*-gcc"))
    generated = tmp_path / "build/tern_models/firmware"
    sources = [tmp_path / "source/main.c", *generated.glob("*.c")]
    run(gcc, "-c", "-Wall", "-Werror", f"-I{BOARD}/usr/include", f"-I{generated}", *sources, cwd=tmp_path)


def test_cpp_firmware_with_pkg_config_and_an_xnnpack_of_its_own(tmp_path, installed, models):
    source = tmp_path / "main.cpp"
    source.write_text("""
        #include <tern/vision.h>
        extern "C" int xnn_initialize(void *) { return 1; }
        extern "C" bool cpuinfo_initialize() { return false; }
        int main(int, char **argv) {
            tern_model *model;
            tern_engine *engine;
            return tern_model_load_file(argv[1], &model, nullptr) ||
                   tern_engine_create(model, nullptr, &engine, nullptr);
        }""")
    flags = run("pkg-config", "--cflags", "--libs", installed / "lib/pkgconfig/tern.pc").split()
    run("g++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", source, *flags, "-o", tmp_path / "main")
    run(tmp_path / "main", models[1].split("=")[1])


def test_firmware_from_the_installed_package(tmp_path, installed, models):
    assert "500 control steps" in run(build_firmware(tmp_path, f"-DCMAKE_PREFIX_PATH={installed}", *models))


def test_firmware_links_with_musl(tmp_path, models):
    musl = Path(run("tools/setup/root", "--alone", "musl-arm64", "bookworm", "arm64", "musl-dev").strip()) / "usr"
    libraries = musl / "lib/aarch64-linux-musl"
    (libgcc,) = ROOT.glob(".deps/conda/aarch64/lib/gcc/*/*/libgcc.a")
    headers = "-nostdlibinc", f"-I{musl}/include/aarch64-linux-musl", f"-I{BOARD}/usr/include"
    objects = [libraries / "crt1.o", libraries / "crti.o", BOARD / "usr/lib/libtern.a", libraries / "libc.a", libgcc]
    options = "--target=aarch64-linux-musl", "-static", "-nostdlib", "-fuse-ld=lld"
    run("clang", *options, *headers, "examples/minimal.c", *objects, libraries / "crtn.o", "-o", tmp_path / "minimal")
    assert "1568 values" in qemu(tmp_path / "minimal", models[1].split("=")[1], sysroot="/absent")


def test_the_gpu_kernels_and_the_packages_repeat_bit_for_bit(tmp_path):
    for ptx in ROOT.glob("build/aarch64/cuda/*.ptx"):
        assert ptx.read_bytes() == (ROOT / "build/release/cuda" / ptx.name).read_bytes()
    run("tools/ship/deliver", "build/aarch64", tmp_path)
    packages = [*tmp_path.glob("tern*")]
    assert len(packages) == 3
    for package in packages:
        assert package.read_bytes() == (BOARD / package.name).read_bytes(), package.name
    assert bytes(ROOT) not in (BOARD / "usr/lib/libtern.a").read_bytes() + (BOARD / "usr/bin/tern").read_bytes()


def test_gcc_takes_the_kernels_for_x86():
    options = (
        "-fsyntax-only",
        "-Wall",
        "-Wextra",
        "-Wshadow",
        "-Werror",
        "-D_GNU_SOURCE",
        "-DTERN_ISA=avx2",
        "-mavx2",
        "-mfma",
    )
    run("gcc", *options, "-Iruntime", "-Iruntime/include", *ROOT.glob("runtime/arch/*.c"))
