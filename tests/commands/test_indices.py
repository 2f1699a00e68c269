"""Indices and coordinates from the data never lead out of a tensor. The sanitizers watch the CPU. On any back end, a
stray read or write near the tensor also shows as a value from, or a change in, the tensors alongside."""

import itertools

import numpy as np
import pytest
from models import floats, ints, model, node

INDICES = ints(0, -1, 4, -5, 2**16, 2**30, -(2**30), 2**31 - 1, -(2**31))
PLACES = floats(0.5, -1, 4, 1e5, 2**31, -(2**31), 2**32, 1e19, 3e38, -3e38, np.inf, -np.inf, np.nan)
PAIRS, POINTS = (np.array(list(itertools.product(values, repeat=2))) for values in (INDICES, PLACES))
BOXES = np.concatenate([np.hstack([POINTS, np.ones_like(POINTS)]), np.hstack([np.ones_like(POINTS), POINTS])])[::7]
IMAGES = np.resize(ints(0, 0, 0, *INDICES), len(BOXES))
ONES = np.ones((1, 4, 4, 4), "f")
FENCE = 1e6


def case(op, *operands, data=ONES, constants=None, **attributes):
    """The operator works on ones, which lie between two large tensors that must come out as they went in."""
    inputs = {"data": data, "fence": np.full(256, FENCE, "f")} | {f"i{i}": value for i, value in enumerate(operands)}
    nodes = [node("Abs", ["fence"], ["before"]), node("Abs", ["data"], ["x"]), node("Neg", ["fence"], ["after"])]
    operand_names = attributes.pop("order", list(inputs)[2:])
    nodes += [node(op, ["x", *operand_names], ["y"], **attributes)]
    nodes += [node("Max", ["before", "after"], ["high"]), node("Min", ["before", "after"], ["low"])]
    return model(nodes, inputs, constants, ["y", "high", "low"], opset=20), inputs


def like(indices):
    return np.ones(indices.shape, "f")


COLUMN = INDICES.reshape(1, 1, -1, 1)
OFFSETS = np.resize(POINTS, (16, 16, 2)).transpose(2, 0, 1)[None]
ROI = {"output_height": 2, "output_width": 2}
PSROI = {"spatial_scale": 1.0, "pooled_size": 2, "group_size": 2, "output_dim": 1, "trans_std": 1.0, "domain": "tern"}
CASES = {
    "gather": case("Gather", INDICES, axis=2),
    "gather_elements": case("GatherElements", COLUMN, axis=2),
    "gather_nd": case("GatherND", PAIRS, data=ONES[0]),
    "scatter_elements": case("ScatterElements", COLUMN, like(COLUMN), axis=2),
    "scatter_nd": case("ScatterND", PAIRS, like(PAIRS[:, 0]), data=ONES[0, 0], reduction="mul"),
    "max_unpool": case("MaxUnpool", np.resize(INDICES, ONES.shape), kernel_shape=[2, 2]),
    "reverse_sequence": case("ReverseSequence", INDICES, data=np.ones((4, len(INDICES)), "f")),
    "roi_align": case("RoiAlign", BOXES, IMAGES, sampling_ratio=2, **ROI),
    "roi_align_max": case("RoiAlign", BOXES, IMAGES, sampling_ratio=1, mode="max", **ROI),
    "roi_align_adaptive": case("RoiAlign", floats(0, 0, 3e38, 2, -1e19, 1, np.nan, np.inf).reshape(2, 4), ints(0, 0)),
    "psroi_boxes": case("DeformPSRoIPool", np.column_stack([IMAGES, BOXES]).astype("f"), **PSROI),
    "psroi_images": case("DeformPSRoIPool", np.column_stack([PLACES, np.ones((13, 4), "f")]), **PSROI),
    "psroi_shifts": case("DeformPSRoIPool", np.zeros((43, 5), "f"), np.resize(POINTS, (43, 2, 2, 2)), **PSROI),
    "deform_conv": case(
        "DeformConv",
        OFFSETS,
        data=np.ones((1, 1, 16, 16), "f"),
        constants={"w": ONES[:, :1, :1, :1]},
        order=["w", "i0"],
    ),
}
for mode, border in itertools.product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"]):
    CASES[f"grid_{mode}_{border}"] = case("GridSample", POINTS[None, None], mode=mode, padding_mode=border)


@pytest.mark.parametrize("name", CASES)
def test_wild_indices(tern, name):
    y, high, low = tern.run(*CASES[name])
    assert abs(y).max() < 2
    assert (high == FENCE).all() and (low == -FENCE).all()


def test_gather_elements_needs_as_many_counted_rows_as_its_indices_have(tern):
    def picks(kept):
        inputs = {"x": np.arange(24, dtype="f").reshape(6, 4), "keep": np.arange(6) >= 6 - kept}
        nodes = [
            node("Compress", ["x", "keep"], ["rows"], axis=0),
            node("GatherElements", ["rows", "at"], ["y"], axis=1),
        ]
        return model(nodes, inputs, {"at": ints(3, 0, 1).reshape(3, 1)}), inputs

    assert tern.run(*picks(3))[0].ravel().tolist() == [15, 16, 21]
    assert "row" in tern.run(*picks(2), status=1)
