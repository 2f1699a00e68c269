"""Packages that are built on ONNX Runtime, with tern's in its place. Run by hand, after `make wheel`.

Each runs twice in a process of its own, and the only difference is which module `import onnxruntime` gives.
"""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from test_detectors import randomise
from ultralytics import YOLO

ROOT = Path(__file__).parents[2]
SWAP = "import sys, tern_runtime; sys.modules['onnxruntime'] = tern_runtime\n"

PREDICT = """
from ultralytics import YOLO
model = YOLO("model.onnx", task="detect")
for source in "wide.png", "tall.png", "wide.png", *BATCHES:
    for result in model.predict(source, imgsz=320, max_det=20, verbose=False):
        found.append(result.boxes.data.tolist())
session = model.predictor.model.session
"""

READ = """
from rapidocr_onnxruntime import RapidOCR
reader = RapidOCR()
for source in "short.png", "long.png":
    found.append(reader(source)[0])
session = reader.text_rec.session.session
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_the_wheel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(max((ROOT / "build/release").glob("*.whl"), key=os.path.getmtime)) as wheel:
        wheel.extractall(tmp_path)


def on_both(program):
    ending = "import json; json.dump([type(session).__module__, found], open('found.json', 'w'))"
    results = []
    for opening, package in ("", "onnxruntime"), (SWAP, "tern_runtime"):
        subprocess.run([sys.executable, "-c", f"{opening}found = []\n{program}\n{ending}"], check=True)
        module, found = json.loads(Path("found.json").read_text())
        assert module.startswith(package)
        results.append(found)
    return results


@pytest.mark.parametrize("dynamic", [False, True])
def test_ultralytics_predictor(dynamic):
    torch.manual_seed(0)
    model = YOLO("yolov8n.yaml")
    randomise(model.model, torch.rand(2, 3, 320, 320))
    Path(model.export(format="onnx", imgsz=320, dynamic=dynamic)).rename("model.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (320, 320, 3), np.uint8)
    Image.fromarray(pixels[:200]).save("wide.png")
    Image.fromarray(pixels[:, :130]).save("tall.png")
    batches = [["wide.png", "tall.png", "wide.png"]] if dynamic else []
    theirs, ours = on_both(PREDICT.replace("BATCHES", repr(batches)))
    assert len(ours) == len(theirs) == (6 if dynamic else 3)
    for expected, got in zip(theirs, ours, strict=True):
        assert len(expected) > 5
        np.testing.assert_allclose(got, expected, atol=0.02)


def write_page(path, size, lines):
    page = Image.new("RGB", size, "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(page).text((20, 20 + 60 * number), line, "black", ImageFont.load_default(32))
    page.save(path)


def test_rapidocr():
    """Its three models take a page's size, a batch of lines, and each batch's width."""
    write_page("short.png", (400, 160), ["Dock 7", "Keep clear"])
    write_page("long.png", (900, 500), [f"Pallet {number} goes to aisle {number * 37}" for number in range(1, 9)])
    theirs, ours = on_both(READ)
    assert [len(page) for page in ours] == [2, 8]
    for expected, got in zip(theirs, ours, strict=True):
        assert [(box, text) for box, text, _ in got] == [(box, text) for box, text, _ in expected]
        np.testing.assert_allclose([line[2] for line in got], [line[2] for line in expected], atol=1e-3)
