"""`tern track`, on MOTChallenge's text and on frames. tests/unit/track.c has the tracker itself."""

import json
import subprocess

import numpy as np
import pytest
from conftest import BACKEND, COMMAND
from detectors import FOUND, yolov8
from PIL import Image
from test_second_stage import classifier

# Two people pass each other.
LINES = [
    f"{frame},-1,{left},50,40,{height},0.9,-1,-1,-1"
    for frame in range(1, 41)
    for left, height in [(5 * frame, 100), (205 - 5 * frame, 110)]
]


@pytest.fixture
def track(tern):
    def run(text, *options, status=0):
        return tern("track", "--detections", tern.save(text.encode(), "det.txt"), *options, status=status)

    return run


def test_people_who_cross_keep_their_ids(track):
    rows = np.loadtxt(track("\n".join(LINES)).splitlines(), delimiter=",")
    assert rows.shape == (80, 10)
    np.testing.assert_array_equal(rows[:, :2], [(frame, who) for frame in range(1, 41) for who in (1, 2)])
    np.testing.assert_allclose(rows[-2:, 2:7], [(200, 50, 40, 100, 0.9), (5, 50, 40, 110, 0.9)], atol=0.5)


SAVED = {
    "CR LF and a byte order mark": lambda lines: "\ufeff" + "\r\n".join(lines) + "\r\n",
    "CR": lambda lines: "\r".join(lines),
    "blank lines and comments": lambda lines: "# frame,id\n\n" + "\n \n".join(lines) + "\n\n",
    "spaces after commas": lambda lines: "\n".join(lines).replace(",", ", "),
    "tabs": lambda lines: "\n".join(lines).replace(",", "\t"),
    "seven fields": lambda lines: "\n".join(lines).replace(",-1,-1,-1", ""),
    "NumPy's numbers": lambda lines: "\n".join(" ".join(f"{float(x):.18e}" for x in a.split(",")) for a in lines),
    "sorted by object": lambda lines: "\n".join(lines[::2] + lines[1::2]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_users_save_it(track, way):
    assert track(SAVED[way](LINES)) == track("\n".join(LINES))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3,-1,10,20,30", "has 5 fields"),
        ("3,-1,10,20,30,40,high", "no number for its score"),
        ("3,-1,10,,30,40,1", "no number for its top"),
        ("3;-1;10,5;20;30;40;1", "no number for its frame"),
        ("3,-1,nan,20,30,40,1", "no number for its left"),
        ("3.5,-1,10,20,30,40,1", "not a whole number"),
        ("3,-1,10,20,-30,40,1", "negative size"),
        ("3,-1,10,20,30,40,67.5", "score of 67.5"),
        ("3\0,\0", "UTF-16"),
        ("3," * 40000, "longer than"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_refused_by_its_number(tern, track, line, cause):
    message = track("\r\n".join([*LINES[:4], "", line, *LINES[4:]]), status=1)
    assert "line 6 of" in message and cause in message
    assert tern.printed("track", "--detections", tern.folder / "det.txt") == ""


def test_a_short_gap_was_dropped_and_a_long_one_was_empty(track):
    def last_line(*boxes):
        return track("".join(f"{frame},-1,{left},0,40,80,1\n" for frame, left in boxes)).splitlines()[-1]

    assert last_line((1, 0), (2, 0), (5, 900), (8, 905)).startswith("8,2,")
    assert last_line((10, 0), (20, 900), (30, 905)).startswith("30,2,")
    assert last_line((1, 0), (2, 0), (27, 140)).startswith("2,1,")


def test_the_rate_and_the_memory_decide_who_is_forgotten(track):
    text = "1,-1,0,0,9,9,1\n60,-1,0,0,9,9,1\n61,-1,0,0,9,9,1\n"
    assert track(text).splitlines()[-1].startswith("61,2,")
    assert track(text, "--rate", 100).splitlines()[-1].startswith("61,1,")
    assert track(text, "--forget", 3).splitlines()[-1].startswith("61,1,")
    assert track("") == ""
    assert "no --json" in track(text, "--json", status=2)
    assert "limit of 4096" in track("1,-1,0,0,9,9,1\n" * 4097, status=1)


@pytest.mark.parametrize("second", [None, "--then", "--reidentify"])
def test_pictures_are_tracked_and_drawn(tern, second):
    Image.new("RGB", (96, 64), "grey").save(tern.folder / "a.png")
    options = [second, tern.save(classifier(), "second.onnx")] if second else []
    options += ["--backend", BACKEND, "--json", "--output", tern.folder / "drawn"]
    frames = tern("track", tern.save(yolov8()), *[tern.folder / "a.png"] * 3, *options).splitlines()
    assert len(frames) == 3
    for found in map(json.loads, frames):
        assert [(each["id"], each["class"], each["velocity"]) for each in found] == [(1, 1, [0, 0]), (2, 2, [0, 0])]
        np.testing.assert_allclose([each["box"] for each in found], np.array(FOUND)[:, :4], atol=0.01)
        assert ("then" in found[0]) == (second == "--then")
    drawn = np.array(Image.open(tern.folder / "drawn/0002-a.png"))
    assert tuple(drawn[28, 24]) == tuple(drawn[35, 24]) != (128, 128, 128)  # The trail has its box's colour.


def test_raw_frames_come_back_drawn(tern):
    command = [COMMAND, "track", tern.save(yolov8()), "-", "--frame", "nv12:96x64", "--output", "-", "--score", "0.8"]
    done = subprocess.run([*command, "--backend", BACKEND], input=bytes(96 * 96 * 4), capture_output=True, check=True)
    assert len(done.stdout) == 4 * 96 * 64 * 3
    rows = [line.split()[:2] for line in done.stderr.decode().splitlines() if "%" in line]
    assert rows == [[str(frame), "1"] for frame in range(4)]
