"""Writes one of the benchmark's networks for LiteRT, as its own converter would: channels last, with fused ReLUs.

In 8 bits, each tensor's range is that which it has on one picture."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

Encoding = tuple[Any, Any]  # Scales and zero points.
SAME, VALID = 0, 1
FUSED = {"Relu": 1, "Clip": 3}
ONLY_MOVE = {"Concat", "Split", "MaxPool", "Resize", "Flatten", "Reshape"}  # Their tensors must share an encoding.


def every_value(model: onnx.ModelProto, image: Any) -> dict[str, Any]:
    names = [name for node in model.graph.node for name in node.output]
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    values = onnxruntime.InferenceSession(exposed.SerializeToString()).run(None, {"images": image})
    return dict(zip(names, values, strict=True), images=image)


def calibrate(graph: onnx.GraphProto, values: dict[str, Any]) -> dict[str, Encoding]:
    sharers = {name: {name} for name in values}
    for node in graph.node:
        if node.op_type in ONLY_MOVE:
            joined = set().union(*(sharers[name] for name in [*node.input, *node.output] if name in values))
            sharers |= dict.fromkeys(joined, joined)
    encodings: dict[str, Encoding] = {}
    for name, group in sharers.items():
        low = min(0, *(values[other].min() for other in group))
        scale = float(max(values[other].max() for other in group) - low) / 255
        encodings[name] = [scale], [round(-128 - low / scale)]
    return encodings | {node.output[0]: ([1 / 256], [-128]) for node in graph.node if node.op_type == "Sigmoid"}


class Converter:
    def __init__(self, model: onnx.ModelProto, image: Any, is_quantized: bool) -> None:
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.values = every_value(model, image)
        self.encodings = calibrate(model.graph, self.values) if is_quantized else {}
        self.readers = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self.readers[name].append(node)
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

        self.ids = {"images": self.activation("images")}
        self.graph.inputs = [self.ids["images"]]
        if is_quantized:
            self.graph.inputs = [self.tensor(self.shape_of("images"))]
            self.operator("QUANTIZE", self.graph.inputs, [self.ids["images"]])
        for node in model.graph.node:
            if node.output[0] not in self.ids:
                self.convert(node)
        last = model.graph.output[0].name
        self.graph.outputs = [self.ids[last]]
        if is_quantized:
            self.graph.outputs = [self.tensor(self.shape_of(last))]
            self.operator("DEQUANTIZE", [self.ids[last]], self.graph.outputs)

    def shape_of(self, name: str) -> list[int]:
        shape = self.values[name].shape
        return [shape[0], *shape[2:], shape[1]] if len(shape) == 4 else list(shape)

    def tensor(self, shape: Any, data: Any = None, encoding: Encoding | None = None, axis: int = 0) -> int:
        tensor = schema.TensorT()
        tensor.shape, tensor.name = list(shape), f"t{len(self.graph.tensors)}"
        tensor.type = schema.TensorType.INT8 if encoding else schema.TensorType.FLOAT32
        if data is not None:
            tensor.type, tensor.buffer = getattr(schema.TensorType, data.dtype.name.upper()), len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        if encoding:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = map(list, encoding)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def activation(self, name: str, shape: Any = None) -> int:
        return self.tensor(shape or self.shape_of(name), encoding=self.encodings.get(name))

    def integers(self, values: Any) -> int:
        return self.tensor(np.shape(values), np.array(values, np.int32))

    def operator(self, code: str, inputs: list[int], outputs: list[int], kind: str = "", **options: Any) -> None:
        entry = schema.OperatorCodeT()
        entry.builtinCode = getattr(schema.BuiltinOperator, code)
        entry.deprecatedBuiltinCode = min(entry.builtinCode, 127)
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self.model.operatorCodes), inputs, outputs
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")()
            vars(operator.builtinOptions).update(options)
        self.model.operatorCodes.append(entry)
        self.graph.operators.append(operator)

    def weights_and_bias(self, node: onnx.NodeProto, order: tuple[int, ...]) -> list[int]:
        weights, bias = self.constants[node.input[1]], self.constants[node.input[2]]
        if not self.encodings:
            return [self.tensor(values.shape, values) for values in (weights.transpose(order), bias)]
        scales = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True) / 127
        levels = np.round(weights / scales).astype(np.int8).transpose(order)
        bias_scales, zeros = scales.ravel() * np.float32(self.encodings[node.input[0]][0][0]), [0] * len(bias)
        return [
            self.tensor(levels.shape, levels, (scales.ravel(), zeros), order.index(0)),
            self.tensor(bias.shape, np.round(bias / bias_scales).astype(np.int32), (bias_scales, zeros)),
        ]

    def window(self, name: str, attributes: dict[str, Any]) -> tuple[int, dict[str, int]]:
        """At a stride of 2, SAME differs from ONNX's padding. XNNPACK folds the PAD that then stands in for it."""
        stride, pad = attributes["strides"][0], attributes["pads"][0]
        options = {"strideW": stride, "strideH": stride, "padding": SAME if pad and stride == 1 else VALID}
        if not pad or stride == 1:
            return self.ids[name], options
        pads = np.array([[0, 0], [pad, pad], [pad, pad], [0, 0]])
        padded = self.activation(name, (self.shape_of(name) + pads.sum(1)).tolist())
        self.operator("PAD", [self.ids[name], self.integers(pads)], [padded], "Pad")
        return padded, options

    def convert(self, node: onnx.NodeProto) -> None:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        names, readers, fused = list(node.output), self.readers[node.output[0]], {"fusedActivationFunction": 0}
        if node.op_type in ("Conv", "Add") and len(readers) == 1 and readers[0].op_type in FUSED:
            names, fused = list(readers[0].output), {"fusedActivationFunction": FUSED[readers[0].op_type]}
        self.ids |= {name: self.activation(name) for name in names}
        x, y = [self.ids[name] for name in node.input if name in self.ids], [self.ids[name] for name in names]
        shape = self.values[names[0]].shape
        match node.op_type:
            case "Conv" if attributes["group"] > 1:
                source, options = self.window(node.input[0], attributes)
                operands = [source, *self.weights_and_bias(node, (1, 2, 3, 0))]
                self.operator(
                    "DEPTHWISE_CONV_2D", operands, y, "DepthwiseConv2D", depthMultiplier=1, **options, **fused
                )
            case "Conv":
                source, options = self.window(node.input[0], attributes)
                operands = [source, *self.weights_and_bias(node, (0, 2, 3, 1))]
                self.operator("CONV_2D", operands, y, "Conv2D", **options, **fused)
            case "MaxPool":  # ResNet's follows a ReLU, so zeros may pad it.
                source, options = self.window(node.input[0], attributes)
                side = attributes["kernel_shape"][0]
                self.operator("MAX_POOL_2D", [source], y, "Pool2D", filterWidth=side, filterHeight=side, **options)
            case "Gemm":
                self.operator("FULLY_CONNECTED", x + self.weights_and_bias(node, (0, 1)), y, "FullyConnected")
            case "Add" | "Mul":
                self.operator(node.op_type.upper(), x, y, node.op_type, **fused)
            case "Sigmoid":
                self.operator("LOGISTIC", x, y)
            case "Concat":
                self.operator("CONCATENATION", x, y, "Concatenation", axis=3 if len(shape) == 4 else attributes["axis"])
            case "Split":
                self.operator("SPLIT", [self.integers(3), *x], y, "Split", numSplits=len(y))
            case "Resize":
                self.operator("RESIZE_NEAREST_NEIGHBOR", [*x, self.integers(shape[2:])], y, "ResizeNearestNeighbor")
            case "GlobalAveragePool":
                self.operator("MEAN", [*x, self.integers([1, 2])], y, "Reducer", keepDims=True)
            case "Flatten":
                self.operator("RESHAPE", [*x, self.integers(shape)], y)
            case "Reshape":
                planes = self.activation(node.input[0], self.values[node.input[0]].shape)
                self.operator("TRANSPOSE", [*x, self.integers([0, 3, 1, 2])], [planes], "Transpose")
                self.operator("RESHAPE", [planes, self.integers(shape)], y)
            case other:
                raise NotImplementedError(other)


def write(model: onnx.ModelProto, image: Any, is_quantized: bool, path: Path) -> None:
    builder = flatbuffers.Builder()
    builder.Finish(Converter(model, image, is_quantized).model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
