"""Boots tern's package in an image, under qemu. `make image-test` builds the package first."""

import json
import subprocess
from pathlib import Path


def boot(board):
    (tarball,) = Path("build/jetson-tx2").glob("*.tar.gz")
    done = subprocess.run(["tests/guest/image", tarball, board], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert report["board"] == board
    assert report["passed"] == (done.returncode == 0)
    return report


def test_a_good_unit_passes_and_says_which_it_is():
    report = boot("raspberry-pi-5")
    assert report["passed"]
    assert {"conv", "conv, fp16"} <= {check["check"] for check in report["checks"] if check["result"] == "passed"}
    assert report["unit"]["serial"] == "1420"
    assert report["versions"]["system"] == "A test image"
    assert report["versions"]["kernel"].endswith("arm64")


def test_a_unit_whose_gpu_is_missing_fails():
    report = boot("jetson-tx2")
    failures = [(check["backend"], check["check"]) for check in report["checks"] if check["result"] == "failed"]
    assert failures == [("cuda", "device")]
