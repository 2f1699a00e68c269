"""Deformable convolution's spellings against the standard operator, and EfficientNMS against plain loops."""

import json

import numpy as np
import pytest
from models import assert_same, model, node, noise, oracle
from onnx import helper

SINGLE = {"stride": 2, "padding": 1, "dilation": 1}
PAIRS = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2]}
OPENVINO = {"strides": [2, 1], "pads": [1, 1, 2, 2], "dilations": [1, 2], "groups": 2, "deformable_groups": 2}
SPELLINGS = [
    ("mmcv", "MMCVModulatedDeformConv2d", "x offset mask w", PAIRS | {"groups": 2, "deform_groups": 2}),
    ("", "MMCVModulatedDeformConv2d", "x offset mask w b", PAIRS | {"deform_groups": 2}),
    ("mmdeploy", "MMCVModulatedDeformConv2d", "x offset mask w b", PAIRS | {"deform_groups": 2}),
    ("", "DCNv2", "x offset mask w b", SINGLE | {"groups": 2, "deformable_group": 2}),
    ("", "DCNv2Plugin", "x offset mask w b", SINGLE | {"deformable_groups": 2, "out_channel": 6}),
    ("", "DCNv2_2", "x offset mask w b", PAIRS | {"deformable_groups": 2}),
    ("", "DCN", "x offset mask w b", SINGLE | {"deformable_groups": 2, "name": "DCN", "version": "v2"}),
    ("", "Plugin", "x both w b", {"name": "DCNv2", "info": json.dumps(PAIRS | {"deformable_groups": 2}, indent=1)}),
    ("", "DCNv2_TRT", "x both w b", PAIRS | {"deformable_groups": 2}),
    ("trt", "ModulatedDeformConv2d", "x offset mask w b", PAIRS | {"group": 2, "deformable_group": 2}),
    ("", "dcn_v2", "x offset mask w", SINGLE | {"deformable_groups": 2}),
    ("mmcv", "MMCVDeformConv2d", "x offset w", PAIRS | {"deform_groups": 2, "bias": 0, "im2col_step": 32}),
    ("mmdeploy", "MMCVDeformConv2d", "x offset w", PAIRS | {"padding": [1, 1, 2, 2], "deformable_groups": 2}),
    ("org.openvinotoolkit", "DeformableConv2D", "x offset w", OPENVINO),
]


def spelled(op, names, domain="", outputs=("y",), attributes=None):
    result = node(op, names, outputs, domain=domain)
    result.attribute.extend(helper.make_attribute(*pair) for pair in (attributes or {}).items())
    return result


@pytest.mark.parametrize(("domain", "op", "names", "attributes"), SPELLINGS)
def test_deformable_spelling(tern, domain, op, names, attributes):
    names, single = names.split(), attributes.get("stride") == 2
    groups, width = attributes.get("groups", attributes.get("group", 1)), 4 if single else 8
    offset, logits = noise(2, 36, 4, width) * 2, noise(2, 18, 4, width)
    data = {"x": noise(2, 4, 8, 8), "offset": offset, "mask": 1 / (1 + np.exp(-logits))}
    data["both"] = np.concatenate([offset, logits], 1)
    weights = {"w": noise(6, 4 // groups, 3, 3), "b": noise(6)}

    window = (
        {"strides": [2, 2], "pads": [1] * 4} if single else {"strides": [2, 1], "pads": [1, 2] * 2, "dilations": [1, 2]}
    )
    optional = ["b" if "b" in names else "", "mask" if {"mask", "both"} & set(names) else ""]
    standard = node("DeformConv", ["x", "w", "offset", *optional], ["y"], group=groups, offset_group=2, **window)
    graph = model([spelled(op, names, domain, attributes=attributes)], data, weights, opset=9)
    assert_same(tern.run(graph, data), oracle(model([standard], data, weights, opset=19), data))


def test_a_misspelt_group_count_is_not_taken_for_one(tern):
    data = {"x": noise(1, 4, 8, 8), "offset": noise(1, 36, 4, 4), "mask": noise(1, 18, 4, 4)}
    layer = spelled("DCNv2", [*data, "w"], attributes=SINGLE | {"deformable_grups": 2})
    assert "offsets must be 1x18x4x4" in tern.run(model([layer], data, {"w": noise(6, 4, 3, 3)}), data, status=3)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ('{"note": "\\"stride\\": 1", "flags": [true], "empty": [], "stride": 2, "padding": [1, 1]}', None),
        ('{"stride": 2.5, "padding": 1}', "'stride' must be whole numbers"),
        ('{"layer": {"stride": 2}}', "not flat JSON"),
        ('{"stride": [2, 2', "not flat JSON"),
    ],
)
def test_attributes_in_json(tern, info, message):
    data = {"x": noise(1, 4, 8, 8), "both": noise(1, 27, 4, 4)}
    layer = spelled("DCNv2_TRT", [*data, "w"], attributes={"info": info})
    result = tern.run(model([layer], data, {"w": noise(6, 4, 3, 3)}), data, status=3 if message else 0)
    assert message in result if message else result[0].shape == (1, 6, 4, 4)


