"""Each head, on models whose outputs are written here, and on the trained detectors of the acceptance suite."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BACKEND, COMMAND
from models import floats, ints, model, node
from onnx import helper, numpy_helper
from PIL import Image

IMAGE = {"x": np.zeros((1, 3, 64, 64), "f")}
ACCEPTANCE = Path(os.environ.get("TERN_ACCEPTANCE", "../shared/acceptance"))


def giving(names=None, metadata=None, **outputs):
    """A model with these outputs. They depend on the image, so that the head is not folded away."""
    nodes = [node("ReduceMax", ["x"], ["peak"], keepdims=0), node("Mul", ["peak", "nought"], ["zero"])]
    for name, value in outputs.items():
        nodes += [node("Cast", ["zero"], [f"{name}.zero"], to=helper.np_dtype_to_tensor_dtype(value.dtype))]
        nodes += [node("Add", [f"{name}.zero", f"{name}.value"], [name])]
    constants = {f"{name}.value": value for name, value in outputs.items()} | {"nought": np.float32(0)}
    graph = model(nodes, IMAGE, constants, list(outputs))
    helper.set_model_props(graph, ({"names": names} if names else {}) | (metadata or {}))
    return graph


@pytest.fixture
def detect(tern):
    """The picture is 128x64, so its pixels are (2x, 2y - 32) of the model's; or (2x, 2y) if it lies in the corner."""
    Image.new("RGB", (128, 64)).save(tern.folder / "a.png")

    def run(graph, head, *options, status=0):
        arguments = [tern.save(graph), tern.folder / "a.png", "--head", head, "--backend", BACKEND, "--json"]
        if head == "decoded" and not graph.metadata_props:
            arguments += ["--prepare", "ultralytics"]
        printed = tern("detect", *arguments, *options, status=status)
        return printed if status else json.loads(printed)

    return run


def expect(found, *rows):
    np.testing.assert_allclose([[*d["box"], d["score"], d["class"]] for d in found], rows, atol=0.006)


# Centre, size, then three classes. The second overlaps the first by 0.6, and the third is the first in another class.
BOXES = floats(
    [20, 30, 16, 8, 0.1, 0.9, 0.8], [24, 30, 16, 8, 0, 0.7, 0], [20, 30, 16, 8, 0.6, 0, 0], [60, 50, 20, 9, 0, 0, 0.2]
)
FIRST, SECOND, THIRD = (24, 20, 56, 36, 0.9, 1), (32, 20, 64, 36, 0.7, 1), (24, 20, 56, 36, 0.6, 0)


def among(rows, count):
    table = np.zeros((1, count, rows.shape[1]), "f")
    table[0, 5 : 5 + 7 * len(rows) : 7] = rows
    return table


V8 = among(BOXES, 84).transpose(0, 2, 1)
V5 = among(np.insert(BOXES * (1, 1, 1, 1, 1.1, 1.1, 1.1), 4, 1 / 1.1, axis=1), 252)


@pytest.mark.parametrize(("head", "output"), [("yolov5", V5), ("yolov8", V8)])
def test_yolo(detect, head, output):
    graph = giving(y=output)
    expect(detect(graph, head), FIRST, THIRD)
    expect(detect(graph, head, "--agnostic"), FIRST)
    expect(detect(graph, head, "--overlap", 0.7, "--score", 0.1), FIRST, SECOND, THIRD, (100, 59, 128, 64, 0.2, 2))
    expect(detect(graph, head, "--classes", 1), THIRD)
    assert detect(graph, head, "--score", 0.95) == []


def test_boxes_that_reach_far_past_the_frame_overlap_as_they_are(detect):
    rows = floats([-100, 32, 320, 16, 0.9, 0, 0], [10, 32, 100, 16, 0.8, 0, 0])
    found = detect(giving(y=among(rows, 84).transpose(0, 2, 1)), "yolov8")
    expect(found, (0, 16, 120, 48, 0.9, 0), (0, 16, 120, 48, 0.8, 0))


def test_yolov4_with_its_boxes_apart(detect):
    corners = np.hstack([BOXES[:, :2] - BOXES[:, 2:4] / 2, BOXES[:, :2] + BOXES[:, 2:4] / 2]) / 64
    expect(
        detect(giving(boxes=among(corners, 252)[:, :, None], confs=among(BOXES[:, 4:], 252)), "yolov5"), FIRST, THIRD
    )


def test_yolox(detect):
    output = np.zeros((1, 64 + 16 + 4, 7), "f")
    output[0, 8 * 1 + 2] = 0.5, 0.25, np.log(2), 0, 0.5, 0.1, 0.8
    output[0, 64 + 4 * 1 + 3] = 0, 0.5, 0, np.log(0.5), 0.9, 1, 0
    expect(detect(giving(y=output), "yolox"), (80, 40, 112, 56, 0.9, 0), (24, 12, 56, 28, 0.4, 1))


