"""Heads that are found from the graph alone, under the endings that exporters give them."""

import json

import numpy as np
import pytest
from conftest import BACKEND
from detectors import CELLS, CLASSES, FOUND, GRID, HEIGHT, STRIDE, WIDTH, Anchors, Distances, Network, Offsets, Queries
from models import floats, ints
from PIL import Image
from test_detect import expect, giving

WITHOUT_NMS = FOUND[0], (*FOUND[0][:4], 0.7, 1), FOUND[1]


@pytest.fixture
def detect(tern):
    Image.new("RGB", (WIDTH, HEIGHT)).save(tern.folder / "a.png")

    def run(graph, *options, status=0):
        arguments = [tern.save(graph), tern.folder / "a.png", "--backend", BACKEND, "--json", *options]
        printed = tern("detect", *arguments, status=status)
        return printed if status else json.loads(printed)

    return run


def reordered(net, boxes, *order):
    return net.op("Gather", boxes, ints(*order), axis=-1)


def in_shares(net, boxes):
    return net.op("Div", boxes, floats(WIDTH, HEIGHT, WIDTH, HEIGHT))


def flat(order):
    def ending(net):
        parts = dict(zip("ibsc", net.after_nms(), strict=True))
        return {"y": net.join(*(parts[letter] for letter in order))}

    return ending


def tensorflow(net):
    _, boxes, scores, classes = net.after_nms()
    return {"a": reordered(net, in_shares(net, boxes), 1, 0, 3, 2), "b": classes, "c": scores, "raw": net.corners()}


def mmdeploy(net):
    _, boxes, scores, classes = net.after_nms()
    return {"dets": net.op("Unsqueeze", net.join(boxes, scores), ints(0)), "labels": net.op("Cast", classes, to=7)}


