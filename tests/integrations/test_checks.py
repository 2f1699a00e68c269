"""tern_engine_check() and tern_model_check(), called through the wheel's library since the data is written here."""

from ctypes import byref, c_double, c_void_p, pointer
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import redness_detector, save_model
from onnx import helper, numpy_helper


def save_set(number, inputs, outputs):
    folder = Path(f"test_data_set_{number}")
    folder.mkdir(exist_ok=True)
    for kind, tensors in ("input", inputs), ("output", outputs):
        for i, (name, value) in enumerate(tensors.items()):
            onnx.save_tensor(numpy_helper.from_array(np.float32(value), name), folder / f"{kind}_{i}.pb")


class Policy:
    """It adds up its inputs."""

    def __init__(self, tern):
        self.c, self.error = tern._library.c, tern._library.Error()
        self.model, self.engine = c_void_p(), c_void_p()
        path = save_model([helper.make_node("Add", "xs", "y")], {"x": (1, [1]), "s": (1, [1])})
        self.state = tern._library.State(b"s", b"y")
        self.options = tern._library.EngineOptions(states=pointer(self.state), state_count=1)
        assert not self.c.tern_model_load_file(bytes(path), byref(self.model), None)
        assert not self.c.tern_engine_create(self.model, byref(self.options), byref(self.engine), None)

    def run(self, x):
        numbers = np.float32([x])
        self.c.tern_engine_write(self.engine, 0, c_void_p(numbers.ctypes.data), c_void_p(4), None)
        self.c.tern_engine_run(self.engine, None)
        self.c.tern_engine_read(self.engine, 0, c_void_p(numbers.ctypes.data), c_void_p(4), None)
        return numbers[0]

    def complaint(self):
        failed = self.c.tern_engine_check(self.engine, b".", c_double(0), byref(self.error))
        return self.error.message.decode() if failed else ""


@pytest.mark.parametrize("gives_state", [False, True])
def test_sets_are_an_episode_and_leave_no_state(tern, gives_state):
    for number, (before, x) in enumerate([(0, 2), (2, 3)] + [(0, 7)] * gives_state):
        save_set(number, {"x": [x]} | ({"s": [before]} if gives_state else {}), {"y": [before + x]})
    policy = Policy(tern)
    policy.run(100)
    assert policy.complaint() == ""
    assert policy.run(1) == 1
    save_set(1, {}, {"y": [6]})
    assert "6 was expected" in policy.complaint()


def test_a_state_that_the_engine_cannot_be_given(tern):
    save_set(0, {"x": [1], "s": [5]}, {"y": [6]})
    policy = Policy(tern)
    assert "tern_model_check()" in policy.complaint()
    assert not policy.c.tern_model_check(policy.model, byref(policy.options), b".", c_double(0), None)


def test_a_model_that_takes_frames(tern):
    library, detector = tern._library, tern.Detector(redness_detector())
    error = library.Error()
    for score, is_right in (1, True), (0.5, False):
        save_set(0, {"x": np.ones((1, 3, 64, 64))}, {"y": [[[16, 24, 48, 40, score, 1]]]})
        status = library.c.tern_model_check(detector._model, pointer(detector._options), b".", c_double(0), None)
        assert (status == 0) == is_right
    assert library.c.tern_engine_check(detector._engine, b".", c_double(0), byref(error))
    assert b"tern_model_check()" in error.message
