"""A second stage in a detector's run, against two engines run by hand."""

import json

import numpy as np
import pytest
from conftest import BACKEND
from detectors import FOUND, yolov8
from models import ints, model, node, noise
from onnx import TensorProto, helper
from PIL import Image

CLASSES = 5
SCALE = 3  # The picture is this many times the detector's input.


def classifier(batch=1, channels_last=False, ending=(), rows=0, **metadata):
    """Each pixel of its crop has weights of its own, so a crop that is a pixel out gives other scores."""
    nodes = [node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3])]
    nodes += [node("Conv", ["planes", "w"], ["maps"], pads=[1] * 4), node("Relu", ["maps"], ["active"])]
    nodes += [node("Reshape", ["active", "flat"], ["row"]), node("MatMul", ["row", "v"], ["logits"])]
    nodes += ending or [node("Identity", ["logits"], ["y"])]
    constants = {"w": noise(4, 3, 3, 3) / 5, "flat": ints(rows, -1), "v": noise(4 * 12 * 16, CLASSES) / 15}
    graph = model(nodes, {"x": noise(1, 12, 16, 3) if channels_last else noise(1, 3, 12, 16)}, constants)
    if batch == "open":
        graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    helper.set_model_props(graph, metadata)
    return graph


@pytest.fixture
def picture(tern):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    image = Image.fromarray(pixels).resize((96 * SCALE, 64 * SCALE), Image.Resampling.NEAREST)
    image.save(tern.folder / "a.png")
    return image


@pytest.fixture
def detect(tern, picture):
    def run(second, *options, status=0):
        path = tern.save(second, "second.onnx") if hasattr(second, "graph") else second
        arguments = [tern.save(yolov8()), tern.folder / "a.png", "--then", path, "--backend", BACKEND, "--json"]
        printed = tern("detect", *arguments, *options, status=status)
        return printed if status else json.loads(printed)

    return run


def assert_as_by_hand(tern, picture, found, *options):
    for each in found:
        picture.crop([round(edge) for edge in each["box"]]).save(tern.folder / "crop.png")
        arguments = [tern.folder / "second.onnx", tern.folder / "crop.png", "--backend", "cpu", "--json", *options]
        best = json.loads(tern("classify", *arguments))[0]
        assert (each["then"]["class"], each["then"]["label"]) == (best["class"], best["label"])
        assert each["then"]["score"] == pytest.approx(best["score"], abs=1e-4)


