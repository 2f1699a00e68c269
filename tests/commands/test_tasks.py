"""Finding a model's head; masks, key points, rotated boxes and maps; and several pictures or a stream at once."""

import json
import subprocess

import numpy as np
import pytest
from conftest import BACKEND, COMMAND
from models import floats, model, node, noise, oracle
from onnx import numpy_helper
from PIL import Image
from test_detect import BOXES, FIRST, IMAGE, TABLE, THIRD, V5, V8, among, detect, expect, giving  # noqa: F401 (a fixture)

# ruff: noqa: F811 (each test takes that fixture)


def with_fields(*extras):
    """The boxes in YOLOv8's layout, with the same fields after each."""
    return among(np.hstack([BOXES, np.tile(floats(*extras), (4, 1))]), 84).transpose(0, 2, 1)


def through(graph, **outputs):
    """Replaces the outputs. Each is a list of the old ones, which may pass through an operator, and are joined."""
    del graph.graph.output[:]
    for name, parts in outputs.items():
        graph.graph.node.extend(node(op, [part], [f"{part}.{op}"]) for op, part in parts)
        graph.graph.node.append(node("Concat", [f"{part}.{op}" for op, part in parts], [name], axis=1))
        graph.graph.output.add(name=name)
    return graph


def logit(shares):
    return np.log((shares + 1e-9) / (1 - shares)).astype("f")


def test_metadata_settles_a_head(detect):
    expect(detect(giving(metadata={"task": "detect"}, y=V8), "auto"), FIRST, THIRD)
    assert "--head" in detect(giving(y=V8), "auto", status=3)
    assert "tern classify" in detect(giving(metadata={"task": "classify"}, y=noise(1, 9)), "auto", status=3)


POSE = {"task": "pose", "kpt_shape": "[2, 3]"}
POINTS = 20, 30, 0.75, 90, 20, 0.25
PLACED = [[40, 28, 0.75], [128, 8, 0.25]]


@pytest.mark.parametrize("head", ["auto", "yolov8"])
def test_key_points(detect, head):
    found = detect(giving(metadata=POSE, y=with_fields(*POINTS)), head)
    expect(found, FIRST, THIRD)
    assert found[0]["keypoints"] == PLACED
    assert "keypoints" not in detect(giving(metadata=POSE, y=with_fields(*POINTS)), head, "--classes", 3)[0]


@pytest.mark.parametrize("end_to_end", [False, True])
def test_masks(detect, tern, end_to_end):
    """The first prototype is positive left of the model's column 20, which halves the first box."""
    prototypes = np.ones((1, 2, 16, 16), "f")
    prototypes[0, 0, :, 5:] = -1
    y = np.hstack([TABLE, np.tile(floats(2, 0), (3, 1))])[None] if end_to_end else with_fields(2, 0)
    found = detect(
        giving(metadata={"task": "segment"}, y=y, protos=prototypes), "auto", "--output", tern.folder / "drawn.png"
    )
    expect(found[:1], FIRST)
    assert found[0]["area"] == 16 * 16
    drawn = np.array(Image.open(tern.folder / "drawn.png"))
    assert drawn[33, 30].any()
    assert not drawn[33, 50].any()


def test_rotated_boxes(detect):
    """The second crosses the first, and the third nearly covers it."""
    rows = floats([32, 32, 40, 4, 0.9, 0.7], [32, 32, 40, 4, 0.8, -0.7], [33, 33, 40, 4, 0.7, 0.72])
    graph = giving(metadata={"task": "obb"}, y=among(rows, 84).transpose(0, 2, 1))
    found = detect(graph, "auto")
    np.testing.assert_allclose([d["rotated"] for d in found], [[64, 32, 80, 8, 0.7], [64, 32, 80, 8, -0.7]], atol=0.01)
    assert len(detect(graph, "auto", "--overlap", 1)) == 3
    stretched = detect(graph, "auto", "--fit", "stretch")[0]["rotated"]
    assert stretched[4] == pytest.approx(np.arctan(np.tan(0.7) / 2), abs=1e-3)


CENTRED, SHARES = floats([0.5, 0.5, 0.25, 0.5], [0.1, 0.1, 0.1, 0.1])[None], floats([0.05, 0.9, 0.05], [0, 0, 1])[None]
QUERY = 48, 16, 80, 48, 0.9, 1


def test_detrs(detect):
    table = np.concatenate([CENTRED, floats([0.9, 1], [0, 0])[None]], 2)
    for head in "auto", "decoded":
        expect(detect(giving(metadata={"task": "detect", "head": "RTDETRDecoder"}, y=table), head), QUERY)
    expect(detect(giving(logits=logit(SHARES * floats([1], [0])), pred_boxes=CENTRED), "rtdetr"), QUERY)
    expect(detect(giving(logits=np.log(SHARES + 1e-9), pred_boxes=CENTRED), "detr"), QUERY)
    assert "'rtdetr' or 'detr'" in detect(giving(logits=SHARES, pred_boxes=CENTRED), "auto", status=3)


