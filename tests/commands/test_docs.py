"""The docs' first examples, as they are written there. They need only what plain `make` leaves."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from detectors import Distances
from models import model, node, noise
from PIL import Image


@pytest.fixture
def shell(tmp_path):
    """Runs a line in a folder that looks like the checkout, with the files that the examples name."""
    for name in "build", "examples", "runtime":
        (tmp_path / name).symlink_to(Path(name).resolve())
    frame = {"images": noise(1, 3, 64, 64)}
    nodes = [node("Conv", ["images", "w"], ["map"], strides=[8, 8]), node("Reshape", ["map", "shape"], ["y"])]
    layer = model(nodes, frame, {"w": noise(7, 3, 8, 8), "shape": np.array([1, 7, 64])})
    (tmp_path / "model.onnx").write_bytes(layer.SerializeToString())
    net = Distances()
    detector = net.giving(y=net.transposed(net.join(net.centres, net.sizes, net.scores)))
    (tmp_path / "yolov8n.onnx").write_bytes(detector.SerializeToString())
    np.save(tmp_path / "frame.npy", frame["images"])
    Image.new("RGB", (80, 60)).save(tmp_path / "photo.jpg")
    return lambda line: subprocess.check_output(line, shell=True, cwd=tmp_path, text=True)


def examples(page, start):
    return re.findall(rf"^    ({start} .*)$", Path(page).read_text(), re.MULTILINE)


def test_the_commands_of_the_readme(shell, tmp_path):
    lines = examples("README.md", "build/release/tern")
    assert len(lines) >= 4
    for line in lines:
        shell(line)
    assert np.load(tmp_path / "out/output_0.npy").shape == (1, 7, 64)
    assert Image.open(tmp_path / "boxes.png").size == (80, 60)


def test_the_first_program(shell):
    (line,) = examples("docs/library.md", "cc")
    shell(line)
    assert "448 values" in shell("./a.out model.onnx")