ENDINGS = {
    "yolov8": lambda n: {"y": n.transposed(n.join(n.centres, n.sizes, n.scores))},
    "transposed": lambda n: {"y": n.join(n.centres, n.sizes, n.scores)},
    "shares": lambda n: {"y": n.join(in_shares(n, n.join(n.centres, n.sizes)), n.scores)},
    "deepstream": lambda n: {"y": n.join(n.corners(), *n.best())},
    "class_before_score": lambda n: {"y": n.join(n.corners(), *n.best()[::-1])},
    "corner_and_size": lambda n: {"y": n.join(n.columns(n.corners(), 0, 2), n.sizes, n.scores)},
    "y_first": lambda n: {"y": n.join(reordered(n, n.join(n.centres, n.sizes), 1, 0, 3, 2), n.scores)},
    "pair": lambda n: {"a": n.transposed(n.scores), "b": n.corners()},
    "three_outputs": lambda n: dict(zip("abc", (n.corners(), *n.best()[::-1]), strict=True)),
    "yolov7": flat("ibcs"),
    "yolo_nas": flat("ibsc"),
    "paddle": flat("csb"),
    "tensorflow": tensorflow,
    "mmdeploy": mmdeploy,
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("network", [Distances, Anchors, Offsets])
def test_each_ending_of_each_network(detect, network, ending):
    net = network()
    expect(detect(net.giving(**ENDINGS[ending](net))), *FOUND)


@pytest.mark.parametrize("network", [Anchors, Offsets])
def test_an_objectness_multiplies_the_classes_once(detect, network):
    net = network()
    for classes in net.classes, net.scores:
        expect(detect(net.giving(y=net.join(net.centres, net.sizes, net.objectness, classes))), *FOUND)


def test_yolox_decodes_its_cells(detect):
    net = Offsets()
    expect(detect(net.giving(y=net.join(net.raw, net.objectness, net.classes))), *FOUND)


def test_a_named_head_is_corrected_by_the_graph(detect):
    net = Distances()
    expect(detect(net.giving(**ENDINGS["paddle"](net)), "--head", "decoded"), *FOUND)
    expect(detect(net.giving(**ENDINGS["deepstream"](net)), "--head", "yolov5"), *FOUND)
    assert "The head 'decoded' would fit" in detect(net.giving(**ENDINGS["paddle"](net)), "--head", "ssd", status=3)


def test_metadata_does_not_outweigh_an_ending_that_was_added(detect):
    net = Distances()
    metadata = {
        "task": "detect",
        "head": "Detect",
        "description": "Ultralytics YOLOv8n model trained on /rtdetr/a.yaml",
    }
    expect(detect(net.giving(metadata, **ENDINGS["paddle"](net))), *FOUND)
    table = np.zeros((1, 300, 6), "f")
    table[0, 0] = 10, 20, 30, 40, 0.9, 1
    for known in metadata, {key: metadata[key] for key in ("task", "description")}:
        expect(detect(giving(metadata=known, y=table)), (15, 14.88, 45, 44.65, 0.9, 1))


@pytest.mark.parametrize("height_first", [False, True])
def test_a_size_input_is_fed_in_the_order_that_the_graph_uses(detect, height_first):
    net = Queries()
    net.inputs["orig_target_sizes"] = np.zeros((1, 2), np.int64)
    size = reordered(net, "orig_target_sizes", 1, 0) if height_first else "orig_target_sizes"
    graph = net.giving(**net.scaled_by(size))
    expect(detect(graph), *WITHOUT_NMS)
    assert "leave that constant out" in detect(graph, "--constant", "orig_target_sizes=451,300", status=2)


def test_paddles_inputs_are_fed_but_its_preparation_is_in_doubt(detect):
    net = Queries()
    net.inputs |= {"im_shape": np.zeros((1, 2), "f"), "scale_factor": np.zeros((1, 2), "f")}
    graph = net.giving(**net.scaled_by(reordered(net, net.op("Div", "im_shape", "scale_factor"), 1, 0)))
    assert "--prepare" in detect(graph, status=3)
    expect(detect(graph, "--prepare", "rtdetr"), *WITHOUT_NMS)


def test_no_input_is_fed_zeros_unasked(detect):
    net = Queries()
    net.inputs["size"] = np.zeros((1, 2), np.int64)
    graph = net.giving(**net.scaled_by("size"))
    graph.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n"
    assert "input 'size'" in detect(graph, "--head", "decoded", "--prepare", "rtdetr", status=3)
    expect(detect(graph, "--constant", f"size={WIDTH},{HEIGHT}", "--prepare", "rtdetr"), *WITHOUT_NMS)


def test_logits_of_queries(detect):
    net = Queries()
    expect(detect(net.giving(a=net.logits, b=net.join(net.centres, net.sizes)), "--prepare", "detr"), *WITHOUT_NMS)


def test_corners_from_a_constant_matrix(detect):
    net = Queries()
    to_corners = np.kron([[1, 1], [-0.5, 0.5]], np.diag([WIDTH, HEIGHT])).astype("f")
    graph = net.giving(a=net.op("Sigmoid", net.logits), b=net.op("MatMul", net.boxes, to_corners))
    expect(detect(graph, "--prepare", "detr"), *WITHOUT_NMS)


def landmarks(net):
    return net.op("Add", net.layer(2, lambda *_: (1, 2)), GRID * STRIDE)


def test_key_points_must_lie_by_their_boxes(detect):
    net = Distances()
    row = net.centres, net.sizes, net.scores
    visible = net.op("Sigmoid", net.layer(1, lambda *_: 0))
    assert detect(net.giving(y=net.join(*row, landmarks(net), visible)))[0]["keypoints"] == [[17, 26, 0.5]]
    assert detect(net.giving(y=net.join(*row, landmarks(net))))[0]["keypoints"] == [[17, 26, 1]]
    embedded = net.giving(y=net.join(*row, net.layer(2, lambda *_: 1)))
    assert "column 7 of 'y'" in detect(embedded, status=3)
    expect(detect(embedded, "--classes", CLASSES), *FOUND)


def test_an_angle_must_turn_its_box(detect):
    net = Distances()
    angle = net.layer(1, lambda *_: 0.5)
    unrelated = net.giving(y=net.transposed(net.join(net.centres, net.sizes, net.scores, angle)))
    assert "column 7 of 'y'" in detect(unrelated, status=3)
    assert "may be the angle" in detect(unrelated, "--head", "yolov8", "--classes", CLASSES, status=3)
    turned = net.op("Add", net.centres, net.op("Mul", net.op("Sin", angle), floats(1e-3)))
    assert detect(net.giving(y=net.join(turned, net.sizes, net.scores, angle)))[0]["rotated"][4] == 0.5


def undecodable():
    net = Anchors()
    row = net.centres, net.sizes
    yield "landmarks before classes", net.giving(y=net.join(*row, net.objectness, landmarks(net), net.classes))
    yield "sigmoids with no grid", net.giving(y=net.shares)
    yield "boxes in cells", net.giving(y=net.join(net.op("Div", net.join(*row), floats(STRIDE)), net.scores))
    yield "x1 x2 y1 y2", net.giving(y=net.join(reordered(net, net.corners(), 0, 2, 1, 3), net.scores))
    yield "raw class logits", net.giving(y=net.transposed(net.join(*row, net.class_logits())))
    net = Network()
    yield "NanoDet", net.giving(y=net.join(net.op("Sigmoid", net.class_logits()), net.layer(32, lambda *_: 0)))
    yield "SCRFD", net.giving(score=net.op("Sigmoid", net.layer(1, lambda *_: 0)), box=net.layer(4, lambda *_: 0))
    logits = net.op("MatMul", net.op("Flatten", net.nothing), np.ones((CELLS, 6), "f"))
    yield "six logits", net.giving(y=logits)
    yield "six probabilities", net.giving(y=net.op("Softmax", logits))


@pytest.mark.parametrize("graph", [pytest.param(graph, id=name) for name, graph in undecodable()])
def test_what_no_head_can_read_is_refused_whatever_is_named(detect, graph):
    assert "No head fits" in detect(graph, status=3)
    for head in "yolov5", "yolov8", "yolox", "decoded", "rtdetr", "ssd":
        assert "would fit" not in detect(graph, "--head", head, "--prepare", "ultralytics", status=3)


def test_the_caller_can_list_the_fields(detect):
    graphs = dict(undecodable())
    expect(detect(graphs["landmarks before classes"], "--fields", "cx,cy,w,h,score,_:2,classes:3"), *FOUND)
    expect(detect(graphs["raw class logits"], "--fields", "cx,cy,w,h,logits:3"), *FOUND)
    swapped = graphs["x1 x2 y1 y2"], "--fields", "x1, x2, y1, y2, classes:3"
    assert "--units" in detect(*swapped, status=3)
    expect(detect(*swapped, "--units", "pixels"), *FOUND)
    assert "another form" in detect(graphs["raw class logits"], "--fields", "x1,y1,x2,y2,logits:3", status=3)
    for fields, message in [
        ("cx,cy,w,h,logits:4", "not a table of 8 columns"),
        ("cx,cy,w,logits:4", "a box is"),
        ("cx,cy,w,h,logit:3", "'logit' is not a field"),
        ("cx,cy,w,h,logits", "needs its length"),
        ("cx,cy,w,h,_:3", "a box needs score"),
        ("cx,cy,w,h,_:3/score", "only 1 outputs"),
    ]:
        assert message in detect(graphs["raw class logits"], "--fields", fields, status=2)


def test_a_shape_alone_is_refused(detect):
    for shape in (1, 300, 6), (1, 252, 8), (1, 7, 84), (5, 7):
        assert "does not say what that means" in detect(giving(y=np.zeros(shape, "f")), status=3)


def test_scores_on_the_scale_of_boxes_are_refused(detect):
    net = Distances()
    table, step = net.transposed(net.join(net.centres, net.sizes, net.scores)), (floats(0.5)[0], np.uint8(0))
    graph = net.giving(y=net.op("DequantizeLinear", net.op("QuantizeLinear", table, *step), *step))
    for head in "auto", "yolov8":
        assert "steps of 0.5" in detect(graph, "--head", head, status=3)


@pytest.mark.parametrize("score", [321.31, -2])
def test_a_score_outside_0_to_1_fails_the_run(detect, score):
    graph = giving(y=floats([1, 2, 3, 4, score, 0], [1, 2, 3, 4, 0.5, 0]))
    assert "not from 0 to 1" in detect(graph, "--head", "decoded", "--prepare", "rtdetr", status=1)


def test_no_box_is_dropped_in_silence(detect, tern):
    places = np.arange(1100, dtype="f")[:, None]
    graph = giving(y=np.hstack([places, places, places + 1, places + 1, np.full_like(places, 0.5), places]))
    options = "--head", "decoded", "--prepare", "rtdetr"
    for cap, count, advice in ((), 300, "--max-boxes"), (("--max-boxes", 2000, "--max-candidates", 9), 9, "--max-cand"):
        assert len(detect(graph, *options, *cap)) == count
        assert advice in tern.complaints
    assert len(detect(graph, *options, "--max-boxes", 1100)) == 1100
    assert "overflowed" not in tern.complaints


# ---- Preparations ----

MEAN = floats(0.485, 0.456, 0.406)[:, None, None]


def preparation_of(tern, net, *options):
    printed = tern("describe", tern.save(net.giving(**ENDINGS["deepstream"](net))), *options)
    return printed[printed.index("picture ") :].split(", ", 1)[1].split(" (")[0]


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (Distances(), "letterbox on 114, bilinear, rgb, scale 1/255"),
        (Anchors(), "letterbox on 114, bilinear, rgb, scale 1/255"),
        (Offsets(), "corner on 114, bilinear, bgr, scale 1"),
        (Distances(before=lambda n, x: n.op("Div", x, floats(255))), "letterbox on 114, bilinear, rgb, scale 1"),
        (
            Distances(before=lambda n, x: n.op("Gather", x, ints(2, 1, 0), axis=1)),
            "letterbox on 114, bilinear, bgr, scale 1/255",
        ),
        (Distances(before=lambda n, x: n.real(x), input_type="u1"), "letterbox on 114, bilinear, rgb, scale 1"),
        (Distances(0, before=lambda n, x: n.op("Sub", x, MEAN)), "letterbox on 114, bilinear, rgb, scale 1/255"),
        (
            Distances(0, before=lambda n, x: n.op("Sub", x, 255 * MEAN[::-1])),
            "letterbox on 114, bilinear, bgr, scale 1",
        ),
    ],
)
def test_the_network_settles_its_preparation(tern, net, expected):
    assert preparation_of(tern, net) == expected


