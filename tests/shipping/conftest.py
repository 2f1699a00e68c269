import numpy as np
import onnx
import pytest
from cross import run
from onnx import helper, numpy_helper


@pytest.fixture(scope="session")
def cross_builds():
    """They share build/aarch64, which the last leaves with every back end."""
    run("make", "cross", "BOARD=raspberry-pi-4", "STATIC=1")
    run("make", "cross", "BOARD=jetson-orin-nano", "BACKENDS=cuda,cpu")
    run("make", "cross", "BOARD=jetson-tx2", "BACKENDS=cuda,cpu")
    run("make", "cross", "BOARD=raspberry-pi-5", "GSTREAMER=1")
    run("make", "cross", "BOARD=jetson-tx2")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "my models"
    folder.mkdir()
    for name, op, shape, weights in [
        ("policy", "MatMul", (1, 48), (48, 12)),
        ("perception", "Conv", (1, 3, 16, 16), (8, 3, 3, 3)),
    ]:
        graph = helper.make_graph(
            [helper.make_node(op, ["x", "w"], ["y"])],
            name,
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
            [helper.make_empty_tensor_value_info("y")],
            [numpy_helper.from_array(np.ones(weights, "f"), "w")],
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / f"{name}.onnx")
    return [f"-D{name.upper()}={folder}/{name}.onnx" for name in ("policy", "perception")]
