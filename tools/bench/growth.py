"""How tern's time and memory grow when a network is given ten times the pixels."""

import sys
import tempfile
from pathlib import Path
from statistics import median

import onnx
from networks import mobilenet_v2, resnet18, yolov5s
from runtimes import Job, take_sample
from tables import print_table

ROUNDS = 5


def main(tern: str) -> None:
    rows = []
    for network, side in (resnet18, 224), (mobilenet_v2, 224), (yolov5s, 320):
        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, "small.onnx"), Path(folder, "large.onnx")
            onnx.save(network(side, side), small)
            onnx.save(network(2 * side, 5 * side), large)
            jobs = Job(str(small), folder, [], runs=20), Job(str(large), folder, [], runs=3)
            pairs = [[take_sample("tern", job, tern) for job in jobs] for _ in range(ROUNDS)]
        growth = [median(getattr(b, key) / getattr(a, key) for a, b in pairs) for key in ("median_ms", "peak_bytes")]
        rows.append([network.__name__, f"{side}x{side} to {5 * side}x{2 * side}", *(f"{x:.1f}x" for x in growth)])
    print_table("Ten times the pixels, on one thread", ["Model", "Pixels", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