def test_other_plugins_are_refused_by_name(tern):
    data = {"x": noise(2)}
    nodes = [
        spelled("Plugin", ["x"], outputs=["t"], attributes={"name": "Mish"}),
        spelled("deform_conv2d", ["x", "t"], "custom"),
    ]
    assert "Plugin Mish, custom::deform_conv2d" in tern.run(model(nodes, data), data, status=3)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def greedy_nms(boxes, scores, rows, agnostic):
    """For one image: boxes are [N, C, 4] and scores [N, C]."""
    kept = []
    for box, label in sorted(np.argwhere(scores >= 0.6).tolist(), key=lambda at: -scores[tuple(at)]):
        rivals = [other for other, _, other_label in kept if agnostic or other_label == label]
        if all(overlap(boxes[box, label], other) <= 0.3 for other in rivals):
            kept.append((boxes[box, label], scores[box, label], label))
    fields = zip(*(kept + [(np.zeros(4), 0, 0)] * rows)[:rows], strict=True)
    return [np.int32([min(len(kept), rows)]), *map(np.array, fields, ("f", "f", np.int32))]


@pytest.mark.parametrize("rows", [4, 100])
@pytest.mark.parametrize("agnostic", [0, 1])
@pytest.mark.parametrize("form", ["corners", "centres", "anchors", "per_class"])
def test_efficient_nms(tern, form, agnostic, rows):
    sets = 3 if form == "per_class" else 1
    centres, sizes, logits = noise(2, 20, sets, 2) * 4, abs(noise(2, 20, sets, 2, seed=1)) + 4, noise(2, 20, 3)
    corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], 3)
    data = {"boxes": corners if sets > 1 else corners[:, :, 0], "scores": logits}
    if form == "centres":
        data["boxes"] = np.concatenate([centres, sizes], 3)
    if form == "anchors":
        data["boxes"] = np.concatenate([(centres - 1) / 2, np.log(sizes / 2)], 3)
        data["anchors"] = np.tile(np.float32([1, 1, 2, 2]), (1, 20, 1))
    attributes = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_output_boxes": rows, "background_class": 1}
    attributes |= {"score_activation": 1, "class_agnostic": agnostic, "box_coding": int(form in ("centres", "anchors"))}
    outputs = ["count", "kept", "kept_scores", "classes"]
    graph = model([spelled("EfficientNMS_TRT", list(data), "TRT", outputs, attributes)], data, outputs=outputs)

    scores = 1 / (1 + np.exp(-logits)) * np.float32([1, 0, 1])
    images = [greedy_nms(np.broadcast_to(corners[i], (20, 3, 4)), scores[i], rows, agnostic) for i in range(2)]
    assert_same(tern.run(graph, data), [np.stack(field) for field in zip(*images, strict=True)])
