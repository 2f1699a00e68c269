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


def plugin(tern, op, inputs, constants=None, outputs="y", **attributes):
    nodes = [node(op, sorted(inputs | (constants or {})), outputs, domain="trt", **attributes)]
    return tern.run(model(nodes, inputs, constants, outputs), inputs)


def test_gather_topk(tern):
    data, rows = noise(2, 9, 4), np.int64([[7, 1, 2], [0, 8, 8]])
    assert_same(plugin(tern, "GatherTopk", {"a": data, "b": rows}), [np.take_along_axis(data, rows[..., None], 1)])


@pytest.mark.parametrize("op", ["MultiscaleDeformableAttnPlugin_TRT", "MMCVMultiScaleDeformableAttention"])
def test_deformable_attention(tern, op):
    """Each place is the centre of a pixel, so it takes just that pixel."""
    sizes, starts = np.int32([[4, 5], [2, 3]]), np.int32([0, 20])
    values, shares = noise(2, 26, 3, 4), noise(2, 6, 3, 2, 2)
    cells = np.random.default_rng(0).integers(0, 2, (*shares.shape, 2))
    places = ((cells + 0.5) / sizes[:, None, ::-1]).astype("f")
    pixels = starts[:, None] + cells[..., 1] * sizes[:, 1:] + cells[..., 0]
    image, _, head, _, _ = np.indices(shares.shape)
    expected = (values[image, pixels, head] * shares[..., None]).sum((3, 4))
    got = plugin(tern, op, {"a": values, "d": places, "e": shares}, {"b": sizes, "c": starts})
    assert_same(got, [expected.reshape(2, 6, 12) if "MMCV" in op else expected])


def test_instance_normalization(tern):
    inputs, constants = {"a": noise(1, 3, 4, 4)}, {"b": noise(3), "c": noise(3, seed=1)}
    expected = oracle(model([node("InstanceNormalization", "abc", "y", epsilon=0.1)], inputs, constants), inputs)
    assert_same(plugin(tern, "TRTInstanceNormalization", inputs, constants, epsilon=0.1), expected)


def test_pillars_without_a_batch(tern):
    inputs = {"a": noise(3, 2), "b": np.int32([[0, 0, 1, 2], [0, 0, 0, 0], [0, 0, 1, 1]]), "c": np.int32([2])}
    expected = np.zeros((1, 2, 2, 3), "f")
    expected[0, :, 1, 2], expected[0, :, 0, 0] = inputs["a"][:2]
    assert_same(plugin(tern, "PillarScatterPlugin", inputs, dense_shape=[2, 3]), [expected])


def test_batched_nms_takes_boxes_as_normalised_unless_told(tern):
    """With a pixel added to their sizes, these two would overlap."""
    inputs = {"a": np.float32([[[[0, 0, 0.1, 0.1]], [[0.2, 0, 0.3, 0.1]]]]), "b": np.float32([[[0.9], [0.8]]])}
    counts = [
        plugin(tern, "BatchedNMS_TRT", inputs, outputs="y", keepTopK=2, **told)[0] for told in ({}, {"isNormalized": 0})
    ]
    assert [count.item() for count in counts] == [2, 1]


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("Elu", {"alpha": 0.5}),
        ("Selu", {"alpha": 1.5, "gamma": 2.0}),
        ("Softplus", {}),
        ("Softsign", {}),
        ("ThresholdedRelu", {"alpha": 0.3}),
    ],
)
def test_activations_of_a_fused_gemm(tern, name, attributes):
    inputs, constants = {"a": noise(2, 16)}, {"b": noise(16, 8) / 4}
    expected = oracle(model([node("Gemm", "ab", "s"), node(name, "s", "y", **attributes)], inputs, constants), inputs)
    own = {f"activation_{key}": value for key, value in attributes.items()}
    fused = node("FusedGemm", "ab", "y", domain="com.microsoft", activation=name, **own)
    assert_same(tern.run(model([fused], inputs, constants), inputs), expected)
