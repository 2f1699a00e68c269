"""Measures a model's accuracy as tern runs it: COCO's mean average precision (mAP) of a detector's boxes, or how often
a classifier is right."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ._commands import new_parser, open_classifier, open_detector, read_photo, run_command, with_progress
from ._datasets import Photo, has_yolo_labels, read_class_folders, read_coco, read_yolo
from ._frames import FramedSession
from ._library import c
from .detector import Detector

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The precision is averaged over all scores, so weak boxes count. These are the field's usual settings for it.
LEAST_SCORE, MOST_OVERLAP = 0.001, 0.7
COCO_FIGURES = ["mAP", "mAP50", "mAP75", "mAP_small", "mAP_medium", "mAP_large"]


def pixels_of(photo: Photo) -> NDArray[np.uint8]:
    """Labels may have been drawn before the photo was turned by its EXIF tag, and then their size shows it."""
    for is_turned_upright in True, False:
        pixels = read_photo(photo.path, is_turned_upright)
        if photo.size in (None, (pixels.shape[1], pixels.shape[0])):
            return pixels
    raise ValueError(f"the labels of {str(photo.path)!r} are for a photo of {photo.size}, which is not its size")


def coco_row(photo: int, class_index: int, box: Sequence[float], **more: Any) -> dict[str, Any]:
    return {"image_id": photo, "category_id": class_index, "bbox": list(box), "area": box[2] * box[3], **more}


def coco_set(photo_count: int, classes: set[int], rows: list[dict[str, Any]]) -> Any:
    from pycocotools.coco import COCO

    result = COCO()
    result.dataset = {
        "images": [{"id": number} for number in range(photo_count)],
        "categories": [{"id": number} for number in sorted(classes)],
        "annotations": [{"id": number, **row} for number, row in enumerate(rows, 1)],
    }
    result.createIndex()
    return result


def measure_boxes(detector: Detector, photos: Sequence[Photo]) -> dict[str, float | None]:
    from pycocotools.cocoeval import COCOeval

    truths, found = [], []
    for number, photo in enumerate(with_progress(photos, "Detecting")):
        pixels = pixels_of(photo)
        height, width, _ = pixels.shape
        for truth in photo.objects:
            box = (np.array(truth.box) * [width, height, width, height]).tolist()
            area = truth.area or box[2] * box[3]
            truths.append(coco_row(number, truth.class_index, box, iscrowd=int(truth.is_crowd), area=area))
        for each in detector(pixels):
            left, top, right, bottom = each.box
            found.append(coco_row(number, each.class_index, (left, top, right - left, bottom - top), score=each.score))

    classes = {row["category_id"] for row in truths}
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes.
        judge = COCOeval(coco_set(len(photos), classes, truths), coco_set(len(photos), classes, found), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return {name: None if figure < 0 else float(figure) for name, figure in zip(COCO_FIGURES, judge.stats)}


def about_run(model: FramedSession, photo_count: int) -> dict[str, Any]:
    precision = ["fp32", "fp16"][c.tern_engine_describe(model._engine).contents.precision]
    return {"backend": model.backend, "precision": precision, "photos": photo_count}


def evaluate_detector(arguments: argparse.Namespace) -> dict[str, Any]:
    with open_detector(arguments.model, arguments, score=LEAST_SCORE, labels=arguments.labels) as detector:
        head = c.tern_engine_head(detector._engine).contents
        detector.overlap = MOST_OVERLAP if head.needs_nms else None
        class_count = head.class_count or len(detector.labels)
        if arguments.dataset.is_dir():
            photos = read_yolo(arguments.dataset, detector.labels, class_count, head.key_point_count)
        else:
            photos = read_coco(arguments.dataset, arguments.images, detector.labels, class_count)
        if all(truth.is_crowd for photo in photos for truth in photo.objects):
            raise ValueError("the data set has no labelled object")
        figures = measure_boxes(detector, photos)
        return {**about_run(detector, len(photos)), **figures}


def evaluate_classifier(arguments: argparse.Namespace) -> dict[str, Any]:
    try:
        classify = open_classifier(arguments.model, arguments, labels=arguments.labels)
    except ValueError as problem:
        raise ValueError(
            f"no YOLO labels lie beside the photos or in `labels`, and as a classifier, {problem}"
        ) from None
    with classify:
        photos = read_class_folders(arguments.dataset, classify.labels, classify.class_count)
        if not photos:
            raise ValueError(
                f"{str(arguments.dataset)!r} has neither YOLO's labels, nor a folder of photos for each class"
            )
        first = among_five = 0
        for path, truth in with_progress(photos, "Classifying"):
            guesses = [guess.class_index for guess in classify(read_photo(path), top=5)]
            first += guesses[0] == truth
            among_five += truth in guesses
        return {**about_run(classify, len(photos)), "top1": first / len(photos), "top5": among_five / len(photos)}


def evaluate(arguments: argparse.Namespace) -> None:
    dataset = arguments.dataset
    if not dataset.exists() or dataset.suffix.lower() in (".yaml", ".yml"):
        raise ValueError(f"{str(dataset)!r} is not COCO's JSON file, or a folder of photos")
    has_boxes = not dataset.is_dir() or has_yolo_labels(dataset)
    report = evaluate_detector(arguments) if has_boxes else evaluate_classifier(arguments)
    if arguments.json:
        print(json.dumps(report))
        return
    for name, value in report.items():
        if value is not None:
            print(f"{name:11}{value:.4f}" if isinstance(value, float) else f"{name:11}{value}")


def main() -> None:
    parser = new_parser("tern-evaluate", __doc__)
    kinds = "COCO's JSON file, a folder of photos that have YOLO's labels, or a folder with a folder for each class"
    parser.add_argument("dataset", type=Path, metavar="DATASET", help=kinds)
    parser.add_argument("--images", type=Path, metavar="DIR", help="where COCO's photos are (near its file)")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the model's classes, one on each line (its own)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args()
    run_command(parser.prog, "evaluate", lambda: evaluate(arguments))


if __name__ == "__main__":
    main()
