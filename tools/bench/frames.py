"""What going from a camera's frame to boxes, masks or key points adds to a model, beside OpenCV's preparation."""

import json
import sys
import time
from statistics import median
from typing import Any

import cv2
import numpy as np
from runtimes import output_of
from tables import figure, print_table

ROUNDS = 11
VISION = ["--frame", "nv12:1280x720", "--head", "auto", "--score", 0]  # So that NMS gets all 1,024 candidates.


def opencv_ms(threads: int) -> float:
    """Converts, scales and normalises. That is for 640x640, but it is spared the letterbox's border."""
    cv2.setNumThreads(threads)
    frame, times = np.random.default_rng(1).integers(0, 256, (720 * 3 // 2, 1280), np.uint8), []
    for _ in range(20):
        start = time.perf_counter()
        cv2.dnn.blobFromImage(cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (640, 360)), 1 / 255)
        times.append(1000 * (time.perf_counter() - start))
    return median(times)


def one_round(tern: str, model: str, threads: int) -> list[float]:
    def bench(*options: Any) -> Any:
        command = [tern, "bench", model, "--backend", "cpu", "--threads", threads, "--runs", 4, "--json", *options]
        return json.loads(output_of(command))

    alone, whole = bench()["median_ms"], bench(*VISION, "--profile")
    frame = sum(step["median_ms"] for step in whole["steps"] if step["name"] == "(frame)")
    head = sum(step["median_ms"] for step in whole["steps"] if step["name"] == "(head)")
    return [whole["median_ms"] / alone, head, frame, opencv_ms(threads)]


def main(tern: str, model: str) -> None:
    rows = []
    for threads in 1, 2:
        ratio, *parts = np.median([one_round(tern, model, threads) for _ in range(ROUNDS)], axis=0)
        rows.append([threads, f"{ratio:.3f}x", *map(figure, parts)])
    heading = ["Threads", "Time, against the model alone", "The head, ms", "The frame, ms", "OpenCV's frame, ms"]
    print_table("From 1280x720 NV12 to results", heading, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
