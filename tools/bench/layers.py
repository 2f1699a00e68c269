"""Builds ONNX graphs a layer at a time, with seeded weights and batch norm already folded."""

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
        if self.activation == "hard_swish":
            return self.add("HardSwish", x)
        return self.add("Relu", x) if self.activation == "relu" else self.add("Mul", x, self.add("Sigmoid", x))

    def linear_conv(self, x: str, filters: int, side: int = 1, stride: int = 1, groups: int = 1, gap: int = 1) -> str:
        operands = x, self.weights(filters, self.channels[x] // groups, side, side), self.weights(filters)
        window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [(side - 1) // 2 * gap] * 4}
        return self.add("Conv", *operands, channels=filters, group=groups, dilations=[gap] * 2, **window)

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

    def depthwise(self, x: str, side: int = 3, stride: int = 1, gap: int = 1) -> str:
        return self.linear_conv(x, self.channels[x], side, stride, self.channels[x], gap)

    def gated(self, x: str, narrow: int) -> str:
        """Squeeze-and-excite."""
        gate = self.linear_conv(self.conv(self.add("GlobalAveragePool", x), narrow), self.channels[x])
        return self.add("Mul", x, self.add("HardSigmoid" if self.activation == "hard_swish" else "Sigmoid", gate))

    def dense(self, x: str, size: int) -> str:
        rows = self.channels[x]
        matrix = self.constant((self.noise.standard_normal((rows, size)) / np.sqrt(rows)).astype("f"))
        return self.add("Add", self.add("MatMul", x, matrix, channels=size), self.weights(size))

    def reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.integers(*shape))

    def ones_for_cells(self, x: str) -> str:
        """[1, 1, height, width], from the shape of x, so that a model's size may be left open."""
        shape = self.add("Concat", self.integers(1, 1), self.add("Shape", x, start=2), axis=0, channels=1)
        return self.add("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, "f")))

    def classify(self, x: str) -> str:
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        return self.add("Gemm", x, self.weights(1000, self.channels[x]), self.weights(1000), transB=1)

    def model(self, height: int, width: int, outputs: list[str]) -> onnx.ModelProto:
        return self.model_of([1, 3, height, width], outputs)

    def model_of(self, shape: list[int], outputs: list[str]) -> onnx.ModelProto:
        images = helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "network", [images], ends, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)
