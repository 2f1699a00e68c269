"""Writes a trained classifier and detector as ONNX files, and two photos, into a folder."""

import hashlib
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
# One wheel serves every machine, since only its photos are read.
WHEEL = ["--python-version=3.11", "--platform=manylinux2014_x86_64", "scikit-image==0.25.2"]
REVISIONS = {
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
}
HASHES = {
    "scikit-image": "24cc986e1f4187a12aa319f777b36008764e856e5013666a4a83f8df083c2641",
    "microsoft/resnet-50/config.json": "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
    "microsoft/resnet-50/model.safetensors": "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
    "facebook/detr-resnet-50/config.json": "e7bcf3992363f27717a863f14b193140ad2e41d4338ee012730e58a92cae17e6",
    "facebook/detr-resnet-50/model.safetensors": "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
}


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def checked(path: Path, name: str) -> Path:
    if hashlib.sha256(path.read_bytes()).hexdigest() != HASHES[name]:
        sys.exit(f"{name} is not the file that the demo expects; delete {path.resolve()} and try again")
    return path


def fetch_from_hub(repository: str, name: str) -> Path:
    return checked(Path(hf_hub_download(repository, name, revision=REVISIONS[repository])), f"{repository}/{name}")


def fetch_photos(folder: Path) -> None:
    """Takes them from scikit-image's wheel, which spares installing it and SciPy."""
    with tempfile.TemporaryDirectory() as scratch:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch, *WHEEL]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(checked(next(Path(scratch).glob("*.whl")), "scikit-image")) as wheel:
            for name, source in PHOTOS.items():
                (folder / name).write_bytes(wheel.read(f"skimage/data/{source}"))


def write_model(path: Path, network: type[Classifier] | type[Detector], repository: str, size: str) -> None:
    say(f"Getting {repository} from Hugging Face ({size})")
    labels = json.loads(fetch_from_hub(repository, "config.json").read_bytes())["id2label"]
    model = network(str(fetch_from_hub(repository, "model.safetensors"))).build()
    onnx.helper.set_model_props(model, {"names": json.dumps(labels), **network.METADATA})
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
