"""Usage: time_tracker.py WHEEL. Times an update with 100 objects, in tern's tracker and in Ultralytics' ByteTrack."""

import ctypes
import importlib
import sys
import tempfile
import time
import zipfile
from statistics import median

import numpy as np
from ultralytics.engine.results import Boxes
from ultralytics.trackers.byte_tracker import BYTETracker
from ultralytics.utils import YAML, IterableSimpleNamespace
from ultralytics.utils.checks import check_yaml

OBJECTS, FRAMES, RATE = 100, 300, 30


def crowd():
    """People in a 1080p frame, each of whom walks in a circle. One box in ten is weak."""
    draw = np.random.default_rng(0)
    homes, phases = draw.uniform((100, 100), (1820, 980), (OBJECTS, 2)), draw.uniform(0, 7, (OBJECTS, 1))
    for frame in range(FRAMES):
        centres = homes + 60 * np.cos(frame / RATE + phases + (0, np.pi / 2)) + draw.normal(0, 2, (OBJECTS, 2))
        scores = np.where(draw.random((OBJECTS, 1)) < 0.1, 0.2, 0.9)
        yield np.hstack([centres - (20, 50), centres + np.array([20, 50]), scores, np.zeros((OBJECTS, 1))]).astype("f")


def milliseconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def main(tern):
    theirs = BYTETracker(IterableSimpleNamespace(**YAML.load(check_yaml("bytetrack.yaml"))))
    in_python, in_c = tern.Tracker(score=0.25), tern.Tracker(score=0.25)
    times = {"Ultralytics' ByteTrack": [], "tern_tracker_update()": [], "tern's Tracker.update(), in Python": []}
    for frame, rows in enumerate(crowd()):
        detections = tern.tracker.detections_from(rows)
        sighting = ctypes.byref(tern._library.Sighting(frame / RATE, detections.ctypes.data, OBJECTS))
        turn = [
            milliseconds(theirs.update, Boxes(rows, (1080, 1920))),
            milliseconds(tern._library.c.tern_tracker_update, in_c._tracker, sighting, None),
            milliseconds(in_python.update, rows, frame / RATE),
        ]
        for series, each in zip(times.values(), turn, strict=True):
            series.append(each)
    counts = len(theirs.tracked_stracks), len(in_c.update(rows, FRAMES / RATE))
    assert all(0.9 * OBJECTS < count < 1.1 * OBJECTS for count in counts), counts
    for name, series in times.items():
        print(f"{name}: {median(series):.3f} ms, or 1/{median(next(iter(times.values()))) / median(series):.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(sys.argv[1]).extractall(folder)
        sys.path.insert(0, folder)
        main(importlib.import_module("tern_runtime"))
