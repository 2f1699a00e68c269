"""From a picture to the objects in it."""

from __future__ import annotations

import os
from ctypes import byref, c_float, c_int, c_size_t, c_uint8, c_void_p, pointer
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._library import FrameInput, FrameLayout, Head, Vision, c, text
from ._session import Session, encoded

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

# Each one's tern_pixel_format, and the bytes of a pixel.
PIXELS = {"rgb": (0, 3), "bgr": (1, 3), "rgba": (2, 4), "bgra": (3, 4), "grey": (4, 1), "yuyv": (7, 2), "uyvy": (8, 2)}

# The first plan has room for such a picture, so that most cameras never need another.
USUAL_HEIGHT, USUAL_WIDTH = 1080, 1920


@dataclass
class Room:
    """A plan, and the largest picture that it takes."""

    plan: int
    height: int
    width: int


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


def checked_pixels(pixels: str) -> str:
    if pixels not in PIXELS:
        raise ValueError(f"pixels must be one of {list(PIXELS)}, not {pixels!r}")
    return pixels


def checked_picture(given: Any, pixels: str) -> NDArray[np.uint8]:
    picture = np.asarray(given)
    _, pixel_bytes = PIXELS[checked_pixels(pixels)]
    if pixels == "grey" and picture.ndim == 2:
        picture = picture[..., np.newaxis]
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != pixel_bytes or not picture.size:
        wanted = f"uint8, as height x width x {pixel_bytes}"
        raise ValueError(f"a picture in {pixels} must be {wanted}, not {picture.dtype} {picture.shape}")
    if pixels in ("yuyv", "uyvy") and picture.shape[1] % 2:
        raise ValueError(f"a picture in {pixels} must have an even width, not {picture.shape[1]}")
    return picture


class Detector(Session):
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
        model_height, model_width = (size, size) if isinstance(size, int) else size or (0, 0)
        self.score = score
        self.overlap = overlap
        self.pixels = checked_pixels(pixels)
        super().__init__(path, **options)

        self._layout = FrameLayout()  # Of the plan in use.
        self._rooms: dict[int, Room] = {}  # By pixel format.
        frame = FrameInput(
            layouts=pointer(self._layout),
            buffer_count=1,
            crops=True,
            model_width=model_width,
            model_height=model_height,
        )
        wanted = Head(family=HEADS[head], max_detections=max_boxes or 0)
        self._options.vision = pointer(Vision(pointer(frame), 1, wanted))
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

    def _read_labels(self, path: str | os.PathLike[str] | None) -> dict[int, str]:
        labels = c_void_p()
        class_count = c.tern_engine_head(self._engine).contents.class_count
        self._check(c.tern_labels_load(self._model, encoded(path), class_count, byref(labels), self._error))
        names = [c.tern_labels_name(labels, index) for index in range(c.tern_labels_count(labels))]
        c.tern_labels_destroy(labels)
        return {index: text(name) for index, name in enumerate(names) if name is not None}

    def _make_room(self, height: int, width: int, pixels: str) -> None:
        layout = self._layout
        pixel_format, _ = PIXELS[pixels]
        if self._engine and height <= layout.height and width <= layout.width and pixel_format == layout.format:
            return
        before = layout.format, layout.height, layout.width
        try:
            self._change_room(height, width, pixel_format)
        except BaseException:
            layout.format, layout.height, layout.width = before
            raise
        self._check(c.tern_engine_reset_state(self._engine, self._error))
        self._pass_on_warnings()

    def _change_room(self, height: int, width: int, pixel_format: int) -> None:
        layout = self._layout
        known = self._rooms.get(pixel_format)
        least = known or layout
        layout.format = pixel_format
        layout.height = max(height, least.height)
        layout.width = max(width + width % 2, least.width)  # Two pixels may share their colour.
        if known and (known.height, known.width) == (layout.height, layout.width):
            self._check(c.tern_engine_use_plan(self._engine, known.plan, self._error))
            return
        self._rooms[pixel_format] = Room(self._add_plan(), layout.height, layout.width)
        if known:
            c.tern_engine_remove_plan(self._engine, known.plan, None)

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

    def _give(self, picture: NDArray[np.uint8]) -> None:
        """Puts the picture in the top left of the engine's frame, and has the run read only that part."""
        height, width, pixel_bytes = picture.shape
        size = c_size_t()
        address = c.tern_engine_frame_buffer(self._engine, 0, 0, 0, byref(size))
        frame = np.ctypeslib.as_array((c_uint8 * size.value).from_address(address))
        frame.reshape(self._layout.height, self._layout.width, pixel_bytes)[:height, :width] = picture
        self._check(c.tern_engine_set_crop(self._engine, 0, 0, (c_int * 4)(0, 0, width, height), self._error))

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