def test_centernet_and_centertrack(detect):
    heat, sizes, offsets, moves = (np.zeros((1, channels, 16, 16), "f") for channels in (3, 2, 2, 2))
    heat[0, 2, 7, 5], heat[0, 2, 7, 6], heat[0, 0, 7, 6] = 0.9, 0.8, 0.5
    sizes[0, :, 7, 5], offsets[0, :, 7, 5], moves[0, :, 7, 5], sizes[0, :, 7, 6] = (4, 2), (0.5, 0.25), (1, -0.5), 1
    boxes = (28, 18, 60, 34, 0.9, 2), (44, 20, 52, 28, 0.5, 0)
    expect(detect(giving(a=heat, b=sizes, c=offsets), "centernet"), *boxes)
    for graph in giving(a=heat, b=offsets, c=sizes, d=moves), giving(tracking=moves, wh=sizes, hm=heat, reg=offsets):
        found = detect(graph, "centernet")
        expect(found, *boxes)
        assert found[0]["displacement"] == [8, -4]


CORNERS, SCORES, LABELS = floats([12, 26, 28, 34], [16, 26, 32, 34], [0, 0, 0, 0]), floats(0.9, 0.7, 0), ints(1, 1, 0)
TABLE = np.column_stack([CORNERS, SCORES, LABELS]).astype("f")


@pytest.mark.parametrize(
    "outputs",
    [
        {"y": TABLE[None]},
        {"y": np.insert(TABLE[:, [0, 1, 2, 3, 5, 4]], 0, 0, axis=1)},
        {"boxes": CORNERS, "labels": LABELS, "scores": SCORES},
        {"boxes": CORNERS, "classes": LABELS.astype("f"), "second": SCORES},
        {"boxes": CORNERS, "first": LABELS.astype("f"), "scores": SCORES},
        {"boxes": CORNERS, "labels": LABELS, "class_probabilities": SCORES},
        {"dets": TABLE[None, :, :5], "labels": LABELS[None]},
        {"count": ints([2]), "boxes": CORNERS[None], "scores": SCORES[None], "classes": LABELS[None].astype("i4")},
    ],
)
def test_decoded(detect, outputs):
    expect(detect(giving(**outputs), "decoded"), FIRST, SECOND)


def test_scores_and_classes_that_look_alike_are_not_guessed(detect):
    graph = giving(a=CORNERS, b=SCORES, c=LABELS.astype("f"))
    assert "does not say what that means" in detect(graph, "auto", status=3)
    expect(detect(graph, "decoded"), FIRST, SECOND)


def ending(graph, nodes, constants, outputs):
    """Adds nodes, and has the model give these outputs in place of its own."""
    graph.graph.node.extend(nodes)
    graph.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    for output, name in zip(graph.graph.output, outputs, strict=False):
        output.CopyFrom(helper.make_empty_tensor_value_info(name))
    del graph.graph.output[len(outputs) :]
    return graph


def test_a_yolox_that_decodes_itself_is_not_decoded_again(detect):
    rows = among(floats([20, 10, np.log(2), 0, 1, 0, 0.9]), 84)
    nodes = [node("Exp", ["logs"], ["cells"]), node("Mul", ["cells", "stride"], ["sizes"])]
    nodes += [node("Concat", ["centres", "sizes", "rest"], ["y"], axis=2)]
    graph = giving(centres=rows[..., :2], logs=rows[..., 2:4], rest=rows[..., 4:])
    assert "decoded already" in detect(ending(graph, nodes, {"stride": floats(8)}, ["y"]), "yolox", status=3)


def test_a_quantised_centernet_still_gets_its_sigmoid(detect):
    logits, sizes, offsets = (
        np.full((1, 1, 16, 16), -8, "f"),
        np.ones((1, 2, 16, 16), "f"),
        np.zeros((1, 2, 16, 16), "f"),
    )
    logits[0, 0, 7, 6] = 0
    nodes = [node("Conv", ["logits", "w"], ["raw"]), node("QuantizeLinear", ["raw", "step", "zero_level"], ["levels"])]
    nodes += [node("DequantizeLinear", ["levels", "step", "zero_level"], ["hm"])]
    constants = {"w": np.ones((1, 1, 1, 1), "f"), "step": np.array(0.125, "f"), "zero_level": np.array(0, "i1")}
    graph = ending(giving(logits=logits, wh=sizes, reg=offsets), nodes, constants, ["hm", "wh", "reg"])
    expect(detect(graph, "centernet"), (44, 20, 52, 28, 0.5, 0))


def test_decoded_rows_past_a_count_are_no_boxes(detect):
    graph = giving(table=TABLE)
    graph.graph.node.extend(
        [node("Greater", ["scores", "least"], ["kept"]), node("Compress", ["table", "kept"], ["y"], axis=0)]
    )
    graph.graph.node.append(node("Add", ["zero", "scores.value"], ["scores"]))
    graph.graph.initializer.extend(giving(scores=SCORES).graph.initializer[:1])
    graph.graph.initializer.append(helper.make_tensor("least", 1, [], [0.8]))
    graph.graph.output[0].name = "y"
    expect(detect(graph, "decoded"), FIRST)


