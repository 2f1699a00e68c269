"""Writes ONNX graphs from published weights, which spares the demo installing PyTorch."""

from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


class Network:
    """Layers are named as their weights are."""

    def __init__(self, weights_path: str) -> None:
        self.weights = load_file(weights_path)
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input is a name, or the value of a constant."""
        name = name or f"{op}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{name}.{i}" for i, value in enumerate(inputs)]
        self.weights |= {key: np.asarray(v) for key, v in zip(names, inputs, strict=True) if not isinstance(v, str)}
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def conv(self, x: str, names: tuple[str, str], stride: int = 1, relu: bool = True) -> str:
        """`names` are those of the convolution and of its batch norm."""
        weight = f"{names[0]}.weight"
        x = self.add(
            "Conv", x, weight, name=names[0], strides=[stride] * 2, pads=[self.weights[weight].shape[-1] // 2] * 4
        )
        x = self.add(
            "BatchNormalization",
            x,
            *(f"{names[1]}.{part}" for part in ("weight", "bias", "running_mean", "running_var")),
        )
        return self.add("Relu", x) if relu else x

    def layer_names(self, stage: int, block: int, layer: int) -> tuple[str, str]:
        """Stage -1 is the stem, and layer 3 a block's shortcut."""
        raise NotImplementedError

    def resnet50(self, x: str) -> str:
        x = self.conv(x, self.layer_names(-1, 0, 0), stride=2)
        x = self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate([3, 4, 6, 3]):
            for block in range(depth):
                names = [self.layer_names(stage, block, layer) for layer in range(4)]
                stride = 2 if stage and not block else 1
                y = self.conv(self.conv(self.conv(x, names[0]), names[1], stride), names[2], relu=False)
                x = self.add("Relu", self.add("Add", x if block else self.conv(x, names[3], stride, relu=False), y))
        return x

    def model(self, input_shape: list[int], outputs: list[str]) -> onnx.ModelProto:
        used = dict.fromkeys(name for node in self.nodes for name in node.input if name in self.weights)
        graph = helper.make_graph(
            self.nodes,
            type(self).__name__,
            [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, input_shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        )


class Classifier(Network):
    """microsoft/resnet-50."""

    METADATA: ClassVar[dict[str, str]] = {}

    def layer_names(self, stage: int, block: int, layer: int) -> tuple[str, str]:
        name = f"resnet.encoder.stages.{stage}.layers.{block}." + ("shortcut" if layer == 3 else f"layer.{layer}")
        name = "resnet.embedder.embedder" if stage < 0 else name
        return f"{name}.convolution", f"{name}.normalization"

    def build(self) -> onnx.ModelProto:
        x = self.add("Flatten", self.add("GlobalAveragePool", self.resnet50("pixels")))
        self.add("Gemm", x, "classifier.1.weight", "classifier.1.bias", name="logits", transB=1)
        return self.model([1, 3, 224, 224], ["logits"])


class Detector(Network):
    """facebook/detr-resnet-50. It takes levels from 0 to 1, and gives boxes in pixels."""

    HEIGHT, WIDTH, FEATURES, HEADS = 320, 480, 256, 8

    # This DETR has no anchors, so its graph cannot show what its boxes mean. `tern describe` writes such a text.
    METADATA: ClassVar[dict[str, str]] = {
        "tern.description": f"""[description]
format = 1

[head]
family = decoded
fields = x1,y1,x2,y2/score/class
units = pixels
columns = last
nms = no

[picture]
size = {WIDTH}x{HEIGHT}
bits = 8
fit = stretch
crop = 1
padding = 0
order = rgb
scale = {1 / 255:.9f}
mean = 0,0,0
std = 1,1,1
shrink = bilinear
"""
    }

    def layer_names(self, stage: int, block: int, layer: int) -> tuple[str, str]:
        name = "model.backbone.conv_encoder.model" + (f".layer{stage + 1}.{block}" if stage >= 0 else "")
        if layer == 3:
            return f"{name}.downsample.0", f"{name}.downsample.1"
        return f"{name}.conv{layer + 1}", f"{name}.bn{layer + 1}"

    def linear(self, x: str, name: str) -> str:
        return self.add("Gemm", x, f"{name}.weight", f"{name}.bias", name=name, transB=1)

    def norm(self, x: str, name: str) -> str:
        return self.add("LayerNormalization", x, f"{name}.weight", f"{name}.bias")

    def attend(self, name: str, x: str, queries: str, keys: str, values: str) -> str:
        size = self.FEATURES // self.HEADS
        q, k, v = (
            self.add(
                "Transpose",
                self.add("Reshape", self.linear(rows, f"{name}.{part}_proj"), [-1, self.HEADS, size]),
                perm=order,
            )
            for rows, part, order in [(queries, "q", [1, 0, 2]), (keys, "k", [1, 2, 0]), (values, "v", [1, 0, 2])]
        )
        shares = self.add("Softmax", self.add("Mul", self.add("MatMul", q, k), np.float32(size**-0.5)))
        y = self.add(
            "Reshape", self.add("Transpose", self.add("MatMul", shares, v), perm=[1, 0, 2]), [-1, self.FEATURES]
        )
        return self.norm(self.add("Add", x, self.linear(y, f"{name}.out_proj")), f"{name}_layer_norm")

    def feed_forward(self, name: str, x: str) -> str:
        y = self.linear(self.add("Relu", self.linear(x, f"{name}.fc1")), f"{name}.fc2")
        return self.norm(self.add("Add", x, y), f"{name}.final_layer_norm")

    def positions(self) -> Any:
        """Sines and cosines of each cell's row, then of its column."""
        rows, columns, half = self.HEIGHT // 32, self.WIDTH // 32, self.FEATURES // 2
        places = (np.indices((rows, columns)).reshape(2, -1).T + 1) / (rows, columns) * 2 * np.pi
        angles = places[..., None] / 10000 ** (np.arange(half) // 2 * 2 / half) + np.arange(half) % 2 * np.pi / 2
        return np.sin(angles).reshape(-1, self.FEATURES).astype("f")

    def build(self) -> onnx.ModelProto:
        mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f").reshape(2, 3, 1, 1)
        x = self.resnet50(self.add("Div", self.add("Sub", "pixels", mean), deviation))
        x = self.add("Conv", x, "model.input_projection.weight", "model.input_projection.bias")
        cells = self.add("Transpose", self.add("Reshape", x, [self.FEATURES, -1]))
        for layer in range(6):
            name, placed = f"model.encoder.layers.{layer}", self.add("Add", cells, self.positions())
            cells = self.feed_forward(name, self.attend(f"{name}.self_attn", cells, placed, placed, cells))

        slots, placed = "model.query_position_embeddings.weight", self.add("Add", cells, self.positions())
        x = self.add("Identity", np.zeros_like(self.weights[slots]))
        for layer in range(6):
            name, asking = f"model.decoder.layers.{layer}", self.add("Add", x, slots)
            x = self.attend(f"{name}.self_attn", x, asking, asking, x)
            x = self.feed_forward(
                name, self.attend(f"{name}.encoder_attn", x, self.add("Add", x, slots), placed, cells)
            )
        x = self.norm(x, "model.decoder.layernorm")

        shares = self.add("Softmax", self.linear(x, "class_labels_classifier"))
        shares = self.add("Slice", shares, [0], [-1], [1])  # The last class is "nothing".
        for layer in range(3):
            x = self.add("Relu" if layer < 2 else "Sigmoid", self.linear(x, f"bbox_predictor.layers.{layer}"))
        to_corners = np.kron([[1, 1], [-0.5, 0.5]], np.diag([self.WIDTH, self.HEIGHT])).astype("f")
        self.add("MatMul", x, to_corners, name="boxes")
        self.add("ReduceMax", shares, name="scores", axes=[1], keepdims=0)
        self.add("ArgMax", shares, name="classes", axis=1, keepdims=0)
        return self.model([1, 3, self.HEIGHT, self.WIDTH], ["boxes", "scores", "classes"])