@pytest.mark.parametrize("net", [Distances(0), Distances(17), Distances(before=lambda n, x: n.op("Sub", x, floats(3)))])
def test_a_preparation_in_doubt_is_refused(detect, tern, net):
    graph = net.giving(**ENDINGS["deepstream"](net))
    for options in (), ("--head", "decoded"), ("--fit", "corner"):
        assert "nothing shows how it takes its pictures" in detect(graph, *options, status=3)
    assert "add --scale 1" in detect(graph, "--mean", "103,116,123", status=2)
    expect(detect(graph, "--prepare", "rtmdet"), *FOUND)
    assert "head      decoded: x1,y1,x2,y2,score,class in pixels, with NMS (from the graph)" in tern.complaints
    assert "bgr, scale 1, mean 103.53,116.28,123.675, std 57.375,57.12,58.395 (as asked)" in tern.complaints


def test_a_row_for_every_anchor_gets_nms_though_the_head_is_named_decoded(detect):
    net = Distances()
    score, kind = net.best()
    graph = net.giving(y=net.join(net.corners(), net.op("Mul", score, floats(0.999)), kind))
    assert "'decoded' would fit" in detect(graph, status=3)
    assert len(detect(graph, "--head", "decoded")) == len(FOUND)
    percent = net.giving(y=net.join(net.corners(), net.op("Mul", score, floats(100)), kind))
    assert "would fit" not in detect(percent, status=3)


def test_an_objectness_after_the_classes_is_no_class(detect):
    net = Distances()
    objectness = net.op("Sigmoid", net.layer(1, lambda *_: 9, -9))
    graph = net.giving(y=net.join(net.centres, net.sizes, net.scores, objectness))
    assert "--fields" in detect(graph, status=3)
    assert len(detect(graph, "--fields", f"cx,cy,w,h,classes:{CLASSES},score")) == len(FOUND)


def test_the_best_logit_beside_its_class(detect):
    net = Distances()
    best = net.op("ReduceMax", net.class_logits(), axes=[2])
    graph = net.giving(y=net.join(net.corners(), best, net.best()[1]))
    expect(detect(graph, "--fields", "x1,y1,x2,y2,logits:1,class"), *FOUND)


def test_labels_are_counted_against_a_column_of_classes(tern, detect):
    net = Distances()
    graph = net.giving(**ENDINGS["deepstream"](net))
    (tern.folder / "names").write_text("background\n" + "name\n" * CLASSES)
    assert f"has {CLASSES} classes" in detect(graph, "--labels", tern.folder / "names", status=1)
