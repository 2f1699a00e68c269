"""Real exports of Ultralytics' tasks and of torchvision's detectors, against their makers' own results. Run by hand."""

import json
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from test_recipes import COMMAND, pytestmark, run, scratch  # noqa: F401 (pytest finds them)
from torch import nn
from torchvision.models import detection


def randomise(network, images):
    """So that random weights give varied boxes and scores."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.constant_(layer.weight, 0.5)
        elif isinstance(layer, nn.Conv2d | nn.Linear) and ("cv3" in name or "score" in name) and layer.bias is not None:
            nn.init.normal_(layer.weight, std=0.05)
            nn.init.constant_(layer.bias, -2)
    with torch.no_grad():
        network.train()(images)


def as_tern_prints(result):
    found = result.boxes if result.obb is None else result.obb
    for i in range(len(found)):
        each = {"class": found.cls[i], "score": found.conf[i]}
        each |= (
            {"box": found.xyxy[i]}
            if result.obb is None
            else {"rotated": found.xywhr[i].where(torch.arange(5) // 2 != 1, found.xywhr[i].abs())}
        )
        each |= {} if result.keypoints is None else {"keypoints": result.keypoints.data[i]}
        yield each | ({} if result.masks is None else {"area": result.masks.data[i].sum()})


def agrees(got, want):
    limits = {"class": 0, "score": 1e-3, "area": 0.05 * want.get("area", 0) + 8}
    return all(
        np.abs(np.subtract(got[key], value.numpy())).max() <= limits.get(key, 0.1) for key, value in want.items()
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [(f"yolov8n{task}", {"nms": nms}) for task in ("", "-seg", "-pose", "-obb") for nms in (None, True)]
    + [(f"yolo26n{task}", {"nms": False}) for task in ("", "-seg", "-pose", "-obb")]
    + [("yolo11n-seg", {"dynamic": True}), ("yolov5n", {}), ("yolov10n", {"nms": False}), ("rtdetr-l", {})],
    ids=str,
)
def test_ultralytics(name, options):
    import ultralytics  # It reads the environment when imported.

    family = ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO
    pixels = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    if "rtdetr" in name:  # Random attention magnifies OpenCV's rounding, so this picture stretches exactly.
        pixels = np.resize(pixels, (160, 160, 3)).repeat(2, axis=0)
    Image.fromarray(pixels).save("a.png")
    detector = family(f"{name}.yaml")
    randomise(detector.model, torch.rand(4, 3, 160, 160))
    path = detector.export(format="onnx", imgsz=160, conf=0.01, **options)
    settings = {"conf": 0.01, "iou": 0.45, "retina_masks": True, "rect": False, "imgsz": 160}
    expected = list(as_tern_prints(family(path)("a.png", **settings)[0]))[:10]
    got = json.loads(subprocess.check_output([COMMAND, "detect", path, "a.png", "--score", "0.01", "--json"]))
    assert len(expected) >= 3
    assert [want for want in expected if not any(agrees(each, want) for each in got)] == []


@pytest.mark.parametrize(
    "name",
    [
        "ssdlite320_mobilenet_v3_large",
        "retinanet_resnet50_fpn",
        "fcos_resnet50_fpn",
        "fasterrcnn_mobilenet_v3_large_320_fpn",
    ],
)
def test_torchvision(name):
    sizes = {} if "ssd" in name else {"min_size": 128, "max_size": 128}
    threshold = {"box_score_thresh": 0.001, "rpn_score_thresh": 0} if "rcnn" in name else {"score_thresh": 0.001}
    network = getattr(detection, name)(weights_backbone=None, num_classes=4, **sizes, **threshold)
    image = torch.rand(1, 3, *([320] * 2 if "ssd" in name else [128] * 2))
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        prepared, _ = network.eval().transform(torch.cat([image, torch.rand_like(image)]))
        network.backbone.train()(prepared.tensors)
    torch.onnx.export(network.eval(), (image,), "model.onnx", opset_version=17, dynamo=False, input_names=["x"])
    expected = onnxruntime.InferenceSession("model.onnx").run(None, {"x": image.numpy()})
    got = run([image])
    assert len(expected[0]) >= 3
    assert [tuple(x.shape) for x in got] == [x.shape for x in expected]
    assert all((got[0] - torch.tensor(box)).abs().amax(1).min() < 0.1 for box in expected[0][:10])
