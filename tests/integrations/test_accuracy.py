"""tern-quantize and tern-evaluate, as the wheel installs them."""

import email
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tomllib
from conftest import (
    ACCEPTANCE,
    ROOT,
    colour_classifier,
    needs_acceptance,
    red_follower,
    red_square,
    save_model,
    with_path,
)
from onnx import helper
from PIL import Image, ImageOps


@pytest.fixture
def run(site):
    def call(command, *arguments, status=0):
        words = [sys.executable, site / "bin" / command, *map(str, arguments)]
        done = subprocess.run(words, env=with_path(site), capture_output=True, text=True, check=False)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return call


def save_photo(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_the_wheel_has_the_projects_extras_and_commands(site):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = email.message_from_string(next(site.glob("*.dist-info/METADATA")).read_text()).get_all("Requires-Dist")
    extras = project["optional-dependencies"].items()
    assert needs == project["dependencies"] + [f'{each}; extra == "{extra}"' for extra, all in extras for each in all]
    assert {path.name for path in (site / "bin").iterdir()} == project["scripts"].keys()


# ---- Evaluating ----

# The last label is 4 pixels out, so its IoU is 0.6. Each is 16 wide, in a photo of 64.
SQUARES = [(0, 0), (10, 10), (30, 30), (40, 44)]


def expect_three_exact_and_one_near(report):
    assert (report["photos"], report["backend"], report["mAP_large"]) == (4, "cpu", None)
    assert (report["mAP50"], report["mAP75"]) == pytest.approx((1, 76 / 101))


def test_yolos_labels(run):
    Path("set/labels/val").mkdir(parents=True)
    for number, (left, labelled) in enumerate(SQUARES):
        save_photo(f"set/images/val/{number}.PNG", red_square(left))
        Path(f"set/labels/val/{number}.txt").write_text(f"\ufeff1 {(labelled + 8) / 64} {28 / 64} 0.25 0.25\r\n\r\n")
    Path("set/labels/val/0.txt").write_text(f"1 0 {20 / 64} 0.25 {20 / 64} 0.25 {36 / 64}")  # An outline.
    Path("set/images/val/._0.png").write_text("macOS's")
    expect_three_exact_and_one_near(json.loads(run("tern-evaluate", red_follower(), "set", "--json")))
    for line, cause in ("1 8 28 16 16", "from 0 to 1"), ("7 0.5 0.5 0.1 0.1", "no class 7"), ("red 1 1 1 1", "red"):
        Path("set/labels/val/2.txt").write_text(f"\n{line}")
        message = run("tern-evaluate", red_follower(), "set", status=1)
        assert "line 2 of" in message and "2.txt" in message and cause in message


@pytest.mark.parametrize(
    ("name", "text"), [("data.yaml", "nc: 1\nnames: ['red']"), ("val/labels/classes.txt", "red\r\n")]
)
def test_yolos_classes_are_matched_by_name_and_key_points_are_passed_over(run, name, text):
    Path("set/val/labels").mkdir(parents=True)
    Path("set", name).write_text(text)
    for number, (left, labelled) in enumerate(SQUARES):
        save_photo(f"set/val/images/{number}.png", red_square(left))
        Path(f"set/val/labels/{number}.txt").write_text(f"0 {(labelled + 8) / 64} {28 / 64} 0.25 0.25 0.9 0.9")
    expect_three_exact_and_one_near(json.loads(run("tern-evaluate", red_follower(key_points=True), "set", "--json")))
    save_photo("set/train/images/0.png", red_square(0))
    assert "just one" in run("tern-evaluate", red_follower(), "set", status=1)


@pytest.mark.parametrize(("folders", "cause"), [(["train", "val", "test"], "just one"), (["1", "2", "3"], "from 0")])
def test_folders_that_only_look_like_the_classes(run, folders, cause):
    for folder in folders:
        save_photo(f"set/{folder}/0.png", red_square(0))
    assert cause in run("tern-evaluate", colour_classifier(), "set", status=1)


def test_cocos_annotations(run):
    def write(*categories):
        data = {"categories": [{"id": number, "name": name} for number, name in categories]}
        data["images"] = [{"id": 9 - i, "file_name": f"{i}.png", "width": 64, "height": 64} for i in range(4)]
        boxes = [[labelled, 20, 16, 16] for _, labelled in SQUARES]
        data["annotations"] = [{"image_id": 9 - i, "category_id": 17, "bbox": box} for i, box in enumerate(boxes)]
        Path("annotations").mkdir(exist_ok=True)
        Path("annotations/instances_val.json").write_text(json.dumps(data))
        return "annotations/instances_val.json"

    for number, (left, _) in enumerate(SQUARES):
        save_photo(f"val/{number}.png", red_square(left))
    for categories in [(17, "Red")], [(17, "red"), (20, "a")], [(3, "blau"), (17, "rot")]:
        expect_three_exact_and_one_near(json.loads(run("tern-evaluate", red_follower(), write(*categories), "--json")))
    assert "--labels" in run("tern-evaluate", red_follower(), write((17, "rot"), (20, "a")), status=1)
    assert run("tern-evaluate", red_follower(), write((17, "red")), "--backend", "cuda", status=4)


@pytest.mark.parametrize("folders", [("Red", "green", "blue"), ("0", "1", "2"), ("n01", "n02", "n03")])
def test_folders_of_classes(run, folders):
    for number, (folder, colour) in enumerate([(0, 0), (1, 1), (2, 2), (2, 0)]):
        save_photo(f"set/{folders[folder]}/{number}.jpg", np.tile(np.eye(3, dtype="u1")[colour] * 255, (20, 30, 1)))
    assert "top1       0.7500" in run("tern-evaluate", colour_classifier(), "set")
    Path("set/purple").mkdir()
    assert "is not one of the model's" in run("tern-evaluate", colour_classifier(), "set", status=1)


# ---- Quantising ----


def colour_photos():
    for number in range(18):
        save_photo(
            f"photos/{number:02}.png", np.tile(np.eye(3, dtype="u1")[number // 3 % 3] * (200 + number), (9, 9, 1))
        )
    return "photos"


def colour_network(outlier=1):
    """Its convolution has a fourth channel, which the classes ignore, but which sets the scale of the other three."""
    nodes = [helper.make_node("Conv", "xw", "c"), helper.make_node("Relu", "c", "r")]
    nodes += [helper.make_node("ReduceMean", "r", "s", axes=[2, 3], keepdims=0)]
    nodes += [helper.make_node("MatMul", "su", "b"), helper.make_node("Add", "sb", "t")]  # A residual stream.
    nodes += [helper.make_node("MatMul", "tv", "y")]
    w = np.float32([*np.eye(3), [outlier, 0, 0]])[..., None, None]
    weights = {"w": w, "u": np.eye(4, dtype="f") / 8, "v": 3 * np.eye(4, 3, dtype="f")}
    return save_model(nodes, {"x": (1, [1, 3, 8, 8])}, metadata={"names": "['red', 'green', 'blue']"}, **weights)


def test_a_classifier_is_quantised_but_for_its_stream_and_its_head(run, tern):
    assert "keeps 6 of 6 strong classes" in run("tern-quantize", colour_network(), colour_photos())
    graph = onnx.load("model-int8.onnx").graph
    makers = {name: node.op_type for node in graph.node for name in node.output}
    rounded = [(n.op_type, [makers.get(name) == "DequantizeLinear" for name in n.input]) for n in graph.node]
    expected = [("Conv", [True, True]), ("MatMul", [True, True]), ("Add", [False, False]), ("MatMul", [False, False])]
    assert [each for each in rounded if each[0] in ("Conv", "MatMul", "Add")] == expected
    assert tern.Classifier("model-int8.onnx")(Image.open("photos/04.png"))[0].label == "green"


def test_nothing_is_written_if_it_falls_apart(run):
    Path("model-int8.onnx").write_text("older")
    assert "nothing was written" in run("tern-quantize", colour_network(outlier=1e5), colour_photos(), status=1)
    assert Path("model-int8.onnx").read_text() == "older"
    assert sorted(path.name for path in Path().iterdir()) == ["model-int8.onnx", "model.onnx", "photos"]


def test_mistakes_name_their_cause(run):
    model, photos = colour_network(), colour_photos()
    assert "one of the inputs" in run("tern-quantize", model, photos, "--output", model, status=1)
    assert "at least 6 photos" in run("tern-quantize", model, "photos/00.png", status=1)
    assert "too few to judge by" in run("tern-quantize", model, *sorted(Path(photos).iterdir())[:6], status=1)
    Path("photos/03.png").write_text("nothing")
    assert "03.png" in run("tern-quantize", model, photos, status=1)


@needs_acceptance
def test_a_trained_detector_keeps_its_boxes(run):
    """Only views of the astronaut and the photographer are held out, and only those of the others calibrate."""
    Path("photos").mkdir()
    for number in range(18):
        name = ["chelsea.png", "coffee.jpg", "astronaut.jpg", "chelsea.png", "coffee.jpg", "camera.png"][number % 6]
        photo = Image.open(ACCEPTANCE / "images" / name)
        ImageOps.expand(photo, 20 * (number // 6)).save(f"photos/{number:02}.png")
    assert "Wrote" in run("tern-quantize", ACCEPTANCE / "models/yolox-nano.onnx", "photos", "--output", "8.onnx")
