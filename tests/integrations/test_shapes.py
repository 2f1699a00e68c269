"""The Python package with shapes that change, an Engine's options, and the stand-in for ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from conftest import DETECTOR, PHOTO, ROOT, needs_acceptance, save_model
from onnx import TensorProto, helper
from PIL import Image

FLOAT = TensorProto.FLOAT
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (64, 48)).astype("f")


def dense_model(**options):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    return save_model(nodes, {"x": (FLOAT, ["batch", None, 64])}, w=WEIGHTS, **options)


def rows(*shape):
    return np.random.default_rng(sum(shape)).integers(-3, 4, (*shape, 64)).astype("f")


def expect_right(engine, *shape):
    x = rows(*shape)
    np.testing.assert_array_equal(engine.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0))


def test_any_shape_in_any_call_on_one_set_of_weights(tern):
    engine = tern.Engine(dense_model())
    assert engine.memory is None
    expect_right(engine, 1, 5)
    first = engine.memory
    for shape in (3, 2), (1, 5), (2, 40), (0, 3), (3, 2):
        expect_right(engine, *shape)
    assert engine.inputs == {"x": (3, 2, 64)}
    assert engine.memory.weights == first.weights > WEIGHTS.nbytes
    with pytest.raises(ValueError, match=r"cannot be \(1, 2, 63\)"):
        engine.run({"x": np.zeros((1, 2, 63), "f")})
    expect_right(engine, 3, 2)


def test_the_stalest_plan_gives_way(tern):
    engine = tern.Engine(dense_model(), max_plans=2)
    for length in [1, 500, *range(2, 100), 1]:
        expect_right(engine, 1, length)
    assert engine.memory.inputs_and_outputs == (99 + 1) * 64 * 4


def test_a_plan_past_the_limit_is_refused_and_the_rest_go_on(tern):
    engine = tern.Engine(dense_model(), memory_limit=1 << 20)
    expect_right(engine, 1, 5)
    with pytest.raises(tern.TernError, match="more than the limit"):
        engine.run({"x": rows(1, 10_000)})
    expect_right(engine, 1, 5)


def test_a_second_engine_shares_the_weights_and_outlasts_the_first(tern):
    first = tern.Engine(dense_model())
    with pytest.raises(ValueError, match="not been given any shapes"):
        expect_right(tern.Engine("model.onnx", share_weights_with=first), 1, 2)
    expect_right(first, 1, 5)
    second = tern.Engine("model.onnx", share_weights_with=first)
    second.prepare({"x": (1, 2, 64)})
    assert (second.memory.weights, second.memory.shared_weights) == (0, first.memory.weights)
    first.close()
    expect_right(second, 4, 4)


def test_state_stays_on_the_device_whatever_the_shape(tern):
    nodes = [helper.make_node("ReduceSum", ["x", "axis"], ["s"]), helper.make_node("Add", ["s", "total"], ["y"])]
    inputs = {"x": (FLOAT, ["batch", "length"]), "total": (FLOAT, ["batch", 1])}
    engine = tern.Engine(save_model(nodes, inputs, axis=[1]), states={"total": "y"})
    totals = [engine.run({"x": np.ones((2, length), "f")})["y"][1, 0] for length in (3, 5, 3)]
    assert totals == [3, 8, 11]
    with pytest.raises(tern.TernError, match="do not broadcast"):
        engine.run({"x": np.ones((3, 3), "f")})
    engine.reset_state()
    assert engine.run({"x": np.ones((2, 5), "f")})["y"][0, 0] == 5


def test_submit_and_wait(tern):
    engine = tern.Engine(dense_model(), background=True, threads=1)
    x = rows(2, 9)
    expected = np.maximum(x @ WEIGHTS, 0)
    given = np.asfortranarray(x)
    engine.submit({"x": given})
    given[:] = 0
    with pytest.raises(ValueError, match="call wait"):
        engine.run({"x": x})
    np.testing.assert_array_equal(engine.wait(60)["y"], expected)
    with pytest.raises(ValueError, match="no submitted run"):
        engine.wait()


def test_outputs_are_described_and_may_be_inner_tensors(tern):
    engine = tern.Engine(dense_model(), outputs=["h"])
    assert engine.outputs == [tern.TensorDescription("h", None, None)]
    np.testing.assert_array_equal(engine.run({"x": rows(1, 2)})["h"], rows(1, 2) @ WEIGHTS)
    assert engine.outputs == [tern.TensorDescription("h", np.dtype("f"), (1, 2, 48))]


@pytest.mark.parametrize(
    "options", [{"tuning": "fast"}, {"memory_limit": -1}, {"max_plans": 0}, {"states": {"z": "y"}}, {"outputs": "y"}]
)
def test_a_bad_option_is_named(tern, options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))}|no input"):
        tern.Engine(dense_model(), **options)


@needs_acceptance
def test_a_detector_changes_size_and_format_on_the_same_weights(tern):
    detector = tern.Detector(DETECTOR)
    photo = np.asarray(Image.open(PHOTO).convert("RGB"))
    engine, weights, best = detector._engine.value, detector.memory.weights, detector(photo)[0]
    enlarged = photo.repeat(5, 0).repeat(5, 1)
    Image.fromarray(enlarged).save("large.png")
    by_command = subprocess.check_output([ROOT / "build/release/tern", "detect", DETECTOR, "large.png", "--json"])
    large = detector(enlarged)[0]
    assert large.class_index == best.class_index
    np.testing.assert_allclose(large.box, json.loads(by_command)[0]["box"], atol=0.01)
    assert detector(photo[..., ::-1], "bgr")[0] == best == detector(photo)[0]
    assert detector._engine.value == engine
    assert detector.memory.weights < 1.02 * weights


# ---- The stand-in. tests/exports tries it under other people's packages. ----


def test_a_session_describes_its_model(tern):
    model = onnx.load(dense_model(metadata={"names": "['é']"}))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", FLOAT, ["batch", "length", 48]))
    model.producer_name, model.doc_string, model.model_version = "maker", "about", 7
    session = tern.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    described = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
    assert described == [("x", "tensor(float)", ["batch", None, 64]), ("y", "tensor(float)", ["batch", "length", 48])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.description, meta.version) == ("maker", "test", "about", 7)
    assert meta.custom_metadata_map == {"names": "['é']"}
    assert session.get_providers() == tern.get_available_providers() == ["CPUExecutionProvider"]


def test_a_session_gives_outputs_in_the_order_asked(tern):
    options = tern.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = tern.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with pytest.warns(RuntimeWarning, match="CoreML"):
        session = tern.InferenceSession(
            dense_model(outputs="yh"), options, ["CoreMLExecutionProvider", "CPUExecutionProvider"]
        )
    x = rows(2, 3)
    np.testing.assert_array_equal(session.run(["h", "y"], {"x": x}), [x @ WEIGHTS, np.maximum(x @ WEIGHTS, 0)])
    np.testing.assert_array_equal(session.run(None, {"x": x[:1].astype(int).tolist()})[1], x[:1] @ WEIGHTS)
    with pytest.raises(ValueError, match="the model gives"):
        session.run(["z"], {"x": x})


def test_what_a_session_cannot_honour_is_an_error(tern):
    path = dense_model()
    with pytest.raises(ValueError, match="enable_profiling"):
        tern.InferenceSession(path, tern.SessionOptions(enable_profiling=True))
    with pytest.raises(ValueError, match="none of the providers"):
        tern.InferenceSession(path, providers=["CUDAExecutionProvider"])
    with pytest.raises(ValueError, match="device_id=1"):
        tern.InferenceSession(path, providers=[("CPUExecutionProvider", {"device_id": 1})])
    with pytest.raises(AttributeError, match="use_per_session_threads"):
        tern.SessionOptions().use_per_session_threads = False
