"""The aarch64 build as each board: its plans, its kernels' edge cases, and the board's own Python and GStreamer."""

import json
import shutil
from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime
import pytest
from cross import BOARD, ROOT, SYSROOT, expect_no_spills, layers_model, qemu, run
from layers import Graph
from onnx import helper, numpy_helper
from quantized import quantize

pytestmark = pytest.mark.usefixtures("cross_builds")
TERN, PI = BOARD / "usr/bin/tern", ROOT / "build/raspberry-pi-5"
CORES = {
    "neon": "cortex-a57",
    "neon, fp16": "a64fx",
    "neon, fp16, dotprod": "cortex-a76",
    "neon, fp16, dotprod, i8mm": "max",
}


@pytest.fixture(scope="module")
def detectors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectors")
    onnx.save(networks.yolov8n(64, 96), folder / "fp32.onnx")
    quantize(folder / "fp32.onnx", folder / "int8.onnx")
    return folder


@pytest.mark.parametrize(
    "profile",
    [path for path in sorted(ROOT.glob("boards/*.ini")) if path.stem != "generic"],
    ids=lambda path: path.stem,
)
def test_a_pc_plans_what_the_board_does(profile, detectors, tmp_path):
    """The board is given the profile's cores and features by its emulator, and not by the profile."""
    features = profile.read_text().partition("features = ")[2].partition("\n")[0]
    for model, precision in ("fp32.onnx", "fp32"), ("fp32.onnx", "fp16"), ("int8.onnx", "fp16"):
        command = ["plan", detectors / model, "--backend", "cpu", "--threads", 2, "--precision", precision, "--json"]
        planned = json.loads(run("build/release/tern", *command, "--board", profile.stem))
        real = json.loads(qemu(TERN, *command, cpu=CORES[features]))
        assert planned["steps"] == real["steps"]
        assert planned["total_bytes"] == real["total_bytes"]


def test_in_order_cores_give_xnnpack_all_but_winograds_layers(tmp_path):
    for folder in "lib", "lib64":
        (tmp_path / folder).symlink_to(SYSROOT / "lib64")
    for core in range(256):
        registers = tmp_path / f"sys/devices/system/cpu/cpu{core}/regs/identification"
        registers.mkdir(parents=True)
        (registers / "midr_el1").write_text("0x00000000410fd034\n")
    command = ["plan", layers_model(tmp_path / "m.onnx", False), "--backend", "cpu", "--json"]
    (tmp_path / "a53.ini").write_text("[board]\nbackends = cpu\n[cpu]\nfeatures = neon, in-order\n")
    for printed in (
        qemu(TERN, *command, cpu="cortex-a53", sysroot=tmp_path),
        run("build/release/tern", *command, "--board", tmp_path / "a53.ini"),
    ):
        kernels = [step["kernel"].split()[0] for step in json.loads(printed)["steps"] if step["flops"]]
        assert kernels == ["xnnpack", "winograd", "xnnpack", "xnnpack", "xnnpack"]


def test_a_soak_records_what_the_board_tells(tmp_path):
    for folder in "lib", "lib64":
        (tmp_path / folder).symlink_to(SYSROOT / "lib64")
    files = {
        "thermal/thermal_zone0/type": "CPU-therm",
        "thermal/thermal_zone0/temp": 61500,
        "devfreq/17000000.gp10b/cur_freq": 1300500000,
    }
    files |= {"thermal/thermal_zone1/type": "PMIC-Die", "thermal/thermal_zone1/temp": 100000}
    for name, value in files.items():
        (tmp_path / "sys/class" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys/class" / name).write_text(f"{value}\n")
    report = json.loads(
        qemu(BOARD / "usr/bin/tern-selftest", "--backend", "cpu", "--soak", 1, "--json", sysroot=tmp_path)
    )
    assert (report["checks"][-1]["celsius"], report["checks"][-1]["gpu_mhz"]) == (61.5, 1300.5)


def test_clang_keeps_each_product_in_registers():
    expect_no_spills(ROOT / "build/aarch64")


def on_an_a76(folder, model, image):
    """Gives the result in FP16, ONNX Runtime's, and the kernels."""
    onnx.save(model, folder / "m.onnx")
    np.save(folder / "x.npy", image.astype("f"))
    options = [folder / "m.onnx", "--backend", "cpu", "--precision", "fp16"]
    qemu(TERN, "run", *options, "--input", folder / "x.npy", "--output-dir", folder / "out", cpu="cortex-a76")
    steps = json.loads(qemu(TERN, "plan", *options, "--json", cpu="cortex-a76"))["steps"]
    (expected,) = onnxruntime.InferenceSession(folder / "m.onnx").run(None, {"images": image.astype("f")})
    return np.load(folder / "out/output_0.npy"), expected, [step["kernel"] for step in steps]


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 255), (177, 183), (3000, 3002), (0, 1e-3)])
def test_a_first_layer_keeps_small_differences_in_any_picture(tmp_path, low, high):
    """Its filters sum to 0, as those that find edges do."""
    weights = np.random.default_rng(0).standard_normal((16, 3, 3, 3)) / max(high - low, 0.1) ** 0.5
    g = Graph("relu")
    first = g.add(
        "Conv", "images", g.constant((weights - weights.mean((1, 2, 3), keepdims=True)).astype("f")), channels=16
    )
    model = g.model(20, 36, [g.add("Conv", g.activate(first), g.weights(16, 16, 1, 1))])
    actual, expected, kernels = on_an_a76(tmp_path, model, np.random.default_rng(1).uniform(low, high, (1, 3, 20, 36)))
    assert kernels[0] == "fp16 first layer"
    np.testing.assert_allclose(actual, expected, atol=5e-3 * np.abs(expected).max())


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("outlier", [1, 2e4, np.nan])
def test_a_large_tile_in_fp16_keeps_an_outlier_to_its_own_windows(tmp_path, stride, outlier):
    g = Graph("silu")
    inner = g.conv(g.linear_conv("images", 64), 64, 3, stride)
    image = np.random.default_rng(0).standard_normal((1, 3, 48, 48))
    image[0, 1, 13, 22] = outlier
    actual, expected, kernels = on_an_a76(tmp_path, g.model(48, 48, [g.linear_conv(inner, 8)]), image)
    assert "fp16 winograd 4x4" in kernels
    assert np.array_equal(np.isnan(actual), np.isnan(expected))
    assert np.nanmax(np.abs(actual - expected) / np.abs(expected).max(1, keepdims=True)) < 0.02


