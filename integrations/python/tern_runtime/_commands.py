"""What tern-quantize and tern-evaluate share: their options, reading photos, and how they fail."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ._library import TernError
from .classifier import Classifier
from .detector import HEADS, Detector

if TYPE_CHECKING:
    from numpy.typing import NDArray

Item = TypeVar("Item")
PHOTO_ENDINGS = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
EXIT_STATUSES = {"model refused": 3, "back end unavailable": 4}  # As the tern command has them.


def parse_size(text: str) -> tuple[int, int]:
    """From WIDTHxHEIGHT, or one side, to a height and a width."""
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() and 0 < int(side) < 2**16 for side in sides):
        raise argparse.ArgumentTypeError(f"it must be WIDTHxHEIGHT, as in 640x384, not {text!r}")
    return int(sides[-1]), int(sides[0])


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=name, description=description)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a detector or a classifier, as an ONNX file")
    parser.add_argument("--head", choices=HEADS, default="auto", help="the family of detector (auto)")
    parser.add_argument("--size", type=parse_size, metavar="WxH", help="for a model that leaves it open")
    parser.add_argument("--backend", default="auto", metavar="NAME", help="auto, cpu, cuda or vulkan (auto)")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32", help="(fp32)")
    return parser


def open_detector(path: Path, arguments: argparse.Namespace, **options: Any) -> Detector:
    device = {"backend": arguments.backend, "precision": arguments.precision}
    return Detector(path, head=arguments.head, size=arguments.size, **device, **options)


def open_classifier(path: Path, arguments: argparse.Namespace, **options: Any) -> Classifier:
    return Classifier(path, size=arguments.size, backend=arguments.backend, precision=arguments.precision, **options)


def is_hidden(path: Path) -> bool:
    """macOS leaves such files beside photos, with the same endings."""
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def photos_in(folder: Path) -> list[Path]:
    paths: list[Path] = []
    visited = set()
    for place, folders, names in os.walk(folder, followlinks=True):  # Data sets are often put together from links.
        if os.path.realpath(place) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(place))
        paths += [Path(place, name) for name in names]
    paths.sort()
    return [path for path in paths if path.suffix.lower() in PHOTO_ENDINGS and not is_hidden(path.relative_to(folder))]


def read_photo(path: Path, is_turned_upright: bool = True) -> NDArray[np.uint8]:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits")
            upright = ImageOps.exif_transpose(image) if is_turned_upright else image
            return np.asarray(upright.convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as problem:
        raise ValueError(f"cannot read the photo {str(path)!r}: {problem}") from None


def with_progress(items: Sequence[Item], task: str) -> Iterable[Item]:
    """The bar shows only on a terminal."""
    from tqdm import tqdm

    bar: Iterable[Item] = tqdm(items, task, unit=" photos", disable=None, leave=False)
    return bar


def run_command(name: str, extra: str, work: Callable[[], None]) -> None:
    try:
        work()
    except ModuleNotFoundError as problem:
        sys.exit(f"{name}: it needs {problem.name}; run pip install 'tern-runtime[{extra}]'")
    except (TernError, ValueError, OSError) as problem:
        print(f"{name}: {problem}", file=sys.stderr)
        sys.exit(EXIT_STATUSES.get(problem.status, 1) if isinstance(problem, TernError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
