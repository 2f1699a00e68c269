import os
import re
import subprocess

import numpy as np
import pytest
from conftest import CAT, DETECTOR, PHOTO, ROOT, needs_acceptance, redness_detector
from PIL import Image

RED = "videotestsrc pattern=red num-buffers=3"


def launch(pipeline, status=0):
    """Gives each frame's objects, or else the error."""
    settings = {"GST_REGISTRY": "registry", "G_DEBUG": "fatal-criticals"}
    command = ["gst-launch-1.0", "-m", f"--gst-plugin-load={ROOT}/build/release/libgsttern.so", *pipeline.split()]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert bool(done.returncode) == bool(status), done.stderr
    frames = [line.replace("\\", "") for line in done.stdout.splitlines() if "tern-detections" in line]
    found = [
        [dict(re.findall(r"(\w+)=\(\w+\)([^,;]+)", part)) for part in line.split("detection,")[1:]] for line in frames
    ]
    return done.stderr if status else found


@pytest.mark.parametrize(
    "caps",
    [f"format={name}" for name in ["RGB", "BGR", "RGBA", "BGRx", "I420", "YUY2", "UYVY"]]
    + [f"format=NV12,colorimetry={colours}" for colours in ["bt601", "bt709"]],
)
def test_formats_strides_and_colours(caps):
    frames = launch(
        f"{RED} ! video/x-raw,width=126,height=63,{caps} ! terndetect model={redness_detector()} ! fakesink"
    )
    assert len(frames) == 3
    for (found,) in frames:
        assert float(found["score"]) > 0.98
        assert found["label"].strip('"') == "it's red"


def test_a_change_of_size():
    sources = " ".join(f"{RED} ! video/x-raw,format=RGB,width={side},height={side} ! both." for side in (64, 128))
    frames = launch(f"concat name=both ! terndetect model={redness_detector()} ! fakesink {sources}")
    assert [found["width"] for (found,) in frames] == ["32"] * 3 + ["64"] * 3


def test_drawing():
    source = f"{RED} ! video/x-raw,format=RGB,width=64,height=64"
    launch(f"{source} ! terndetect model={redness_detector()} draw=1 ! filesink location=a")
    frames = np.fromfile("a", np.uint8).reshape(3, 64, 64, 3)
    assert (frames[:, 24, 30] == (0, 255, 0)).all()
    assert (frames[:, 32, 30] == (255, 0, 0)).all()


def test_errors_name_their_cause():
    assert "model=" in launch(f"{RED} ! terndetect ! fakesink", status=1)
    assert "absent.onnx" in launch(f"{RED} ! terndetect model=absent.onnx ! fakesink", status=1)
    assert "would fit" in launch(f"{RED} ! terndetect model={redness_detector()} head=ssd ! fakesink", status=1)


@needs_acceptance
def test_a_pipeline_finds_the_cat():
    photo = Image.open(PHOTO).convert("RGBA")
    np.asarray(photo).tofile("frame")
    source = f"filesrc location=frame ! rawvideoparse format=rgba width={photo.width} height={photo.height}"
    (frame,) = launch(f"{source} ! videoconvert ! video/x-raw,format=NV12 ! terndetect model={DETECTOR} ! fakesink")
    assert int(frame[0]["class"]) == CAT