def test_ssd(detect):
    corners = np.tile(floats(0.375, 0.25, 0.625, 0.75), (1, 3, 1))
    shares = floats([0.05, 0.9, 0.05], [0.2, 0.8, 0], [1, 0, 0])[None]
    graph = through(giving(a=np.log(shares + 1e-9), b=corners), scores=[("Softmax", "a")], boxes=[("Identity", "b")])
    expect(detect(graph, "ssd"), QUERY)


def test_maps(detect):
    scores = np.zeros((1, 3, 16, 16), "f")
    scores[0, 2, :, 12:] = 1
    assert [(d["class"], d["area"]) for d in detect(giving(y=scores), "classes")] == [(0, 96 * 64), (2, 32 * 64)]
    assert detect(giving(y=scores[:, 2] * 3 + 2), "depth") == [{"least": 2, "most": 5}]


def test_several_pictures_of_several_sizes(tern):
    path, pictures = tern.save(giving(metadata={"task": "detect"}, y=V5)), [tern.folder / f"{i}.png" for i in range(3)]
    for picture, size in zip(pictures, [(128, 64), (64, 32), (64, 256)], strict=True):
        Image.new("RGB", size).save(picture)
    options = "--json", "--backend", BACKEND
    together = tern("detect", path, *pictures, *options, "--output", tern.folder / "drawn").splitlines()
    assert together == [tern("detect", path, picture, *options).strip() for picture in pictures]
    assert Image.open(tern.folder / "drawn/0001-1.png").size == (64, 32)


def test_drawing_on_a_stream(tern):
    command = [
        COMMAND,
        "detect",
        tern.save(giving(metadata={"task": "detect"}, y=V5)),
        "-",
        "--frame",
        "grey:128x64",
        "--json",
        "--output",
        "-",
    ]
    done = subprocess.run(command, input=bytes([77]) * 128 * 64 * 2, capture_output=True, check=True)
    frames = np.frombuffer(done.stdout, np.uint8).reshape(2, 64, 128, 3)
    assert (frames[:, 60] == 77).all()
    assert (frames[1, 35, 40] != 77).any()
    expect(json.loads(done.stderr.splitlines()[0]), FIRST, THIRD)


def test_run_takes_a_picture(tern):
    Image.new("RGB", (9, 5), (255, 0, 51)).save(tern.folder / "a.PNG")
    inputs = {"gain": floats(2), "x": noise(1, 3, 4, 4)}
    graph = model([node("Mul", ["x", "gain"], "y")], inputs)
    (y,) = tern.run(graph, {"gain": floats(2)}, "--input", f"x={tern.folder}/a.PNG")
    np.testing.assert_allclose(y[0, :, 1, 1], [2, 0, 0.4], atol=1e-5)


def test_a_bad_picture_does_not_end_a_batch(tern):
    pictures = [tern.folder / name for name in ("absent.png", "good.png", "cut.png", 'also "good".png')]
    for picture in pictures[1:]:
        Image.new("RGB", (128, 64)).save(picture)
    pictures[2].write_bytes(pictures[2].read_bytes()[:60])
    printed = tern.printed("detect", tern.save(giving(y=V5)), *pictures, "--head", "yolov5", "--json")
    files = [found and found[0]["file"] for found in map(json.loads, printed.splitlines())]
    assert files == [None, str(pictures[1]), None, str(pictures[3])]
    assert "2 of the 4 pictures" in tern("detect", tern.folder / "model.onnx", *pictures, "--head", "yolov5", status=1)


def test_one_picture_is_drawn_into_a_folder(tern):
    Image.new("RGB", (128, 64)).save(tern.folder / "a.png")
    tern("detect", tern.save(giving(y=V5)), tern.folder / "a.png", "--head", "yolov5", "--output", tern.folder / "out")
    assert Image.open(tern.folder / "out/0000-a.png").size == (128, 64)


@pytest.mark.parametrize("ending", [["Sigmoid"], ["Softmax", "QuantizeLinear", "DequantizeLinear"]])
def test_probabilities_get_no_softmax(tern, ending):
    logits = np.full((1, 1000), -3.5, "f")
    logits[0, 7] = 4
    graph, names = giving(logits=logits), ["logits", *ending]
    for source, op in zip(names, ending, strict=False):
        graph.graph.node.append(node(op, [source, *(["step"] if "Linear" in op else [])], [op]))
    graph.graph.initializer.append(numpy_helper.from_array(np.float32(1 / 255), "step"))
    graph.graph.output[0].name = ending[-1]
    Image.new("RGB", (9, 9)).save(tern.folder / "a.png")
    best = json.loads(tern("classify", tern.save(graph), tern.folder / "a.png", "--json"))[0]
    assert best["score"] == pytest.approx(oracle(graph, IMAGE)[0].max(), abs=1e-4)
