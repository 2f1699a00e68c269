import copy
import ctypes
import pickle
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import (
    ACCEPTANCE,
    CAT,
    DETECTOR,
    PHOTO,
    ROOT,
    described,
    described_rtmdet,
    install,
    needs_acceptance,
    redness_detector,
    save_model,
    with_path,
)
from onnx import TensorProto, helper
from PIL import Image


def adder():
    nodes = [helper.make_node("Add", "xb", "y"), helper.make_node("NonZero", "x", "z")]
    return save_model(nodes, {"x": (1, ["n", 3]), "b": (1, [3])}, "yz")


X, B = np.float32([[0, 1, 2], [3, 0, 5]]), np.float32([10, 20, 30])


class Foreign:
    """Has nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("x", [X, X.astype("d"), np.asfortranarray(X), X.tolist(), Foreign(X), X.astype(">f4")])
def test_arrays_of_any_kind(tern, x):
    with tern.Engine(adder(), backend="cpu") as engine:
        for given in x, X, x:
            outputs = engine.run({"b": B, "x": given})
            assert np.array_equal(outputs["y"], X + B)
            assert np.array_equal(outputs["z"], np.nonzero(X))
        assert (engine.backend, engine.inputs) == ("cpu", {"x": (2, 3), "b": (3,)})


def test_constants(tern):
    assert np.array_equal(tern.Engine(adder(), constants={"b": B.tolist()}).run({"x": X})["y"], X + B)


def test_misuse_raises_and_the_engine_goes_on(tern):
    engine = tern.Engine(adder())
    with pytest.raises(tern.TernError, match="cannot be 2x2"):
        engine.run({"x": X[:, :2], "b": B})
    engine.run({"x": X, "b": B})
    for inputs in (
        {"x": X},
        {"x": X, "c": B},
        {"x": X[:, :2], "b": B},
        {"x": X.astype(int), "b": B},
        {"x": None, "b": B},
    ):
        with pytest.raises((ValueError, TypeError)):
            engine.run(inputs)
    with pytest.raises(TypeError):
        copy.copy(engine)
    assert np.array_equal(engine.run({"x": X, "b": B})["y"], X + B)
    engine.close()
    with pytest.raises(ValueError, match="closed"):
        engine.run({"x": X, "b": B})
    with pytest.raises(tern.TernError, match="absent"):
        tern.Engine("absent.onnx")


def test_threads_take_turns(tern):
    engine = tern.Engine(adder(), threads=1)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: engine.run({"x": X + i, "b": B})["y"][0, 0], range(400))
    assert list(results) == list(range(10, 410))


def test_an_error_survives_a_process_pool(tern):
    with pytest.raises(tern.TernError) as raised:
        tern.Engine("absent.onnx")
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (str(copied), copied.status) == (str(raised.value), raised.value.status)


def test_a_signal_handler_may_close_a_running_engine(tern):
    weights = np.eye(512, dtype="f")
    engine = tern.Engine(save_model([helper.make_node("MatMul", "xw", "y")], {"x": (1, [512, 512])}, w=weights))

    def run_for_ever():
        while True:
            assert np.array_equal(engine.run({"x": weights})["y"][7], weights[7])

    before = signal.signal(signal.SIGALRM, lambda *_: engine.close())
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(ValueError, match="closed"):
        run_for_ever()
    signal.signal(signal.SIGALRM, before)
    assert engine.backend is None


def test_the_file_may_be_overwritten_before_the_first_run(tern):
    def scaler(factor, path):
        return save_model([helper.make_node("Mul", "xw", "y")], {"x": (1, ["n", 3])}, path=path, w=B * factor)

    engine = tern.Engine(scaler(1, "model.onnx"))
    shutil.copyfile(scaler(2, "other.onnx"), "model.onnx")
    assert np.array_equal(engine.run({"x": X})["y"], X * B)


def test_what_can_fail_does_so_at_set_up(tern):
    with pytest.raises(tern.TernError, match="cuda"):
        tern.Engine(adder(), backend="cuda")
    with pytest.raises(tern.TernError, match="cuda"):
        tern.Detector(redness_detector(), backend="cuda")
    with pytest.raises(tern.TernError, match="NoSuchOperator"):
        tern.Engine(save_model([helper.make_node("NoSuchOperator", "x", "y")], {"x": (1, ["n"])}))
    segmenter = save_model([helper.make_node("Neg", "x", "y")], {"x": (1, [1, 3, 8, 8])})
    with pytest.raises(ValueError, match="not boxes"):
        tern.Detector(described(segmenter, "classes.onnx", "--head", "classes"))
    with pytest.raises(tern.TernError, match="cannot be 2x2"):
        tern.Engine(adder()).prepare({"x": (2, 2)})


def test_a_gpu_that_is_passed_over_is_a_warning(tern):
    with pytest.warns(RuntimeWarning, match="passed over"):
        detector = tern.Detector(redness_detector(), board="jetson-orin")
    assert "cuda" in detector.warnings[0]


RED = np.broadcast_to(np.uint8([255, 0, 0]), (64, 64, 3))


@pytest.mark.parametrize(
    ("pixels", "picture"),
    [
        ("rgb", RED),
        ("bgr", RED[..., ::-1]),
        ("bgra", np.full((64, 64, 4), [0, 0, 255, 9], np.uint8)),
        ("grey", RED[..., 0]),
        ("yuyv", np.tile(np.uint8([[81, 90], [81, 240]]), (64, 32, 1))),
        ("uyvy", np.tile(np.uint8([[90, 81], [240, 81]]), (64, 32, 1))),
    ],
)
def test_kinds_of_pixel(tern, pixels, picture):
    path = redness_detector()
    for (found,) in tern.Detector(path, pixels=pixels)(picture), tern.Detector(path)(picture, pixels):
        assert (found.label, found.box) == ("it's red", (16, 24, 48, 40))
        assert found.score > 0.98


def test_the_score_may_be_set(tern):
    detector = tern.Detector(redness_detector())
    assert len(detector(RED // 2)) == 1
    detector.score = 0.6
    assert detector(RED // 2) == []
    with pytest.raises(ValueError, match="score"):
        detector.score = 60


def test_an_open_size_and_more_boxes(tern):
    path = redness_detector(boxes=400, sides=("h", "w"), label='a "b"\\\né')
    with pytest.raises(tern.TernError, match="`size`"):
        tern.Detector(path)
    for most, expected in (None, 300), (400, 400):
        detector = tern.Detector(path, size=64, max_boxes=most)
        assert (len(detector(RED)), detector.overflowed) == (expected, expected < 400)
    assert detector.labels[1] == 'a "b"\\\né'


@needs_acceptance
def test_a_described_model_needs_no_options(tern):
    found = tern.Detector(described_rtmdet())(Image.open(ACCEPTANCE / "images/astronaut.jpg"))
    assert found[0].score == pytest.approx(0.812, abs=0.01)


def test_the_structs_are_those_of_the_headers(tern):
    library = tern._library
    names = ["Error", "Shape", "TensorInfo", "InputShape", "ConstantInput", "FrameLayout", "FrameInput", "Head"]
    names += [
        "Vision",
        "EngineOptions",
        "Device",
        "Buffer",
        "Stream",
        "EngineInfo",
        "Detection",
        "Preparation",
        "HeadInfo",
    ]
    names += ["SecondStage", "SecondStageInfo", "SecondResult", "Statistics", "TrackerOptions", "Sighting", "Track"]
    names += ["DecoderOptions", "DecoderInfo"]
    checks = ["#include <tern/decoder.h>", "#include <tern/track.h>"]
    for name in names:
        kind, own = getattr(library, name), "tern" + "".join(f"_{c.lower()}" if c.isupper() else c for c in name)
        facts = [f"offsetof({own}, {field}) == {getattr(kind, field).offset}" for field, _ in kind._fields_]
        facts.append(f"sizeof({own}) == {ctypes.sizeof(kind)}")
        checks += [f'_Static_assert({fact}, "");' for fact in facts]
    heads = tern.detector.HEADS.items()
    checks += [f'_Static_assert(TERN_HEAD_{name.upper()} == {number}, "");' for name, number in heads]
    command = ["clang", "-fsyntax-only", f"-I{ROOT}/runtime/include", "-xc", "-"]
    subprocess.run(command, input="\n".join(checks), text=True, check=True)


@needs_acceptance
def test_masks_key_points_and_rotated_boxes(tern):
    picture = np.zeros((400, 600, 3), np.uint8)
    masks = tern.Detector(ACCEPTANCE / "heads/segment_end2end.onnx")
    masks(np.zeros((700, 700, 3), np.uint8))
    (found,) = masks(picture)
    assert (found.label, found.mask.shape) == ("crate", (400, 600))
    assert found.mask.sum() == pytest.approx(45836, rel=0.05)
    points = tern.Detector(ACCEPTANCE / "heads/pose.onnx")(picture)[0].keypoints
    assert points[0] == pytest.approx([262.5, 127.1, 0.9], abs=1)
    assert tern.Detector(ACCEPTANCE / "heads/obb.onnx")(picture)[1].rotated[4] == pytest.approx(-0.7, abs=0.01)
    with pytest.raises(ValueError, match="uint8"):
        masks(picture / 255)


@needs_acceptance
def test_the_wheel_finds_the_cat(tern):
    assert tern.Detector(DETECTOR)(Image.open(PHOTO).convert("RGB"))[0].class_index == CAT


@needs_acceptance
def test_a_git_url_finds_the_cat(tmp_path):
    """It builds what is committed."""
    install(f"git+file://{ROOT}", tmp_path / "site")
    picture = f"PIL.Image.open({str(PHOTO)!r}).convert('RGB')"
    script = (
        f"import PIL.Image, tern_runtime; print(tern_runtime.Detector({str(DETECTOR)!r})({picture})[0].class_index)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script], env=with_path(tmp_path / "site"))) == CAT


def test_numpy_1_17(site):
    subprocess.run([ROOT / "tools/setup/conda", "old-numpy", "python=3.8", "numpy=1.17"], check=True)
    path = save_model([helper.make_node("Neg", ["x"], ["y"])], {"x": (TensorProto.FLOAT, [2])})
    script = (
        "import sys, numpy, tern_runtime\n"
        "print(numpy.__version__, tern_runtime.Engine(sys.argv[1]).run({'x': numpy.ones(2, 'f')})['y'])"
    )
    printed = subprocess.check_output(
        [ROOT / ".deps/conda/old-numpy/bin/python", "-c", script, path], env=with_path(site), text=True
    )
    assert re.fullmatch(r"1\.17\.\d \[-1\. -1\.\]\n", printed)
