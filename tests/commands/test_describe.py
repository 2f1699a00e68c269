"""Writing a model's description, and obeying it."""

import ast
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import BACKEND
from detectors import FOUND, HEIGHT, WIDTH, Distances
from models import floats, model, node
from PIL import Image
from test_detect import expect, giving

# As release 0.3 writes it. It must stay readable.
FORMAT_1 = """[description]
format = 1

[head]
family = decoded
fields = score,y1,x1,y2,x2/class
units = shares
columns = last
nms = no

[inputs]

[picture]
size = 64x64
bits = 8
fit = stretch
crop = 1
padding = 0
order = bgr
scale = 1
mean = 1,2,3
std = 1,1,0.5
shrink = bilinear
"""
OUTPUTS = {"a": floats([0.9, 0.25, 0.5, 0.75, 1]), "b": floats(2)}
BOX = 48, 16, 96, 48, 0.9, 2


@pytest.fixture
def detect(tern):
    Image.new("RGB", (WIDTH, HEIGHT)).save(tern.folder / "a.png")

    def run(path, *options, status=0):
        printed = tern("detect", path, tern.folder / "a.png", "--backend", BACKEND, "--json", *options, status=status)
        return printed if status else json.loads(printed)

    return run


def described(tern, graph, *options):
    tern("describe", tern.save(graph), *options, "--output", tern.folder / "described.onnx")
    return tern.folder / "described.onnx"


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_format_1_opens(tern, detect, line_end):
    text = FORMAT_1.replace("\n", line_end).replace("fit = stretch", "FIT = Stretch ; a comment")
    expect(detect(tern.save(giving(metadata={"tern.description": text}, **OUTPUTS))), BOX)


def test_what_is_written_is_format_1(tern):
    options = "--fields score,y1,x1,y2,x2/class --units shares --head decoded --prepare rtdetr --order bgr --scale 1"
    path = described(tern, giving(**OUTPUTS), *options.split(), "--mean", "1,2,3", "--std", "1,1,0.5")
    assert metadata_of(path)["tern.description"] == FORMAT_1


def test_a_described_model_needs_no_options(tern, detect):
    net = Distances(0)
    net.inputs["gain"] = np.zeros((1, 2), "f")
    scores = net.op("Mul", net.scores, net.op("ReduceSum", "gain"))
    graph = net.giving({"author": "a robot", "names": "['old']"}, y=net.join(net.corners(), scores))
    for axis in 0, 2, 3:
        graph.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"open{axis}"
    (tern.folder / "labels").write_text('a\n"b" \\ é\nc\n')
    options = "--shape", f"x=1x3x{HEIGHT}x{WIDTH}", "--constant", "gain=0.25,0.75", "--prepare", "rtmdet"
    path = described(tern, graph, *options, "--labels", tern.folder / "labels")
    found = detect(path)
    expect(found, *FOUND)
    assert found[0]["label"] == '"b" \\ é'
    assert "mean 103.53,116.28,123.675, std 57.375,57.12,58.395 (from the file's description)" in tern.complaints
    assert ast.literal_eval(metadata_of(path)["names"]) == {0: "a", 1: '"b" \\ é', 2: "c"}
    assert onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map["author"] == "a robot"

    tern("describe", path, "--fit", "letterbox", "--output", tern.folder / "again.onnx")
    keys = [entry.key for entry in onnx.load(tern.folder / "again.onnx").metadata_props]
    assert sorted(keys) == ["author", "names", "tern.description"]
    before, after = (metadata_of(each)["tern.description"] for each in (path, tern.folder / "again.onnx"))
    assert after == before.replace("fit = corner", "fit = letterbox")


def test_a_state_is_described(tern):
    image = np.zeros((1, 3, 1, 1), "f")
    graph = model([node("Sub", ["x", "before"], "d"), node("Flatten", "d", "y")], {"x": image, "before": image})
    path = described(tern, graph, "--state", "before=x", "--prepare", "yolox")
    for name, colour in ("a.png", (9, 0, 0)), ("b.png", (9, 9, 0)):
        Image.new("RGB", (1, 1), colour).save(tern.folder / name)
    lines = tern("classify", path, tern.folder / "a.png", tern.folder / "b.png", "--json").splitlines()
    assert [json.loads(line)[0]["class"] for line in lines] == [0, 1]


def test_a_classifier_is_described_only_with_its_preparation(tern):
    graph = model([node("Flatten", "x", "y")], {"x": np.zeros((1, 1, 1, 2), "f")})
    assert "a classifier" in tern("describe", tern.save(graph))
    copy = "--output", tern.folder / "copy.onnx"
    assert "--prepare imagenet" in tern("describe", tern.save(graph), *copy, status=3)
    assert "--bits" in tern("describe", tern.save(graph), "--scale", 0.001, *copy, status=2)
    path = described(tern, graph, "--prepare", "rtdetr", "--scale", 0.001, "--bits", 16)
    Image.fromarray(np.uint16([[1234, 1235]])).save(tern.folder / "depth.png")
    (y,) = tern.run(path.read_bytes(), {}, "--input", tern.folder / "depth.png")
    np.testing.assert_allclose(y, [[1.234, 1.235]], rtol=1e-5)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("format = 1", "format = 2", "[description] format is '2'"),
        ("format = 1", "", "must start with [description] format"),
        ("decoded", "auto", "[head] family is 'auto'"),
        ("score,", "scores,", "in [head] fields, 'scores' is not a field"),
        ("/class", ",class", "'a' is 1x5, which is not a table of 6 columns"),
        ("units = shares", "", "[head] units is missing"),
        ("nms = no", "nms = no\nnms = yes", "[head] nms is given twice"),
        ("64x64", "64", "[picture] size is '64'"),
        ("1,2,3", "1,2", "[picture] mean is '1,2'"),
        ("scale = 1", "scale = nan", "[picture] scale is 'nan'"),
        ("0.5", "0", "[picture] std"),
        ("order", "ordre", "no key 'ordre' in [picture]"),
        ("[inputs]", "[inputs]\n1 = 5", "[inputs] 1 names an input or an output that is not there"),
        ("[inputs]", "[inputs]\n1 = five", "[inputs] 1 is 'five'"),
        ("[inputs]", "inputs", "line 11"),
        ("shrink = bilinear\n", "", "[picture] shrink is missing"),
        ("[inputs]", ";" + "x" * 2000, "limit of 1000 bytes"),
    ],
)
def test_a_damaged_description_is_refused_by_field(tern, detect, good, bad, message):
    path = tern.save(giving(metadata={"tern.description": FORMAT_1.replace(good, bad)}, **OUTPUTS))
    assert message in detect(path, status=3)


def test_a_copy_stays_beside_its_external_weights(tern):
    net = Distances()
    path = tern.folder / "model.onnx"
    onnx.save(net.giving(y=net.join(net.corners(), net.scores)), path, save_as_external_data=True, location="weights")
    (tern.folder / "elsewhere").mkdir()
    assert "same folder" in tern("describe", path, "--output", tern.folder / "elsewhere/a.onnx", status=2)
    for name in "weights", "model.onnx":
        assert "would be replaced" in tern("describe", path, "--output", tern.folder / name, status=2)
    tern("describe", path, "--output", tern.folder / "a.onnx")
    assert "from the file's description" in tern("describe", tern.folder / "a.onnx")
