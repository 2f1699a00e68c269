"""From a picture to the objects in it."""

from __future__ import annotations

import os
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._frames import USUAL_HEIGHT, USUAL_WIDTH, FramedSession, checked_picture
from ._library import Head, c

HEADS = {
    "yolov5": 1,
    "yolov8": 2,
    "yolox": 3,
    "centernet": 4,
    "decoded": 5,
    "rtdetr": 6,
    "detr": 7,
    "ssd": 8,
    "auto": 11,
}
MASKS, KEY_POINTS, ROTATED_BOXES = 2, 3, 4


@dataclass
class Detection:
    """All places are in the picture's pixels."""

    box: tuple[float, ...]  # Left, top, right, bottom.
    score: float
    class_index: int
    label: str
    mask: NDArray[np.bool_] | None = None  # Of the picture's size.
    keypoints: NDArray[np.float32] | None = None  # Rows of x, y and score.
    rotated: tuple[float, ...] | None = None  # The centre, the size, and the angle in radians.


def checked_share(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value!r}")
    return float(value)


class Detector(FramedSession):
    """Takes pictures of any size. One that is past 1920 x 1080, and larger than all before, adds a plan."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        head: str = "auto",
        score: float = 0.25,
        overlap: float | None = None,
        pixels: str = "rgb",
        size: int | tuple[int, int] | None = None,
        max_boxes: int | None = None,
        labels: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        if head not in HEADS:
            raise ValueError(f"head must be one of {list(HEADS)}, not {head!r}")
        if max_boxes is not None and not 0 < max_boxes < 2**31:
            raise ValueError(f"max_boxes must be positive, not {max_boxes!r}")
        self.score = score
        self.overlap = overlap
        super().__init__(path, pixels, size, **options)
        self._vision.head = Head(family=HEADS[head], max_detections=max_boxes or 0)
        self._make_room(USUAL_HEIGHT, USUAL_WIDTH, pixels)
        if c.tern_engine_head(self._engine).contents.task > ROTATED_BOXES:
            raise ValueError("this model gives a map of classes or depths, not boxes; run it with an Engine")
        self.labels = self._read_labels(labels)

    @property
    def score(self) -> float:
        """What a box must score above."""
        return self._score

    @score.setter
    def score(self, value: float) -> None:
        self._score = checked_share("score", value)

    @property
    def overlap(self) -> float | None:
        """How much a box may overlap a better one. None leaves it as it is, which at first is the head's own."""
        return self._overlap

    @overlap.setter
    def overlap(self, value: float | None) -> None:
        self._overlap = None if value is None else checked_share("overlap", value)

    def _describe(self, number: int, found: _library.Detection, height: int, width: int) -> Detection:
        label = self.labels.get(found.class_index, f"class {found.class_index}")
        result = Detection(tuple(found.box), found.score, found.class_index, label)
        head, which = c.tern_engine_head(self._engine).contents, (self._engine, 0, number)
        if head.task == MASKS:
            mask = np.empty((self._layout.height, self._layout.width), np.bool_)
            self._check(c.tern_engine_mask(*which, c_void_p(mask.ctypes.data), c_size_t(mask.size), None, self._error))
            result.mask = mask[:height, :width].copy()
        elif head.task == KEY_POINTS:
            points = result.keypoints = np.empty((head.key_point_count, 3), np.float32)
            self._check(c.tern_engine_key_points(*which, c_void_p(points.ctypes.data), len(points), self._error))
        elif head.task == ROTATED_BOXES:
            box = (c_float * 5)()
            self._check(c.tern_engine_rotated_box(*which, box, self._error))
            result.rotated = tuple(box)
        return result

    def _detect(self, picture: NDArray[np.uint8], pixels: str) -> list[Detection]:
        height, width, _ = picture.shape
        self._make_room(height, width, pixels)
        self._give(picture)
        overlap = -1 if self._overlap is None else self._overlap
        self._check(c.tern_engine_set_thresholds(self._engine, c_float(self._score), c_float(overlap), self._error))
        self._check(c.tern_engine_run(self._engine, self._error))
        found = (_library.Detection * c.tern_engine_head(self._engine).contents.max_detections)()
        count = c_int()
        self._check(c.tern_engine_detections(self._engine, 0, found, len(found), byref(count), self._error))
        return [self._describe(number, found[number], height, width) for number in range(count.value)]

    def __call__(self, rgb: Any, pixels: str | None = None) -> list[Detection]:
        """Takes bytes as height x width x channels, with any strides. The best comes first.

        `pixels` says what they are, if not what the detector was made for. The first of each kind adds a plan.
        """
        pixels = pixels or self.pixels
        picture = checked_picture(rgb, pixels)
        with self._lock:
            self._begin_turn()
            try:
                return self._detect(picture, pixels)
            finally:
                self._end_turn()
