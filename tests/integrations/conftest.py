"""The tests run outside the checkout, on what `make wheel gstreamer` leaves."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
ACCEPTANCE = (ROOT / os.environ.get("TERN_ACCEPTANCE", "../shared/acceptance")).resolve()
DETECTOR, PHOTO, CAT = ACCEPTANCE / "models/yolov8n-qdq.onnx", ACCEPTANCE / "images/chelsea.png", 15
needs_acceptance = pytest.mark.skipif(not ACCEPTANCE.exists(), reason="../shared/acceptance is not here")


def install(requirement, folder):
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, requirement], check=True)


def with_path(*folders):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install(max((ROOT / "build/release").glob("*.whl"), key=os.path.getmtime), folder)
    return folder


@pytest.fixture
def tern(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    return importlib.import_module("tern_runtime")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(nodes, inputs, outputs="y", metadata=None, path="model.onnx", **constants):
    """`inputs` maps names to a type and a shape."""
    declared = [helper.make_tensor_value_info(name, *about) for name, about in inputs.items()]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", declared, map(helper.make_empty_tensor_value_info, outputs), weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return Path(path).resolve()


def described(source, path, *options):
    subprocess.run([ROOT / "build/release/tern", "describe", source, *options, "--output", path], check=True)
    return Path(path).resolve()


def described_rtmdet():
    options = "--shape", "input=1x3x320x320", "--prepare", "rtmdet"
    return described(ACCEPTANCE / "detectors/rtmdet-nano-person.onnx", "rtmdet.onnx", *options)


def redness_detector(path="model.onnx", label="it's red", boxes=1, sides=(64, 64)):
    """Boxes over the middle of the frame, whose score is the frame's share of red there."""
    nodes = [
        helper.make_node("Slice", ["x", "starts", "ends"], ["middle"]),
        helper.make_node("ReduceMean", ["middle"], ["red"], keepdims=0),
        helper.make_node("Mul", ["red", "is_score"], ["score"]),
        helper.make_node("Add", ["score", "box"], ["y"]),
    ]
    row = {"is_score": np.float32([[[0, 0, 0, 0, 1, 0]]]), "box": np.float32([[[16, 24, 48, 40, 0, 1]] * boxes])}
    part = {"starts": [0, 0, 28, 28], "ends": [1, 1, 36, 36]}
    metadata = {"names": repr({0: "a", 1: label}), "author": "Ultralytics", "task": "detect", "end2end": "True"}
    return save_model(nodes, {"x": (1, [1, 3, *sides])}, metadata=metadata, path=path, **row, **part)


def colour_classifier(path="colours.onnx", names=("red", "green", "blue")):
    """Its logits follow the mean of each colour."""
    nodes = [helper.make_node("ReduceMean", "x", "m", axes=[2, 3], keepdims=0), helper.make_node("Mul", "mk", "y")]
    metadata = {"names": repr(dict(enumerate(names)))} if names else {}
    return save_model(nodes, {"x": (1, ["n", 3, 8, 8])}, metadata=metadata, path=path, k=np.float32(3))


def red_follower(path="follower.onnx", key_points=False):
    """A box of 16 by 16, around the middle of the red in a frame of 64 by 64. A key point is at that middle."""
    places = np.stack(np.meshgrid(np.arange(64) + 0.5, np.arange(64) + 0.5), -1).reshape(-1, 2).astype("f")
    spread = np.float32([[1, 0, 1, 0, 0, 0, 1, 0, 0], [0, 1, 0, 1, 0, 0, 0, 1, 0]])[:, : 9 if key_points else 6]
    offsets = np.float32([[[-8, -8, 8, 8, 0.9, 1, 0, 0, 0.75]]])[..., : spread.shape[1]]
    nodes = [
        helper.make_node("Slice", ["x", "starts", "ends"], ["plane"]),
        helper.make_node("Flatten", ["plane"], ["red"]),
        helper.make_node("ReduceSum", ["red"], ["total"]),
        helper.make_node("MatMul", ["red", "places"], ["moments"]),
        helper.make_node("Div", ["moments", "total"], ["middle"]),
        helper.make_node("MatMul", ["middle", "spread"], ["fields"]),
        helper.make_node("Add", ["fields", "offsets"], ["y"]),
    ]
    metadata = {"names": repr({0: "a", 1: "red"})}
    constants = {"starts": [0, 0], "ends": [1, 1], "places": places, "spread": spread, "offsets": offsets}
    plain = save_model(nodes, {"x": (1, [1, 3, 64, 64])}, metadata=metadata, path="plain.onnx", **constants)
    fields = "x1,y1,x2,y2,score,class" + (",scored-points:1" if key_points else "")
    return described(plain, path, "--fields", fields, "--units", "pixels", "--prepare", "ultralytics")


def red_square(left, top=20):
    frame = np.zeros((64, 64, 3), np.uint8)
    frame[top : top + 16, left : left + 16, 0] = 255
    return frame