def test_a_dynamically_quantised_convolution_is_exact(tmp_path):
    levels = np.random.default_rng(0).integers(-63, 64, (16, 8, 3, 3), np.int8)
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["images"], ["q", "scale", "zero"]),
        helper.make_node("ConvInteger", ["q", "w", "zero"], ["y"], pads=[1, 1, 1, 1], strides=[2, 1]),
    ]
    image = np.random.default_rng(1).uniform(-1, 3, (1, 8, 9, 9))
    port = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, image.shape)
    graph = helper.make_graph(
        nodes, "dynamic", [port], [helper.make_empty_tensor_value_info("y")], [numpy_helper.from_array(levels, "w")]
    )
    actual, expected, _ = on_an_a76(
        tmp_path, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), image
    )
    assert np.array_equal(actual, expected)


@pytest.fixture(scope="module")
def old_debian():
    """Debian 11 is much like JetPack 5: Python 3.9, NumPy 1.19 and GStreamer 1.18."""
    packages = "python3-numpy", "gstreamer1.0-tools", "libgstreamer-plugins-base1.0-0"
    return Path(run("tools/setup/root", "bullseye-arm64", "bullseye", "arm64", *packages).strip())


def test_the_wheel_runs_with_the_boards_own_numpy(old_debian, tmp_path, models):
    shutil.unpack_archive(next(PI.glob("*.whl")), tmp_path, "zip")
    script = (
        "import sys, numpy, tern_runtime\n"
        "print(numpy.__version__, tern_runtime.Engine(sys.argv[1]).run({'x': numpy.ones((1, 48), 'f')})['y'].sum())"
    )
    libraries = ":".join(f"/usr/lib/aarch64-linux-gnu/{name}" for name in ("blas", "lapack"))
    settings = "-E", f"PYTHONPATH={tmp_path}", "-E", f"LD_LIBRARY_PATH={libraries}"
    assert qemu(
        *settings, old_debian / "usr/bin/python3", "-c", script, models[0].split("=")[1], sysroot=old_debian
    ).split() == ["1.19.5", "576.0"]


def test_the_element_loads_in_an_older_gstreamer(old_debian, tmp_path):
    settings = (
        "-E",
        "GST_REGISTRY_FORK=no",
        "-E",
        f"GST_REGISTRY={tmp_path}/registry",
        "-E",
        "GST_PLUGIN_SYSTEM_PATH=/absent",
        "-E",
        "LD_BIND_NOW=1",
    )
    plugins = f"--gst-plugin-path={PI}/usr/lib/aarch64-linux-gnu/gstreamer-1.0"
    assert "max-boxes" in qemu(
        *settings, old_debian / "usr/bin/gst-inspect-1.0", plugins, "terndetect", sysroot=old_debian
    )


def test_no_shader_spills_on_a_mobile_gpu(tmp_path):
    """A sample: `make bench-vulkan` takes whole networks."""
    g = Graph("silu")
    x = g.conv("images", 64, 3, 2)
    x = g.conv(g.depthwise(g.add("Add", x, g.conv(x, 64, 3)), 3, 2), 64, 3, 2)
    onnx.save(g.model(112, 112, [g.conv(x, 8)]), tmp_path / "m.onnx")
    run("cmake", "--build", "build/aarch64", "--target", "compile_shaders")
    printed = run("python3", "tools/bench/vulkan.py", "build/aarch64/tools/compile_shaders", tmp_path / "m.onnx")
    for kernel in "gemm_halves", "winograd_4x4", "depthwise_strips":
        assert f"| mali-g610 | {kernel} |" in printed
    assert "| videocore-7 | gemm_direct |" in printed
