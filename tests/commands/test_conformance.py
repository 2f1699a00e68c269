"""ONNX's own cases. Each one either passes, or is refused at load by its operator's name."""

import fnmatch
import json
import subprocess

import numpy as np
import onnx_cases
import pytest
from conftest import PLAIN_COMMAND

# Cases that are refused although tern has their operators.
REFUSED = {
    "affine_grid_*_expanded": "known only at run time",
    "center_crop_pad_*_expanded": "known only at run time",
    "*window*_expanded": "known only at run time",
    "batchnorm_*_training_mode": "(BatchNormalization): the model was exported in training mode",
    "training_dropout": "(Dropout): the model was exported in training mode",
    "training_dropout_[dm]*": "(Dropout): the model was exported in training mode",
    "loop11": "--constant trip_count=",
    "range_*_expanded": "--constant start=",
    "stft*": "known only at run time",
    "scan_sum": "opset 9 or later",
    "einsum_batch_diagonal": "(Einsum): the equation",
    "maxunpool_export_with_output_shape": "(MaxUnpool): the output cannot be",
    "not_?d": "opset 1",
}


@pytest.fixture(scope="module")
def known():
    return {
        operator["name"] for operator in json.loads(subprocess.check_output([PLAIN_COMMAND, "operators", "--json"]))
    }


def refusal(name, model, known):
    unknown = [node.op_type for node in model.graph.node if node.op_type not in known]
    reasons = [text for pattern, text in REFUSED.items() if fnmatch.fnmatchcase(name, pattern)]
    return next(iter(unknown + reasons), None)


@pytest.mark.parametrize("name", onnx_cases.NAMES)
def test_case(plain_tern, known, name):
    model, inputs, expected = onnx_cases.load(name)
    if text := refusal(name, model, known):
        assert text in plain_tern.run(model, inputs, status=3)
        return
    for got, want in zip(plain_tern.run(model, inputs), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if name.startswith("bernoulli"):  # The draws are each runtime's own.
            assert set(got.ravel()) == {0, 1}
        elif want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5)
        else:
            np.testing.assert_array_equal(got, want)
