"""From a picture to the objects in it."""

from __future__ import annotations

import ast
import contextlib
import os
from ctypes import byref, c_float, c_int, c_size_t, c_uint8, c_void_p, pointer
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._library import FrameInput, FrameLayout, Head, HeadInfo, Vision, c
from ._session import Session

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


def labels_in(names: bytes | None) -> dict[int, str]:
    """A model's metadata has a list or a dictionary. Anything else names no class."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        given = ast.literal_eval((names or b"").decode())
        return {int(key): str(name) for key, name in (given.items() if isinstance(given, dict) else enumerate(given))}
    return {}


class Detector(Session):
    """Takes pictures of any size. One that is larger than all before makes it load again."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        head: str = "auto",
        score: float = 0.25,
        overlap: float | None = None,
        **options: Any,
    ) -> None:
        if head not in HEADS:
            raise ValueError(f"head must be one of {list(HEADS)}, not {head!r}")
        if not (0 <= score <= 1 and 0 <= (overlap or 0) <= 1):
            raise ValueError("score and overlap must be from 0 to 1")
        super().__init__(path, **options)
        self.labels = labels_in(c.tern_model_metadata(self._model, b"names"))
        self._thresholds = c_float(score), c_float(-1 if overlap is None else overlap)
        self._layout = FrameLayout(width=1, height=1)
        frame = FrameInput(layouts=pointer(self._layout), buffer_count=1, crops=True)
        self._options.vision = pointer(Vision(pointer(frame), 1, Head(family=HEADS[head])))
        # This refuses a model with no head now, and not at the first picture.
        self._check(c.tern_model_head(self._model, byref(self._options), byref(HeadInfo()), self._error))

    def _make_room(self, height: int, width: int) -> None:
        layout = self._layout
        if self._engine and height <= layout.height and width <= layout.width:
            return
        before = layout.height, layout.width
        layout.height, layout.width = max(height, layout.height), max(width, layout.width)
        try:
            self._create_engine()
            self._check(c.tern_engine_set_thresholds(self._engine, *self._thresholds, self._error))
        except BaseException:
            self._destroy_engine()
            layout.height, layout.width = before
            raise

    def _describe(self, number: int, found: _library.Detection, height: int, width: int) -> Detection:
        label = self.labels.get(found.class_index, f"class {found.class_index}")
        result = Detection(tuple(found.box), found.score, found.class_index, label)
        head, which = c.tern_engine_head(self._engine).contents, (self._engine, 0, number)
        if head.task == MASKS:
            mask = np.empty((self._layout.height, self._layout.width), np.bool_)
            self._check(c.tern_engine_mask(*which, c_void_p(mask.ctypes.data), c_size_t(mask.size), None, self._error))
            result.mask = mask[:height, :width]
        elif head.task == KEY_POINTS:
            points = result.keypoints = np.empty((head.key_point_count, 3), np.float32)
            self._check(c.tern_engine_key_points(*which, c_void_p(points.ctypes.data), len(points), self._error))
        elif head.task == ROTATED_BOXES:
            box = (c_float * 5)()
            self._check(c.tern_engine_rotated_box(*which, box, self._error))
            result.rotated = tuple(box)
        return result

    def __call__(self, rgb: Any) -> list[Detection]:
        """Takes bytes as height x width x 3, with any strides. The best comes first."""
        picture = np.asarray(rgb)
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3 or not picture.size:
            raise ValueError(f"a picture must be uint8, as height x width x 3, not {picture.dtype} {picture.shape}")
        height, width, _ = picture.shape
        with self._lock:
            self._require_open()
            self._make_room(height, width)
            engine, size, count = self._engine, c_size_t(), c_int()
            address = c.tern_engine_frame_buffer(engine, 0, 0, 0, byref(size))
            frame = np.ctypeslib.as_array((c_uint8 * size.value).from_address(address))
            frame.reshape(self._layout.height, self._layout.width, 3)[:height, :width] = picture
            self._check(c.tern_engine_set_crop(engine, 0, 0, (c_int * 4)(0, 0, width, height), self._error))
            self._check(c.tern_engine_run(engine, self._error))
            found = (_library.Detection * c.tern_engine_head(engine).contents.max_detections)()
            self._check(c.tern_engine_detections(engine, 0, found, len(found), byref(count), self._error))
            return [self._describe(i, found[i], height, width) for i in range(count.value)]
