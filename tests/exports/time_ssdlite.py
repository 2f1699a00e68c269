"""Times torchvision's SSDLite, at 320 with 91 classes, on one thread: whole, and without its ending."""

import json
import subprocess
import sys
import tempfile
import timeit
from statistics import median

import numpy as np
import onnxruntime
import torch
from torchvision.models import detection


class Network(torch.nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, image):
        return tuple(self.detector.head(list(self.detector.backbone(image).values())).values())


def times(network, image, folder):
    path, options = f"{folder}/model.onnx", onnxruntime.SessionOptions()
    torch.onnx.export(network.eval(), (image,), path, opset_version=17, dynamo=False, input_names=["x"])
    np.save(f"{folder}/x.npy", image.numpy())
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    command = [sys.argv[1], "bench", path, "--input", f"{folder}/x.npy", "--backend", "cpu", "--threads", "1", "--json"]
    ours = json.loads(subprocess.check_output(command))["median_ms"]
    return ours, 1000 * median(timeit.repeat(lambda: session.run(None, {"x": image.numpy()}), number=1, repeat=20))


torch.manual_seed(0)
detector, image = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), torch.rand(1, 3, 320, 320)
with tempfile.TemporaryDirectory() as folder:
    for name, network in ("whole", detector), ("network alone", Network(detector)):
        print("{}: tern {:.1f} ms, ONNX Runtime {:.1f} ms".format(name, *times(network, image, folder)))
