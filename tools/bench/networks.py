"""Writes public architectures as ONNX files, with seeded weights and batch norm already folded."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self, activation: str) -> None:
        self.activation = activation
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.channels = {"images": 3}
        self.noise = np.random.default_rng(1)

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int) -> str:
        return self.constant((self.noise.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype("f"))

    def add(self, op: str, *inputs: str, channels: Any = 0, **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def activate(self, x: str) -> str:
        if self.activation == "relu6":
            return self.add("Clip", x, self.constant(np.float32(0)), self.constant(np.float32(6)))
        return self.add("Relu", x) if self.activation == "relu" else self.add("Mul", x, self.add("Sigmoid", x))

    def linear_conv(self, x: str, filters: int, side: int = 1, stride: int = 1, groups: int = 1) -> str:
        operands = x, self.weights(filters, self.channels[x] // groups, side, side), self.weights(filters)
        window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [(side - 1) // 2] * 4}
        return self.add("Conv", *operands, channels=filters, group=groups, **window)

    def conv(self, x: str, filters: int, side: int = 1, stride: int = 1, groups: int = 1) -> str:
        return self.activate(self.linear_conv(x, filters, side, stride, groups))

    def max_pool(self, x: str, side: int, stride: int) -> str:
        return self.add("MaxPool", x, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[side // 2] * 4)

    def concat(self, *parts: str) -> str:
        return self.add("Concat", *parts, axis=1, channels=sum(self.channels[part] for part in parts))

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def split(self, x: str, *sizes: int) -> list[str]:
        names = [f"Split{len(self.nodes)}_{i}" for i in range(len(sizes))]
        self.nodes.append(helper.make_node("Split", [x, self.integers(*sizes)], names, names[0], axis=1))
        self.channels.update(zip(names, sizes, strict=True))
        return names

    def doubled(self, x: str) -> str:
        rules = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        scales = self.constant(np.array([1, 1, 2, 2], "f"))
        return self.add("Resize", x, "", scales, cubic_coeff_a=-0.75, **rules)  # As PyTorch writes it.

    def pyramid_pool(self, x: str) -> str:
        pooled = [self.conv(x, self.channels[x] // 2)]
        for _ in range(3):
            pooled.append(self.max_pool(pooled[-1], 5, 1))
        return self.conv(self.concat(*pooled), self.channels[x])

    def classify(self, x: str) -> str:
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        return self.add("Gemm", x, self.weights(1000, self.channels[x]), self.weights(1000), transB=1)

    def model(self, height: int, width: int, outputs: list[str]) -> onnx.ModelProto:
        images = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, height, width])
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "network", [images], ends, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def resnet(depths: list[int], bottlenecks: bool, height: int, width: int) -> onnx.ModelProto:
    g = Graph("relu")
    x = g.max_pool(g.conv("images", 64, 7, 2), 3, 2)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            filters, stride = 64 << stage, 2 if stage and not block else 1
            y = g.conv(g.conv(x, filters) if bottlenecks else x, filters, 3, stride)
            y = g.linear_conv(y, 4 * filters) if bottlenecks else g.linear_conv(y, filters, 3)
            shortcut = x if g.channels[x] == g.channels[y] else g.linear_conv(x, g.channels[y], 1, stride)
            x = g.activate(g.add("Add", y, shortcut))
    return g.model(height, width, [g.classify(x)])


def resnet18(height: int = 224, width: int = 224) -> onnx.ModelProto:
    return resnet([2, 2, 2, 2], False, height, width)


def resnet50(height: int = 224, width: int = 224) -> onnx.ModelProto:
    return resnet([3, 4, 6, 3], True, height, width)


def mobilenet_v2(height: int = 224, width: int = 224) -> onnx.ModelProto:
    g = Graph("relu6")
    x = g.linear_conv(g.conv(g.conv("images", 32, 3, 2), 32, 3, groups=32), 16)
    for filters, depth, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for block in range(depth):
            wide = 6 * g.channels[x]
            y = g.linear_conv(g.conv(g.conv(x, wide), wide, 3, 1 if block else stride, wide), filters)
            x = g.add("Add", x, y) if block else y
    return g.model(height, width, [g.classify(g.conv(x, 1280))])


def yolov5s(height: int = 640, width: int = 640) -> onnx.ModelProto:
    """Release 6, up to the three maps that boxes are decoded from."""
    g = Graph("silu")

    def cross_stage(x: str, filters: int, depth: int = 1, shortcuts: bool = False) -> str:
        y = g.conv(x, filters // 2)
        for _ in range(depth):
            z = g.conv(g.conv(y, filters // 2), filters // 2, 3)
            y = g.add("Add", y, z) if shortcuts else z
        return g.conv(g.concat(y, g.conv(x, filters // 2)), filters)

    levels = [g.conv("images", 32, 6, 2)]
    for filters, depth in [(64, 1), (128, 2), (256, 3), (512, 1)]:
        levels.append(cross_stage(g.conv(levels[-1], filters, 3, 2), filters, depth, shortcuts=True))
    x, narrowed = g.pyramid_pool(levels[-1]), []
    for level in levels[3], levels[2]:
        narrowed.append(g.conv(x, g.channels[level]))
        x = cross_stage(g.concat(g.doubled(narrowed[-1]), level), g.channels[level])
    maps = [x]
    for side in reversed(narrowed):
        maps.append(cross_stage(g.concat(g.conv(maps[-1], g.channels[side], 3, 2), side), 2 * g.channels[side]))
    return g.model(height, width, [g.linear_conv(x, 255) for x in maps])


def yolov8n(height: int = 640, width: int = 640) -> onnx.ModelProto:
    """With its head, which decodes boxes from distributions over 16 distances."""
    g = Graph("silu")

    def cross_stage(x: str, filters: int, depth: int = 1, shortcuts: bool = False) -> str:
        parts = g.split(g.conv(x, filters), filters // 2, filters // 2)
        for _ in range(depth):
            y = g.conv(g.conv(parts[-1], filters // 2, 3), filters // 2, 3)
            parts.append(g.add("Add", parts[-1], y) if shortcuts else y)
        return g.conv(g.concat(*parts), filters)

    levels = [g.conv("images", 16, 3, 2)]
    for filters, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]:
        levels.append(cross_stage(g.conv(levels[-1], filters, 3, 2), filters, depth, shortcuts=True))
    coarse = g.pyramid_pool(levels[-1])
    middle = cross_stage(g.concat(g.doubled(coarse), levels[3]), 128)
    maps = [cross_stage(g.concat(g.doubled(middle), levels[2]), 64)]
    for side in middle, coarse:
        maps.append(cross_stage(g.concat(g.conv(maps[-1], g.channels[maps[-1]], 3, 2), side), g.channels[side]))

    rows, centres, strides = [], [], []
    for x, stride in zip(maps, [8, 16, 32], strict=True):
        branches = [g.linear_conv(g.conv(g.conv(x, size, 3), size, 3), size) for size in (64, 80)]
        rows.append(g.add("Reshape", g.concat(*branches), g.integers(1, 144, -1)))
        centres.append(np.indices((height // stride, width // stride))[::-1].reshape(1, 2, -1) + 0.5)
        strides.append(np.full(centres[-1].shape[2], stride))
    bins, scores = g.split(g.add("Concat", *rows, axis=2), 64, 80)
    bins = g.add("Transpose", g.add("Reshape", bins, g.integers(1, 4, 16, -1)), perm=[0, 2, 1, 3])
    distances = g.add("Conv", g.add("Softmax", bins, axis=1), g.constant(np.arange(16, dtype="f").reshape(1, 16, 1, 1)))
    before, after = g.split(g.add("Reshape", distances, g.integers(1, 4, -1)), 2, 2)
    anchors = g.constant(np.concatenate(centres, 2).astype("f"))
    low, high = g.add("Sub", anchors, before, channels=2), g.add("Add", anchors, after, channels=2)
    boxes = g.concat(g.add("Div", g.add("Add", low, high), g.constant(np.float32(2))), g.add("Sub", high, low))
    boxes = g.add("Mul", boxes, g.constant(np.concatenate(strides).astype("f")))
    return g.model(height, width, [g.concat(boxes, g.add("Sigmoid", scores))])


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    network = {network.__name__: network for network in (resnet50, resnet18, mobilenet_v2, yolov5s, yolov8n)}[path.stem]
    onnx.save(network(), path)