SOFTMAX = [node("Softmax", ["logits"], ["y"])]
WHOLE_NORM = [node("ReduceL2", ["logits"], ["norm"]), node("Div", ["logits", "norm"], ["y"])]
KINDS = {
    "a batch of 1": {},
    "an open batch": {"batch": "open"},
    "an open batch that is reshaped to 1": {"batch": "open", "rows": 1},
    "channels last": {"batch": "open", "channels_last": True},
    "a norm of the whole batch": {"batch": "open", "ending": WHOLE_NORM},
    "its own softmax and names": {"ending": SOFTMAX, "names": str(dict(enumerate("abcde")))},
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_box_is_classified_as_its_crop_is(tern, picture, detect, kind):
    found = detect(classifier(**KINDS[kind]), "--then-boxes", 3)
    np.testing.assert_allclose([each["box"] for each in found], np.array(FOUND)[:, :4] * SCALE, atol=0.01)
    assert found[0]["then"]["score"] != found[1]["then"]["score"]
    assert "crops     16x12, stretch, antialiased" in tern.complaints
    assert_as_by_hand(tern, picture, found, "--fit", "stretch")


@pytest.mark.parametrize("fit", ["letterbox", "corner", "crop"])
def test_a_described_model_gets_its_own_preparation(tern, picture, detect, fit):
    options = ["--head", "none", "--fit", fit, "--crop", 0.8, "--padding", 90, "--order", "bgr", "--scale", 0.01]
    tern("describe", tern.save(classifier(), "plain.onnx"), *options, "--output", tern.folder / "second.onnx")
    assert_as_by_hand(tern, picture, detect(tern.folder / "second.onnx", "--then-boxes", 2))


def test_only_the_best_boxes_of_the_named_classes_get_a_crop(tern, picture, detect):
    first, second = detect(classifier(), "--then-boxes", 1)
    assert "then" in first and "then" not in second
    assert "raise --then-boxes" in tern.complaints
    first, second = detect(classifier(), "--then-boxes", 1, "--then-classes", "0,2")
    assert "then" not in first and "warning" not in tern.complaints
    assert_as_by_hand(tern, picture, [second], "--fit", "stretch")
    assert detect(classifier(), "--score", 0.99) == []


def test_the_weights_are_packed_once_and_a_gpu_takes_all_crops_together(tern):
    def plan(boxes, *options):
        second = tern.save(classifier("open"), "second.onnx")
        arguments = [tern.save(yolov8()), "--frame", "nv12:320x240", "--then", second, "--then-boxes", boxes, "--json"]
        planned = json.loads(tern("plan", *arguments, *options))
        return planned["weight_bytes"], sum(step["name"] == "maps" for step in planned["steps"])

    (few_bytes, few_layers), (many_bytes, many_layers) = plan(2, "--backend", "cpu"), plan(16, "--backend", "cpu")
    assert (few_layers, many_layers) == (2, 16) and many_bytes < few_bytes + 1000
    assert plan(16, "--board", "jetson-orin")[1] == 1


def test_a_node_of_either_model_may_be_kept_in_fp32(tern):
    def type_of_maps(*options):
        arguments = [tern.save(yolov8()), "--frame", "nv12:320x240", "--then", tern.save(classifier(), "second.onnx")]
        planned = json.loads(
            tern("plan", *arguments, "--board", "jetson-orin", "--precision", "fp16", "--json", *options)
        )
        return {step["type"] for step in planned["steps"] if step["name"] == "maps"}

    assert type_of_maps("--fp32", "t0.0") == {"float16"}
    assert type_of_maps("--fp32", "maps") == {"float32"}


def test_an_empty_slot_raises_no_flag(tern, picture, detect):
    """A run checks these integers for overflow, so it must not skip them and check junk."""
    ending = [
        node("Cast", ["logits"], ["whole"], to=TensorProto.INT64),
        node("Mul", ["whole", "whole"], ["squares"]),
        node("Cast", ["squares"], ["extra"], to=TensorProto.FLOAT),
        node("Add", ["logits", "extra"], ["y"]),
    ]
    assert_as_by_hand(tern, picture, detect(classifier(ending=ending)), "--fit", "stretch")


def test_what_cannot_be_a_second_stage_is_refused(tern, detect):
    two_inputs = model([node("Add", ["x", "b"], ["y"])], {"x": noise(1, 3, 4, 4), "b": noise(1)})
    assert "in the second stage, its model has 2 inputs" in detect(two_inputs, status=3)
    assert "a batch of 1 or any" in detect(model([node("Relu", "x", "y")], {"x": noise(2, 3, 4, 4)}), status=3)
    assert "random" in detect(classifier(ending=[node("RandomUniformLike", ["logits"], ["y"])]), status=3)
    assert "scores or an embedding" in detect(classifier(ending=[node("ArgMax", ["logits"], ["y"], axis=1)]), status=3)
    assert "in the second stage" in detect(classifier(ending=[node("Nonsense", ["logits"], ["y"])]), status=3)
    assert "class 3, which the detector lacks" in detect(classifier(), "--then-classes", 3, status=2)
    for ending in node("Identity", ["maps"], ["y"]), node("ReduceMax", ["logits"], ["y"], axes=[1]):
        assert "not a list of two or more scores" in detect(classifier(ending=[ending]), status=3)
    endless = classifier(ending=[node("Sub", ["logits"] * 2, ["zero"]), node("Div", ["logits", "zero"], ["y"])])
    assert "an infinity or a NaN for detection 0" in detect(endless, status=1)
