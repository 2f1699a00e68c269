"""Quantises a detector or a classifier to 8 bits, with ONNX Runtime's quantiser and tern's own preparation. It
calibrates on two photos in three, and writes the result only if that agrees with the original on the third."""

from __future__ import annotations

import argparse
import contextlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from ctypes import addressof
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ._commands import new_parser, open_classifier, open_detector, photos_in, read_photo, run_command, with_progress
from ._frames import FramedSession
from ._library import Preparation, TernError, c
from ._session import name_list
from .classifier import Classifier, Guess
from .detector import Detection, Detector

if TYPE_CHECKING:
    from numpy.typing import NDArray

STRONG_SCORE, WEAK_SCORE, LEAST_OVERLAP = 0.5, 0.25, 0.5
LEAST_KEPT = 0.9
LEAST_PHOTOS, LEAST_STRONG_RESULTS = 6, 5


@dataclass(frozen=True)
class Recipe:
    title: str
    with_products: bool
    with_links: bool


# Each leaves more in floats than the one before.
RECIPES = [
    Recipe("convolutions, the tensors between them, and matrix products", with_products=True, with_links=True),
    Recipe("convolutions, and the tensors between them", with_products=False, with_links=True),
    Recipe("convolutions alone", with_products=False, with_links=False),
]


class Preparer(FramedSession):
    """Gives the very tensor that another session's model gets for a picture."""

    def __init__(self, path: Path, like: FramedSession) -> None:
        head = c.tern_engine_head(like._engine).contents
        super().__init__(path, "rgb", (head.height, head.width), backend="cpu")
        self.input_name = self._model_inputs()[0].name
        self._preparation = Preparation.from_buffer_copy(head.preparation)
        self._frame.preparation = addressof(self._preparation)
        self._options.outputs = name_list("outputs", [self.input_name])
        self._options.output_count = 1

    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[Any]:
        self._run_on(rgb, "rgb")
        return self._read_first_output()


class Calibration:
    """What ONNX Runtime's quantiser reads its inputs from."""

    def __init__(self, prepare: Preparer, photos: Sequence[Path]) -> None:
        self._inputs = (
            {prepare.input_name: prepare(read_photo(each))} for each in with_progress(photos, "Calibrating")
        )

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._inputs, None)


# ---- Comparing ----


def overlap_of(a: Sequence[float], b: Sequence[float]) -> float:
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union > 0 else 0


def is_same(a: Detection | Guess, b: Detection | Guess) -> bool:
    if isinstance(a, Detection) and isinstance(b, Detection) and overlap_of(a.box, b.box) < LEAST_OVERLAP:
        return False
    return a.class_index == b.class_index


if TYPE_CHECKING:
    Results = Sequence[Sequence[Detection | Guess]]  # By photo.


def count_kept(results: Results, others: Results) -> tuple[int, int]:
    """How many of the strong results the others have too, if only weakly; and how many are strong."""
    kept = [
        any(is_same(result, other) for other in of_other)
        for of_photo, of_other in zip(results, others)
        for result in of_photo
        if result.score >= STRONG_SCORE
    ]
    return sum(kept), len(kept)


def results_of(model: Detector | Classifier, photos: Sequence[Path], task: str) -> Results:
    if isinstance(model, Detector):
        return [model(read_photo(photo)) for photo in with_progress(photos, task)]
    return [model(read_photo(photo), top=1) for photo in with_progress(photos, task)]


def open_model(path: Path, arguments: argparse.Namespace) -> Detector | Classifier:
    try:
        return open_detector(path, arguments, score=WEAK_SCORE)
    except TernError as refusal:
        with contextlib.suppress(TernError, ValueError):
            if arguments.head == "auto":
                return open_classifier(path, arguments)
        raise refusal from None


# ---- Quantising ----


def load_float_model(path: Path) -> Any:
    import onnx
    from onnx import version_converter

    from ._quantized_nodes import name_every_node

    model = onnx.load(path)
    if any("Quant" in node.op_type or node.op_type.startswith("QLinear") for node in model.graph.node):
        raise ValueError("the model is quantised already; give the one in floats")
    if any(each.data_type == onnx.TensorProto.FLOAT16 for each in model.graph.initializer):
        raise ValueError("the model's weights are FP16; export it in FP32")
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise ValueError(
            f"the model has {len(inputs)} inputs, but only one that takes just a picture can be calibrated"
        )
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    first_with_channel_scales = 13
    if any(each.domain in ("", "ai.onnx") and each.version < first_with_channel_scales for each in model.opset_import):
        model = version_converter.convert_version(model, first_with_channel_scales)
    name_every_node(model.graph)
    return model


