"""tern-selftest, and the commands that describe a board."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from models import model, node, noise, one
from onnx import numpy_helper

SELFTEST = "build/release/tern-selftest"
X = noise(2, 3)
PRIMITIVES = """conv conv_transpose deform_conv matmul functions_on_reals pool reduce softmax normalize scan copy pad
gather scatter resize grid_sample roi_align deform_psroi_pool topk nms compact detector classifier dcn_block""".split()  # noqa: SIM905


def selftest(*options, program=SELFTEST, on=None, **environment):
    """Gives the checks by back end and name. No Vulkan driver is found unless the test names one."""
    command = [*(["tests/simulator/on", on] if on else []), program, "--json", *map(str, options)]
    environment = os.environ | {"VK_ICD_FILENAMES": "/absent", "CUDA_VISIBLE_DEVICES": ""} | environment
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    report = json.loads(done.stdout)
    checks = {(check["backend"], check["check"]): check for check in report["checks"]}
    assert report["passed"] == (not failures(checks)) == (done.returncode == 0)
    return checks


def failures(checks):
    return {name: check["message"] for (_, name), check in checks.items() if check["result"] == "failed"}


def test_a_good_unit_passes_on_each_back_end():
    checks = selftest(on="tx2")
    for backend in ("cuda", "cpu"):
        assert all(checks[backend, name]["result"] == "passed" for name in [*PRIMITIVES, "wrong device refused"])
    assert checks["vulkan", "device"]["result"] == "skipped"
    assert not failures(checks)


def test_a_dead_gpu_fails_though_the_cpu_works():
    checks = selftest("--board", "jetson-tx2", on="tx2", TERN_SIMULATOR="failing_call=1,failure=100")
    assert list(failures(checks)) == ["device"]
    assert "found no GPU" in checks["cuda", "device"]["message"]
    assert checks["cpu", "conv"]["result"] == "passed"


def test_a_software_driver_does_not_pass_for_a_gpu():
    driver = subprocess.check_output(
        ["tools/setup/vulkan-driver", "lavapipe", "printenv", "VK_ICD_FILENAMES"], text=True
    )
    assert "software" in failures(selftest("--board", "android", VK_ICD_FILENAMES=driver.strip()))["device"]


def planted(fault, *options):
    return failures(
        selftest("--backend", "cpu", *options, program="build/release/tests/faulty-selftest", PLANTED_FAULT=fault)
    )


def test_a_wrong_kernel_fails():
    assert not planted("none")
    assert "resize" in planted("wrong")
    assert "matmul" not in planted("wrong")


def test_a_soak_sees_drift():
    assert not planted("none", "--soak", 1)
    assert ", 0 with changed" not in planted("unsteady", "--soak", 2)["soak 10 of 10"]
    assert ", 0 with changed" in planted("leaky", "--soak", 2)["soak 10 of 10"]


def data_set(folder, inputs, outputs):
    folder.mkdir()
    for kind, tensors in (("input", inputs), ("output", outputs)):
        for i, (name, value) in enumerate(tensors):
            onnx.save_tensor(numpy_helper.from_array(value, name), folder / f"{kind}_{i}.pb")


def check_model(path, *options):
    checks = selftest(path, "--model-only", "--backend", "cpu", *options)
    return checks["cpu", str(path)]


def test_a_policy_that_samples_its_actions_passes_a_soak(tern):
    path = tern.save(model([node("RandomNormalLike", "x", "n"), node("Add", "xn", "y")], {"x": X}))
    subprocess.run(["build/release/tern-selftest", path, "--record", "--backend", "cpu"], check=True)
    checks = selftest(path, "--model-only", "--backend", "cpu", "--soak", 1)
    assert {check["result"] for check in checks.values()} == {"passed"}


def test_a_models_own_data(tern):
    graph = model([node("Sub", ["a", "b"], ["y"])], {"a": X, "b": X})
    for value in graph.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    path, wide = tern.save(graph), noise(5, 3)
    data_set(tern.folder / "test_data_set_0", [("", X), ("", 3 * X)], [("", -2 * X)])
    data_set(tern.folder / "test_data_set_1", [("b", wide), ("a", 3 * wide)], [("y", 2 * wide)])
    assert check_model(path)["message"] == "2 data sets"
    data_set(tern.folder / "test_data_set_2", [("", X), ("", 0 * X)], [("", 1.01 * X)])
    assert "test_data_set_2: output 'y' has" in check_model(path)["message"]
    assert check_model(path, "--tolerance", 0.02)["result"] == "passed"
    assert check_model(path, "--data", tern.folder / "test_data_set_1")["message"] == "1 data set"


@pytest.mark.parametrize(
    ("inputs", "outputs", "text"),
    [
        ([("", X)], [("", 0 * X)], "was expected"),
        ([("", X * 1e-6)], [("", X * 1e-6)], "was expected"),  # Small values do not hide a wrong sign.
        ([("", X)], [("", np.full_like(X, np.nan))], "was expected"),
        ([("", X)], [("", -X.T)], "is 2x3, but 3x2 was expected"),
        ([("", X)], [], "output_0.pb"),
        ([], [("", -X)], "input_0.pb"),
        ([("", X)], [("", -X), ("", X)], "no such output"),
        ([("z", X)], [("", -X)], "is for 'z'"),
        ([("", X.astype("d"))], [("", -X)], "holds float64"),
    ],
)
def test_data_that_does_not_match(tern, inputs, outputs, text):
    data_set(tern.folder / "test_data_set_0", inputs, outputs)
    check = check_model(tern.save(one("Neg", X)[0]))
    assert check["result"] == "failed"
    assert text in check["message"]


def test_missing_or_damaged_data_is_no_pass(tern):
    path = tern.save(one("Neg", X)[0])
    assert "nothing to check" in check_model(path)["message"]
    data_set(tern.folder / "test_data_set_0", [("", X)], [("", -X)])
    shutil.copytree(tern.folder / "test_data_set_0", tern.folder / "test_data_set_2")
    assert "without gaps" in check_model(path)["message"]
    file = tern.folder / "test_data_set_0/output_0.pb"
    file.write_bytes(file.read_bytes()[:-3])
    assert "not a whole ONNX tensor" in check_model(path)["message"]


def test_recorded_data_is_onnxs_and_checks_another_back_end(tern):
    path = tern.save(one("Neg", X)[0])
    for _ in range(2):
        subprocess.run([SELFTEST, path, "--record", "--backend", "cpu"], check=True)
    x, y = (
        numpy_helper.to_array(onnx.load_tensor(tern.folder / f"test_data_set_1/{k}_0.pb")) for k in ("input", "output")
    )
    assert x.any()
    np.testing.assert_array_equal(y, -x)
    assert selftest(path, "--model-only", "--backend", "cuda", on="orin")["cuda", str(path)]["message"] == "2 data sets"


def test_recorded_tensors_keep_their_names(tern):
    path = tern.save(model([node("Neg", "x", "a"), node("Abs", "a", "y")], {"x": X}, {}, ["y", "y"]))
    subprocess.run([SELFTEST, path, "--record", "--backend", "cpu"], check=True)
    command = [SELFTEST, path, "--model-only", "--backend", "cpu"]
    subprocess.run(command, check=True)
    other = subprocess.run([*command, "--tensor", "a"], capture_output=True, text=True, check=False)
    assert other.returncode == 1
    assert "is for 'y'" in other.stdout


def test_version(tern):
    assert subprocess.check_output([SELFTEST, "--version"], text=True).split()[1] == tern("--version").split()[1]


def test_gpu_check(tern):
    trtexec, report = tern.folder / "trtexec", tern.folder / "report.md"
    trtexec.write_text(
        "#!/bin/sh\necho '[I] Latency: min = 1 ms, max = 9 ms, mean = 3 ms, median = 2.5 ms'\n"
        "echo '[I] H2D Latency: min = 1 ms, median = 1.5 ms'\n"
    )
    trtexec.chmod(0o755)
    command = ["tools/gpu-check", "--report", report, tern.save(one("Neg", X)[0], "a|b.onnx")]
    estimate = subprocess.check_output(["tools/bench/estimate", command[-1], "--json"])
    (tern.folder / "a|b.fp32.json").write_bytes(estimate)
    no_gpu = {"VK_ICD_FILENAMES": "/absent", "CUDA_VISIBLE_DEVICES": "", "PATH": f"{tern.folder}:{os.environ['PATH']}"}
    assert subprocess.run(command, check=False, env=os.environ | no_gpu).returncode == 1
    assert not report.exists()
    printed = subprocess.check_output(["tests/simulator/on", "xavier", *command], env=os.environ | no_gpu, text=True)
    assert "Ways tried: 3. Failures: 0." in printed
    rows = [line for line in report.read_text().splitlines() if line.startswith("|")]
    assert len(rows) == 2 + 2 + 3 * 2 + 2
    assert rows[3].startswith("| a\\|b.onnx | tern, cuda --cudnn off | fp32 | PASSED | 0.")
    assert rows[3].endswith(" | 0.03 (jetson-orin-nano) |")
    assert rows[-1] == "| a\\|b.onnx | trtexec | fp16 | not checked | 2.5 |  |"
    assert "Xavier simulator" in report.read_text()


def test_boards(tern):
    boards = {board["name"]: board for board in json.loads(tern("boards", "--json"))}
    assert boards["raspberry-pi-5"]["backends"][0] == "cpu"
    assert all(name in tern("boards") for name in boards)
    (tern.folder / "mine.ini").write_text(tern("boards", "jetson-tx2"))
    assert "jetson-tx2 (as asked for)" in tern("doctor", "--board", tern.folder / "mine.ini", "--backend", "cpu")
    assert "no built-in profile" in tern("boards", "toaster", status=2)


def test_doctor_knows_a_jetson_by_its_gpu():
    printed = subprocess.check_output(["tests/simulator/on", "xavier", "build/release/tern", "doctor"], text=True)
    if not os.path.exists("/proc/device-tree"):
        assert "jetson-xavier (from the GPU" in printed
    assert all(text in printed for text in ["driver of CUDA 11.4", "cuDNN 8.6.0", "takes cuda"])


def test_a_pc_can_tell_whether_a_model_fits(tern):
    graph = one("Relu", X)[0]
    graph.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"
    plan = ["plan", tern.save(graph), "--shape", "x=2x150000000", "--board"]
    assert "fits      in 75% of the limit of 3072 MiB" in tern(*plan, "jetson-tx2")
    assert "more than the limit" in tern(*plan, "jetson-nano", status=1)


def test_a_second_boot_compiles_and_tunes_nothing(tmp_path):
    options = "--backend", "cuda", "--cudnn", "off", "--cache", tmp_path / "cache"
    assert not failures(selftest(*options, on="orin"))
    before = (tmp_path / "cache").stat()
    assert not failures(selftest(*options, on="orin", TERN_SIMULATOR="no_compiler=1"))
    assert (tmp_path / "cache").stat().st_mtime_ns == before.st_mtime_ns