def test_what_is_not_a_number_hides_no_box_and_is_none(detect):
    table = among(BOXES, 2100)
    table[0, 100:1500, 4:] = np.nan
    table[0, 1600] = [np.nan, 30, 16, 8, 0, 0, 0.99]
    expect(detect(giving(y=table.transpose(0, 2, 1)), "yolov8"), FIRST, THIRD)


def test_a_head_that_does_not_fit(detect):
    message = detect(giving(y=V5), "yolov8", status=3)
    assert all(text in message for text in ["N x (4 + classes) x boxes", "1x252x8", "The head 'yolov5'"])
    assert "The head 'yolov8'" in detect(giving(y=V8), "yolox", status=3)
    assert "No head fits" in detect(giving(y=np.zeros((1, 10), "f")), "centernet", status=3)


@pytest.mark.parametrize(
    "names",
    [
        """{0: 'a "b"', 1: "c's é", 2: '7'}""",
        r"""["a \"b\"", "c's \u00e9", "7"]""",
        r"""{"1": "c's é", "0": "a \"b\""}""",
        r"""('a \x22b"', 'c\'s \U000000e9', 7,)""",
    ],
)
def test_names_from_the_model(detect, names):
    assert [found["label"] for found in detect(giving(names, y=V8), "yolov8")] == ["c's é", 'a "b"']


def test_names_with_surrogates_and_names_that_are_cut_short(detect):
    assert detect(giving(r"""["a", "\ud83d\ude00"]""", y=V8), "yolov8")[0]["label"] == "\U0001f600"
    assert detect(giving("['a', 'b', 'c", y=V8), "yolov8")[0]["label"] == "class 1"


def test_labels_and_drawing(detect, tern):
    labels, drawn = tern.folder / "labels.txt", tern.folder / "drawn.png"
    labels.write_text("zéro\none\ntwo\n")
    assert detect(giving("['a']", y=V8), "yolov8", "--labels", labels, "--output", drawn)[0]["label"] == "one"
    picture = np.array(Image.open(drawn))
    assert picture[35, 40].any() and picture[10, 25].any() and not picture[28, 40].any() and not picture[50].any()
    labels.write_text("zero\none\n")
    assert "2 labels, but the model has 3" in detect(giving(y=V8), "yolov8", "--labels", labels, status=1)
    assert "must end in" in detect(giving(y=V8), "yolov8", "--output", "drawn.gif", status=2)


def test_a_pipe_from_gstreamer(tern):
    source = "gst-launch-1.0 -q videotestsrc num-buffers=5 ! video/x-raw,format=NV12,width=128,height=64 ! fdsink"
    command = [COMMAND, "detect", tern.save(giving(y=V8)), "-", "--head", "yolov8", "--frame", "nv12:128x64", "--json"]
    with subprocess.Popen(source.split(), stdout=subprocess.PIPE) as camera:
        lines = subprocess.check_output(command, stdin=camera.stdout).splitlines()
    assert len(lines) == 5
    for line in lines:
        expect(json.loads(line), FIRST, THIRD)


@pytest.mark.parametrize("settings", [{}, {"NO_EXPORT": "1"}, {"PLANES": "1"}, {"PLANES": "1", "NO_EXPORT": "1"}])
def test_the_camera_example_takes_the_newest_whole_frame(tern, settings):
    command = ["build/release/tests/camera", tern.save(giving(metadata={"task": "detect"}, y=V8)), "/dev/zero", "3"]
    printed = subprocess.check_output(command, text=True, env=os.environ | settings)
    assert printed.count("class 1, 90%: 24 20 56 36") == 3
    assert [line for line in printed.splitlines() if "frame" in line] == ["frame 1", "frame 5", "frame 9"]


def overlap(a, b):
    a, b = np.array(a), np.array(b)
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


@pytest.mark.skipif(not ACCEPTANCE.exists(), reason=f"{ACCEPTANCE} is not here")
@pytest.mark.parametrize("photo", ["astronaut.jpg", "camera.png", "chelsea.png", "coffee.jpg"])
@pytest.mark.parametrize(
    ("name", "head"), [("yolox-nano", "yolox"), ("yolov5n-fp16", "yolov5"), ("yolov8n-qdq", "yolov8")]
)
def test_trained_detectors_find_the_main_object(name, head, photo):
    (about,) = (each for each in json.loads((ACCEPTANCE / "models/manifest.json").read_text()) if each["name"] == name)
    files = [ACCEPTANCE / f"models/{name}.onnx", ACCEPTANCE / "images" / photo]
    command = ["build/release/tern", "detect", *files, "--head", head, "--backend", BACKEND, "--json"]
    command += ["--tuning", "rules", "--cudnn", "off"]
    main = about["detections"][photo][0]
    same = [found for found in json.loads(subprocess.check_output(command)) if found["class"] == main["class"]]
    assert overlap(same[0]["box"], main["box"]) >= 0.8
