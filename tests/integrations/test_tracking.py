"""Tracking, second stages and drawing from Python; the C++ example; and the tracker's score on a real sequence."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import (
    ACCEPTANCE,
    ROOT,
    colour_classifier,
    needs_acceptance,
    red_follower,
    red_square,
    redness_detector,
    save_model,
)
from onnx import helper


@needs_acceptance
def test_people_on_a_campus():
    command = [ACCEPTANCE / "tracks.py", ROOT / "build/release/tern", ACCEPTANCE / "tracks/TUD-Campus", "0.62", "0.70"]
    subprocess.run([sys.executable, *command], check=True)


def test_a_detector_tracks_classifies_and_draws(tern):
    detector = tern.Detector(red_follower(), then=colour_classifier())
    for frame in [0, 1, 2, 5, 6, 10, 11, 12, 15, 20]:
        (found,) = detector.track(red_square(2 * frame), frame / 30)
        assert (found.id, found.then.label) == (1, "red")
    assert found.velocity == pytest.approx((60, 0), abs=1) and len(found.trail) == 10
    drawn = tern.draw(red_square(40), [found])
    assert tuple(drawn[28, 25]) == tuple(drawn[36, 48]) != (0, 0, 0)  # The trail, and the box.
    assert detector.statistics.runs == 10 and 0 < detector.statistics.median_ms <= detector.statistics.worst_ms
    with pytest.raises(tern.TernError, match="reset the tracker"):
        detector.track(red_square(0), 0)


def test_an_embedding_is_the_second_models_output_for_the_crop(tern):
    detector = tern.Detector(red_follower(), reidentify=colour_classifier(), then_boxes=2)
    levels = (np.array([1, 0, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for seconds, left in enumerate([10, 12]):
        (found,) = detector.track(red_square(left), seconds / 10)
        assert found.id == 1 and found.embedding == pytest.approx(3 * levels, abs=1e-4)
    assert tern.Detector(red_follower(), then=colour_classifier(), then_classes=[0])(red_square(9))[0].then is None


def test_a_weak_box_goes_on_but_starts_no_track(tern):
    detector = tern.Detector(redness_detector(), score=0.5)
    frames = [np.full((64, 64, 3), level, np.uint8) for level in (50, 255, 255, 50)]
    assert [[found.id for found in detector.track(frame)] for frame in frames] == [[], [], [1], [1]]
    detector.tracker = tern.Tracker(score=0.1)
    assert [found.id for found in detector.track(frames[0])] == [1]


def test_a_tracker_takes_any_boxes(tern):
    tracker = tern.Tracker(embedding_size=2)
    tracker.update([[0, 0, 10, 10, 0.9, 4]], 0, [[1, 0]])
    (track,) = tracker.update([[300, 0, 310, 10, 0.8, 4]], 0.1, [None], camera_motion=[[1, 0, 300], [0, 1, 0]])
    assert (track.id, track.class_index, track.detection, track.box) == (1, 4, 0, (300, 0, 310, 10))
    assert tracker.update([], 0.2)[0].detection is None
    for mistake in [
        ([[0, 0, 1, 1]], 1),
        ([[0, 0, 1, 1, 1, 0.5]], 1),
        ([[0, 0, 1, 1, 1]], 1, [[1]]),
        ([], 1, None, [1]),
    ]:
        with pytest.raises(ValueError):
            tracker.update(*mistake)


def test_nv12(tern):
    dull_red = np.concatenate([np.full((40, 60), 49), np.tile([109, 184], (20, 30))]).astype(np.uint8)
    (found,) = tern.Detector(redness_detector(), pixels="nv12")(dull_red)
    assert found.score == pytest.approx(0.5, abs=0.02)


def test_a_failed_run_is_counted(tern):
    engine = tern.Engine(save_model([helper.make_node("Mul", "xx", "y")], {"x": (7, [1])}))
    engine.run({"x": np.array([3])})
    with pytest.raises(tern.TernError):
        engine.run({"x": np.array([2**30])})
    assert (engine.statistics.runs, engine.statistics.failures) == (2, 1)
    engine.reset_statistics()
    assert engine.statistics.runs == 0


def test_the_cpp_example_keeps_two_cameras_apart():
    nodes = [
        helper.make_node("ReduceMean", "x", "m", axes=[1, 2]),
        helper.make_node("ReduceMean", "m", "r", axes=[3], keepdims=0),
    ]
    nodes += [helper.make_node("Mul", "rz", "n"), helper.make_node("Add", "nb", "y")]
    metadata = {"names": repr({0: "a"}), "author": "Ultralytics", "task": "detect", "end2end": "True"}
    box = np.float32([[[16, 24, 48, 40, 0.9, 0]]])
    detector = save_model(nodes, {"x": (1, ["n", 3, 64, 64])}, metadata=metadata, z=np.float32(0), b=box)
    for name, chroma in ("red", [90, 240]), ("blue", [240, 110]):
        np.tile(np.concatenate([np.full(640 * 480, 80), np.tile(chroma, 320 * 240)]), 3).astype(np.uint8).tofile(name)
    build = ["g++", "-std=c++11", "-Wall", "-Werror", f"-I{ROOT}/runtime/include", ROOT / "examples/tracking/main.cpp"]
    subprocess.run([*build, ROOT / "build/release/libtern.a", "-ldl", "-lpthread"], check=True)
    lines = subprocess.check_output(["./a.out", detector, colour_classifier(), "red", "blue"], text=True).splitlines()
    assert lines[:-1] == ["camera 0: #1 is of kind 0, at 0 px/s", "camera 1: #1 is of kind 2, at 0 px/s"] * 3
