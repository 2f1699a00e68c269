"""Chooses which of a model's nodes to quantise.

One scale serves a whole tensor, so two kinds must stay in floats. In a head, pixels and scores meet. In a transformer's
residual stream, a few channels are far larger than the rest.
"""

from __future__ import annotations

from collections import defaultdict

import onnx

CONVOLUTIONS = {"Conv", "ConvTranspose"}
PRODUCTS = {"MatMul", "Gemm"}
RESHAPINGS = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity"}
# Between two convolutions, these are quantised too, so that the tensors there can stay in 8 bits.
LINKS = {"Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "MaxPool", "Concat", "Split", "Resize"}


def name_every_node(graph: onnx.GraphProto) -> None:
    """The quantiser knows nodes by name, but a file may leave names out, or repeat them."""
    names = {""}
    for index, node in enumerate(graph.node):
        while node.name in names:
            node.name = f"{node.name or node.op_type}_{index}"
        names.add(node.name)


def find_constants(graph: onnx.GraphProto) -> set[str]:
    constants = {"", *(each.name for each in graph.initializer)}
    for node in graph.node:
        if node.op_type == "Shape" or constants.issuperset(node.input):
            constants.update(node.output)
    return constants


def find_layers(graph: onnx.GraphProto, constants: set[str]) -> list[onnx.NodeProto]:
    """The nodes with learned weights. One that weighs a softmax's shares is part of a box's decoding (DFL)."""
    weights = {each.name for each in graph.initializer}
    shares: set[str] = set()
    layers = []
    for node in graph.node:
        if node.op_type == "Softmax" or (node.op_type in RESHAPINGS and node.input[0] in shares):
            shares.update(node.output)
        is_dense = node.op_type in CONVOLUTIONS | PRODUCTS
        if is_dense and node.input[1] in weights and node.input[0] not in shares and node.input[0] not in constants:
            layers.append(node)
    return layers


def find_body(graph: onnx.GraphProto, layers: list[onnx.NodeProto]) -> set[str]:
    """The names of the nodes that lead to a layer. The rest, with the last layers, are the head."""
    leads_to_layer = {name for layer in layers for name in layer.input}
    body = set()
    for node in reversed(graph.node):
        if leads_to_layer.intersection(node.output):
            body.add(node.name)
            leads_to_layer.update(node.input)
    return body


def choose_nodes(graph: onnx.GraphProto, with_products: bool, with_links: bool) -> set[str]:
    constants = find_constants(graph)
    layers = find_layers(graph, constants)
    body = find_body(graph, layers)
    chosen = {each.name for each in layers if each.name in body and (with_products or each.op_type in CONVOLUTIONS)}

    # A link is chosen only if convolutions and links alone feed it, which is never so in a residual stream.
    feature_maps: set[str] = set()
    for node in graph.node:
        computed = [name for name in node.input if name not in constants]
        is_link = node.op_type in LINKS and node.name in body and bool(computed) and feature_maps.issuperset(computed)
        if is_link and (with_links or node.op_type in ("Relu", "Clip")):
            chosen.add(node.name)
        if is_link or (node.name in chosen and node.op_type in CONVOLUTIONS):
            feature_maps.update(node.output)
    return chosen


def shield_other_readers(graph: onnx.GraphProto, chosen: set[str]) -> None:
    """The quantiser rounds a tensor for all of its readers. So where a stream in floats also feeds a chosen layer, that
    layer gets a copy of its own. A copy costs nothing in a run."""
    readers = defaultdict(set)
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.name)
    for output in graph.output:
        readers[output.name].add("")
    rounded = {
        name for node in graph.node if node.name in chosen and node.op_type not in PRODUCTS for name in node.output
    }

    nodes = []
    copies: dict[str, str] = {}
    for node in graph.node:
        source = node.input[0] if node.name in chosen else ""
        if source and source not in rounded and not chosen.issuperset(readers[source]):
            if source not in copies:
                copies[source] = f"{source}.for_8_bits"
                nodes.append(onnx.helper.make_node("Identity", [source], [copies[source]], copies[source]))
            node.input[0] = copies[source]
        nodes.append(node)
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer, graph.doc_string)
    )