def write_quantized(original: Any, chosen: set[str], calibration: Calibration, path: Path) -> None:
    from onnxruntime.quantization import quantize_static

    from ._quantized_nodes import PRODUCTS, shield_other_readers

    model = type(original)()
    model.CopyFrom(original)
    shield_other_readers(model.graph, chosen)
    quantize_static(
        model,
        path,
        calibration,
        op_types_to_quantize=sorted({node.op_type for node in model.graph.node if node.name in chosen}),
        nodes_to_quantize=sorted(chosen),
        per_channel=True,
        extra_options={"OpTypesToExcludeOutputQuantization": sorted(PRODUCTS)},
    )


def distinct_choices(model: Any) -> Iterator[tuple[Recipe, set[str]]]:
    from ._quantized_nodes import choose_nodes

    tried: list[set[str]] = [set()]
    for recipe in RECIPES:
        chosen = choose_nodes(model.graph, recipe.with_products, recipe.with_links)
        if chosen not in tried:
            tried.append(chosen)
            yield recipe, chosen
    if len(tried) == 1:
        raise ValueError("the model has no layer before its head whose weights are plain initializers")


def find_photos(given: Sequence[Path]) -> list[Path]:
    if missing := [str(path) for path in given if not path.exists()]:
        raise ValueError(f"there is no photo or folder {missing[0]!r}")
    photos = [photo for path in given for photo in (photos_in(path) if path.is_dir() else [path])]
    photos = list(dict.fromkeys(photos))
    if len(photos) < LEAST_PHOTOS:
        raise ValueError(f"it needs at least {LEAST_PHOTOS} photos, and a few hundred are best, but got {len(photos)}")
    return photos


def quantize(arguments: argparse.Namespace) -> None:
    output = (arguments.output or arguments.model.with_name(f"{arguments.model.stem}-int8.onnx")).resolve()
    photos = find_photos(arguments.photos)
    if output.is_dir() or (output.exists() and any(map(output.samefile, [arguments.model, *photos]))):
        raise ValueError(f"the output {str(output)!r} is a folder, or one of the inputs; choose another name")
    if not output.parent.is_dir():
        raise ValueError(f"there is no folder {str(output.parent)!r} for the output")
    held_out = photos[2::3]
    for_calibration = [photo for index, photo in enumerate(photos) if index % 3 != 2]

    with open_model(arguments.model, arguments) as original:
        model = load_float_model(arguments.model)
        prepare = Preparer(arguments.model, original)
        expected = results_of(original, held_out, "Running the original")
    kind = "boxes" if isinstance(original, Detector) else "classes"
    _, strong_count = count_kept(expected, expected)
    if strong_count < LEAST_STRONG_RESULTS:
        raise ValueError(
            f"the original gives only {strong_count} strong {kind} in the {len(held_out)} photos that are held out, "
            "which is too few to judge by; give more photos of what it knows, and check `tern describe`"
        )

    with tempfile.TemporaryDirectory(prefix=".tern-quantize-", dir=output.parent) as folder:
        candidate = Path(folder, output.name)
        for recipe, chosen in distinct_choices(model):
            write_quantized(model, chosen, Calibration(prepare, for_calibration), candidate)
            with open_model(candidate, arguments) as quantized:
                found = results_of(quantized, held_out, "Checking")
            kept, _ = count_kept(expected, found)
            confirmed, own_count = count_kept(found, expected)
            print(f"{len(chosen)} nodes in 8 bits: {recipe.title}")
            print(f"  On {len(held_out)} other photos, it keeps {kept} of {strong_count} strong {kind}", end="")
            print(f", and {own_count - confirmed} of its own {own_count} are new.", flush=True)
            if kept >= LEAST_KEPT * strong_count and confirmed >= LEAST_KEPT * own_count:
                candidate.replace(output)
                print(f"Wrote {str(output)!r}")
                return
    raise ValueError(f"no way of quantising agreed on {LEAST_KEPT:.0%} of the {kind}, so nothing was written; use FP16")


def main() -> None:
    parser = new_parser("tern-quantize", __doc__)
    parser.add_argument("photos", type=Path, nargs="+", metavar="PHOTOS", help="photos or folders, as the robot sees")
    parser.add_argument("--output", type=Path, metavar="FILE", help="(MODEL-int8.onnx, beside the model)")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # The quantiser's advice is about ONNX Runtime's own speed.
    run_command(parser.prog, "quantize", lambda: quantize(arguments))


if __name__ == "__main__":
    main()
