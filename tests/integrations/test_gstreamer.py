import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import (
    ACCEPTANCE,
    CAT,
    DETECTOR,
    PHOTO,
    ROOT,
    colour_classifier,
    described_rtmdet,
    needs_acceptance,
    red_follower,
    red_square,
    redness_detector,
)
from PIL import Image
from pipelines import ELEMENT, ERROR, PAUSED, PLAYING, WARNING, Pipeline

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


def test_bt2020():
    """videotestsrc itself would draw BT.601's red."""
    source = f"{RED} ! video/x-raw,format=RGB ! videoconvert ! video/x-raw,format=NV12,colorimetry=bt2020"
    assert float(launch(f"{source} ! terndetect model={redness_detector()} ! fakesink")[0][0]["score"]) > 0.99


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


def moving_square():
    np.stack([red_square(2 * frame) for frame in range(20)]).tofile("frames")
    return "filesrc location=frames ! rawvideoparse format=rgb width=64 height=64 framerate=30/1"


@pytest.mark.parametrize("stage", ["then", "reidentify"])
def test_ids_and_second_stages(stage):
    properties = f"model={red_follower()} track=true {stage}={colour_classifier()}"
    frames = launch(f"{moving_square()} ! terndetect {properties} ! fakesink")
    assert [(found["id"], found["x"]) for (found,) in frames] == [("1", str(2 * frame)) for frame in range(20)]
    assert {found.get("then_label") for (found,) in frames} == {"red" if stage == "then" else None}


def test_a_skipped_frame_gets_a_prediction_or_nothing():
    element = f"{moving_square()} ! terndetect model={red_follower()} interval=2"
    assert [found["x"] for (found,) in launch(f"{element} ! fakesink")] == [str(x) for x in range(0, 40, 6)]
    frames = launch(f"{element} track=true ! fakesink")
    assert [found["predicted"] for (found,) in frames] == (["false", "true", "true"] * 7)[:20]
    assert [int(found["x"]) for (found,) in frames[12:]] == pytest.approx(range(24, 40, 2), abs=1)


def test_key_points_stay_right_in_a_scaled_frame():
    element = f"terndetect name=tern model={red_follower(key_points=True)}"
    with Pipeline(
        f"{moving_square()} ! {element} ! videoscale ! video/x-raw,width=128 ! appsink name=sink"
    ) as pipeline:
        pipeline.enter(PLAYING)
        found = pipeline.pull()
    points = re.search(r"keypoints=[^<]*<(.*)>", found)[1].replace("(double)", "").split(",")
    assert "width=(int)32" in found and list(map(float, points)) == pytest.approx([0.5, 0.5, 0.75], abs=1e-3)


def test_errors_name_their_cause():
    assert "model=" in launch(f"{RED} ! terndetect ! fakesink", status=1)
    assert "absent.onnx" in launch(f"{RED} ! terndetect model=absent.onnx ! fakesink", status=1)
    assert "WIDTHxHEIGHT" in launch(f"{RED} ! terndetect model={redness_detector()} size=big ! fakesink", status=1)


@needs_acceptance
def test_a_pipeline_finds_the_cat():
    photo = Image.open(PHOTO).convert("RGBA")
    np.asarray(photo).tofile("frame")
    source = f"filesrc location=frame ! rawvideoparse format=rgba width={photo.width} height={photo.height}"
    (frame,) = launch(f"{source} ! videoconvert ! video/x-raw,format=NV12 ! terndetect model={DETECTOR} ! fakesink")
    assert int(frame[0]["class"]) == CAT


@needs_acceptance
def test_a_described_model_needs_no_properties():
    photo = Image.open(ACCEPTANCE / "images/astronaut.jpg").convert("RGBA")
    np.asarray(photo).tofile("frame")
    source = f"filesrc location=frame ! rawvideoparse format=rgba width={photo.width} height={photo.height}"
    (frame,) = launch(f"{source} ! terndetect model={described_rtmdet()} ! fakesink")
    assert float(frame[0]["score"]) == pytest.approx(0.812, abs=0.01)


def test_an_open_size_threads_and_more_boxes():
    path = redness_detector(boxes=400, sides=("h", "w"))
    assert "size" in launch(f"{RED} ! terndetect model={path} ! fakesink", status=1)
    for most, expected in (0, 300), (500, 400):
        frames = launch(f"{RED} ! terndetect model={path} size=64x64 threads=1 cores=0 max-boxes={most} ! fakesink")
        assert len(frames[0]) == expected


def test_crop_metadata():
    """If the sink takes it, videocrop leaves the pixels where they are."""
    frame = np.zeros((128, 256, 3), np.uint8)
    frame[64:, 192:, 0] = 255
    frame.tofile("frame")
    source = "filesrc location=frame ! rawvideoparse format=rgb width=256 height=128 ! videocrop left=192 top=64"
    with Pipeline(f"{source} ! terndetect name=tern model={redness_detector()} ! appsink name=sink") as pipeline:
        pipeline.take_crop_metadata()
        pipeline.enter(PLAYING)
        assert "score=(double)1, x=(int)16, y=(int)24, width=(int)32, height=(int)16" in pipeline.pull()
        assert pipeline.was_cropped


def playing(before="", after="", properties=""):
    source = f"videotestsrc name=source pattern=red {before} ! video/x-raw,format=RGB,width=64,height=64"
    sink = "appsink name=sink sync=false max-buffers=1"
    pipeline = Pipeline(f"{source} ! terndetect name=tern model={redness_detector()} {properties} ! {after} {sink}")
    assert pipeline.enter(PLAYING)
    return pipeline


@pytest.mark.parametrize("properties", ["backend=cuda", "labels=absent.txt", "head=centernet"])
def test_it_fails_before_any_frame(properties):
    with Pipeline(f"appsrc ! terndetect model={redness_detector()} {properties} ! fakesink") as pipeline:
        assert not pipeline.enter(PAUSED)
        assert pipeline.messages(ERROR)


def test_the_model_may_be_overwritten_or_changed_while_playing():
    other = redness_detector("other.onnx", label="other")
    with playing() as pipeline:
        assert "it's red" in pipeline.pull()
        shutil.copyfile(other, "model.onnx")
        assert all("it's red" in pipeline.pull() for _ in range(5))
        pipeline.set("model", other)
        assert "other" in [pipeline.pull() for _ in range(5)][-1]


def test_unread_messages_do_not_pile_up_and_a_late_reader_is_told():
    with playing() as pipeline:
        for _ in range(10000):
            pipeline.pull()
        unread = pipeline.messages(ELEMENT)
        assert 8000 < len(unread) < 8300
        for _ in range(5):
            pipeline.pull()
        skipped = [int(re.search(r"skipped=\(guint64\)(\d+)", text)[1]) for text in unread + pipeline.messages(ELEMENT)]
        assert sum(skipped) > 1700


@pytest.mark.parametrize("caps", ["format=I420", "width=128,height=128"])
def test_scores_survive_later_elements(caps):
    with playing(after=f"videoconvert ! videoscale ! video/x-raw,{caps} !") as pipeline:
        assert "score=(double)1" in pipeline.pull()


def test_it_declares_its_latency():
    with playing(before="is-live=true") as pipeline:
        pipeline.pull()
        assert pipeline.latency("tern") > pipeline.latency("source")


def test_warnings_reach_the_bus_once():
    with playing(properties="cache=model.onnx") as pipeline:
        pipeline.pull()
        assert len(pipeline.messages(WARNING)) == 1
