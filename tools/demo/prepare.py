"""Writes a trained ResNet-50 as an ONNX file, its labels and a photo into a folder."""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "microsoft/resnet-50"
PHOTO = "skimage/data/chelsea.png"  # By Stefan van der Walt, CC0.


class ResNet:
    """The network's layers, named as its weights are."""

    def __init__(self, weights_path: str) -> None:
        self.weights = load_file(weights_path)
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, name: str, inputs: list[str], **attributes: int | list[int]) -> str:
        node = helper.make_node(op, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return name

    def conv(self, name: str, x: str, stride: int = 1, relu: bool = True) -> str:
        weight = f"{name}.convolution.weight"
        pad = self.weights[weight].shape[-1] // 2
        x = self.add("Conv", name, [x, weight], strides=[stride] * 2, pads=[pad] * 4)
        statistics = [f"{name}.normalization.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        x = self.add("BatchNormalization", f"{name}.norm", [x, *statistics])
        return self.add("Relu", f"{name}.relu", [x]) if relu else x

    def bottleneck(self, name: str, x: str, stride: int) -> str:
        y = self.conv(f"{name}.layer.0", x)
        y = self.conv(f"{name}.layer.1", y, stride)
        y = self.conv(f"{name}.layer.2", y, relu=False)
        if f"{name}.shortcut.convolution.weight" in self.weights:
            x = self.conv(f"{name}.shortcut", x, stride, relu=False)
        return self.add("Relu", f"{name}.relu", [self.add("Add", f"{name}.sum", [x, y])])

    def model(self, depths: list[int], classes: int) -> onnx.ModelProto:
        x = self.conv("resnet.embedder.embedder", "pixels", stride=2)
        x = self.add("MaxPool", "resnet.embedder.pooler", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate(depths):
            for layer in range(depth):
                x = self.bottleneck(f"resnet.encoder.stages.{stage}.layers.{layer}", x, 2 if stage and not layer else 1)
        x = self.add("Flatten", "features", [self.add("GlobalAveragePool", "resnet.pooler", [x])])
        self.add("Gemm", "logits", [x, "classifier.1.weight", "classifier.1.bias"], transB=1)
        used = [name for node in self.nodes for name in node.input if name in self.weights]
        graph = helper.make_graph(
            self.nodes,
            "resnet50",
            [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 3, 224, 224])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, classes])],
            [numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def fetch_photo() -> bytes:
    """Takes the photo from scikit-image's wheel, which spares installing it and SciPy."""
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder, "scikit-image"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(PHOTO)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    say("Getting a photo from scikit-image")
    (folder / "photo.png").write_bytes(fetch_photo())

    say(f"Getting {REPOSITORY} from Hugging Face (100 MB)")
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    network = ResNet(hf_hub_download(REPOSITORY, "model.safetensors"))
    labels = [config["id2label"][str(i)] for i in range(len(config["id2label"]))]
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")

    say(f"Writing {folder / 'resnet50.onnx'}")
    partial = folder / "resnet50.partial"  # Renamed last, since make takes the model to mean that all is done.
    partial.write_bytes(network.model(config["depths"], len(labels)).SerializeToString())
    partial.rename(folder / "resnet50.onnx")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (OSError, subprocess.CalledProcessError) as problem:
        sys.exit(f"The demo's files could not be prepared: {problem}\nIt needs to reach PyPI and huggingface.co once.")
