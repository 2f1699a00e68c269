"""Writes a trained classifier and detector as ONNX files, and two photos, into a folder."""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from network import Classifier, Detector

PHOTOS = {"photo.png": "chelsea.png", "scene.png": "coffee.png"}  # By Stefan van der Walt and Rachel Michetti, CC0.


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def fetch_photos(folder: Path) -> None:
    """Takes them from scikit-image's wheel, which spares installing it and SciPy."""
    with tempfile.TemporaryDirectory() as scratch:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch, "scikit-image"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for name, source in PHOTOS.items():
                (folder / name).write_bytes(wheel.read(f"skimage/data/{source}"))


def write_model(path: Path, network: type[Classifier] | type[Detector], repository: str, size: str) -> None:
    say(f"Getting {repository} from Hugging Face ({size})")
    labels = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())["id2label"]
    model = network(hf_hub_download(repository, "model.safetensors")).build()
    onnx.helper.set_model_props(model, {"names": json.dumps(labels)})
    say(f"Writing {path}")
    partial = path.with_suffix(".partial")
    partial.write_bytes(model.SerializeToString())
    partial.rename(path)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    say("Getting two photos from scikit-image")
    fetch_photos(folder)
    write_model(folder / "detr.onnx", Detector, "facebook/detr-resnet-50", "170 MB")
    write_model(folder / "resnet50.onnx", Classifier, "microsoft/resnet-50", "100 MB")  # Last, as make goes by it.


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (OSError, subprocess.CalledProcessError) as problem:
        sys.exit(f"The demo's files could not be prepared: {problem}\nIt needs to reach PyPI and huggingface.co once.")
