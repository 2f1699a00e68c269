"""Builds from source with gcc, for aarch64: as the Yocto recipe does, and as part of a firmware's own project.

bitbake and Buildroot themselves are not run."""

import os
import re
import shutil
import subprocess
from hashlib import md5

import pytest
from cross import ROOT, TOOLCHAIN, build_firmware, expect_no_spills, qemu, run

(RECIPE,) = ROOT.glob("integrations/yocto/meta-tern/recipes-*/tern/*.bb")
VERSION = re.search(r"project\(tern VERSION ([\d.]+)", (ROOT / "CMakeLists.txt").read_text())[1]

# What cmake.bbclass and Poky's security flags give every recipe, here for a TX2 and a system with lib64.
FLAGS = (
    "-mcpu=cortex-a57+crc -fstack-protector-strong -O2 -D_FORTIFY_SOURCE=2 -pipe"
    " -Wformat -Wformat-security -Werror=format-security"
)
BITBAKE_OPTIONS = [
    "-GNinja",
    "-DCMAKE_INSTALL_PREFIX=/usr",
    "-DCMAKE_INSTALL_LIBDIR=lib64",
    "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=1",
    "-DFETCHCONTENT_FULLY_DISCONNECTED=ON",
    f"-DCMAKE_C_FLAGS={FLAGS}",
    f"-DCMAKE_CXX_FLAGS={FLAGS}",
]


def options_of_the_recipe(**variables):
    """With every PACKAGECONFIG but GStreamer, for which this toolchain has no pkg-config."""
    text = RECIPE.read_text()
    switches = re.findall(r'^PACKAGECONFIG\[(\w+)\] = "([^,]*),([^,"]*)', text, re.M)
    extra = re.sub(r"\$\{(\w+)\}", lambda name: variables[name[1]], re.search(r'EXTRA_OECMAKE \+= "(.*)"', text)[1])
    return [off if name == "gstreamer" else on for name, on, off in switches] + extra.split()


@pytest.fixture(scope="module")
def recipes_build(tmp_path_factory):
    """clang and glslang are replaced by programs that fail."""
    folder = tmp_path_factory.mktemp("yocto")
    run("tools/setup/conda", "aarch64", "gxx_impl_linux-aarch64=14.3", "sysroot_linux-aarch64=2.17")
    run("tools/ship/source-release", "build/release", folder)
    shutil.unpack_archive(folder / f"tern-{VERSION}.tar.gz", folder)
    (folder / "bin").mkdir()
    for name in "clang", "clang++", "glslang", "glslangValidator":
        (folder / "bin" / name).symlink_to("/bin/false")
    environment = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}", "DESTDIR": f"{folder}/image"}
    options = options_of_the_recipe(TERN_BOARD="jetson-tx2", systemd_system_unitdir="/lib/systemd/system")
    source, build = folder / f"tern-{VERSION}", folder / "build"
    run(
        "cmake",
        "-S",
        source,
        "-B",
        build,
        TOOLCHAIN,
        "-DTERN_TARGET_GCC=ON",
        *BITBAKE_OPTIONS,
        *options,
        env=environment,
    )
    run("cmake", "--build", build, "--target", "install", env=environment)
    return folder


def test_the_recipes_settings_give_a_selftest_that_passes(recipes_build):
    image = recipes_build / "image"
    assert "conv, fp16" in qemu(image / "usr/bin/tern-selftest", "--backend", "cpu", cpu="cortex-a76")
    assert "8-bit matrices" in qemu(image / "usr/bin/tern-selftest", "--backend", "cpu", cpu="max")
    assert (image / "lib/systemd/system/tern-selftest.service").exists()


def test_firmware_finds_the_library_in_the_systems_own_folder(recipes_build, tmp_path, models):
    package = f"-Dtern_DIR={recipes_build}/image/usr/lib64/cmake/tern"
    assert "500 control steps" in qemu(build_firmware(tmp_path, TOOLCHAIN, "-DTERN_TARGET_GCC=ON", package, *models))


def test_gcc_keeps_each_product_in_registers(recipes_build):
    """I8MM's tile takes all 32 registers, and gcc stores and loads one pair of them."""
    expect_no_spills(recipes_build / "build", i8mm_stack_accesses=2)


def test_the_recipes_are_for_this_release_and_pass_their_linter():
    assert RECIPE.stem == f"tern_{VERSION}"
    assert f"TERN_VERSION = {VERSION}\n" in (ROOT / "integrations/buildroot/package/tern/tern.mk").read_text()
    assert md5((ROOT / "LICENSE").read_bytes()).hexdigest() in RECIPE.read_text()
    # The project has no website, and the recipe is not for the build host.
    not_applicable = ["oelint.var.mandatoryvar.HOMEPAGE", "oelint.var.suggestedvar", "oelint.var.bbclassextend"]
    command = [
        "-m",
        "oelint_adv",
        "--quiet",
        "--release=scarthgap",
        *(f"--suppress={rule}" for rule in not_applicable),
    ]
    done = subprocess.run(
        ["tools/setup/python", "tests/shipping/requirements.txt", *command, RECIPE],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def test_firmware_from_a_git_url(recipes_build, tmp_path, models):
    """It leaves out the GPUs and the decoders, as a small firmware would."""
    repository = tmp_path / "tern"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, repository / name)
    git = ["git", "-C", repository, "-c", "user.name=tests", "-c", "user.email=tests@invalid"]
    for step in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "The working tree"]):
        run(*git, *step)
    offline = ["-C", ROOT / ".deps/sources.cmake", f"-DTERN_XNNPACK_OBJECT={recipes_build}/build/xnnpack.o"]
    options = [
        f"-DTERN_GIT_URL=file://{repository}",
        "-GNinja",
        TOOLCHAIN,
        "-DTERN_TARGET_GCC=ON",
        "-DTERN_WARNINGS_AS_ERRORS=ON",
    ]
    options += ["-DTERN_CUDA=OFF", "-DTERN_VULKAN=OFF", "-DTERN_DECODERS=OFF"]
    firmware = build_firmware(tmp_path, *options, *offline, *models)
    assert "500 control steps" in qemu(firmware)
    assert b"4-bit panels" not in firmware.read_bytes()
