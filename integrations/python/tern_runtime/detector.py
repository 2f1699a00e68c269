"""From a picture to the objects in it."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_void_p, pointer
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _library
from ._frames import USUAL_HEIGHT, USUAL_WIDTH, FramedSession, checked_picture, size_of
from ._library import Head, SecondResult, SecondStage, c
from ._session import encoded, within
from .classifier import Guess
from .tracker import LARGEST_INT, Tracker

if TYPE_CHECKING:
    from numpy.typing import NDArray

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
WEAKEST_TRACKED_SCORE, MOST_TRACKS, TRAIL_LENGTH = 0.1, 4096, 48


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

    # From a second stage, if this box had a crop.
    then: Guess | None = None
    embedding: NDArray[np.float32] | None = None

    # From Detector.track().
    id: int | None = None
    velocity: tuple[float, ...] | None = None  # Along x and y, in pixels a second.
    trail: tuple[tuple[float, float], ...] = ()  # Its latest centres, the newest last.

    @property
    def centred(self) -> tuple[float, ...]:
        """The box in the form of `rotated`, with an angle of 0 if it is upright."""
        left, top, right, bottom = self.box
        return self.rotated or ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0.0)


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
        then: str | os.PathLike[str] | None = None,
        reidentify: str | os.PathLike[str] | None = None,
        then_boxes: int = 8,
        then_classes: Sequence[int] = (),
        then_labels: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._second_model = c_void_p()
        if then and reidentify:
            raise ValueError("there may be only one second stage; give then or reidentify")
        if (then_labels and not then) or (len(then_classes) and not (then or reidentify)):
            raise ValueError("then_labels and then_classes go with a second stage; give then")
        self._then_classes = set(then_classes)
        if head not in HEADS:
            raise ValueError(f"head must be one of {list(HEADS)}, not {head!r}")
        if max_boxes is not None and not 0 < max_boxes < 2**31:
            raise ValueError(f"max_boxes must be positive, not {max_boxes!r}")
        self.score = score
        self.overlap = overlap
        super().__init__(path, pixels, size, **options)
        self._vision.head = Head(family=HEADS[head], max_detections=max_boxes or 0)
        if second_path := then or reidentify:
            self._add_second_stage(second_path, then_boxes, then_classes)
        self._make_room(USUAL_HEIGHT, USUAL_WIDTH, pixels)
        found = c.tern_engine_head(self._engine).contents
        if found.task > ROTATED_BOXES:
            raise ValueError("this model gives a map of classes or depths, not boxes; run it with an Engine")
        self.labels = self._read_labels(self._model, labels, found.class_count)

        if then and not found.second_stage.has_classes:
            raise ValueError("the second stage's first output is not a list of two or more scores")
        value_count = found.second_stage.value_count
        self._then_labels = self._read_labels(self._second_model, then_labels, value_count) if then else {}
        self._embedding_size = value_count if reidentify else 0
        self._tracker_capacity = min(max(2 * found.max_detections, 512), MOST_TRACKS)
        self._tracker: Tracker | None = None
        self._owns_tracker = True
        self._trails: dict[int, tuple[tuple[float, float], ...]] = {}

    def _add_second_stage(self, path: str | os.PathLike[str], most_boxes: int, classes: Sequence[int]) -> None:
        if not 0 < most_boxes <= LARGEST_INT:
            raise ValueError(f"then_boxes must be positive, not {most_boxes!r}")
        numbers = (c_int * len(classes))(*(within("a class", number, LARGEST_INT) for number in classes))
        self._check(c.tern_model_read_file(encoded(path), byref(self._second_model), self._error))
        self._vision.second_stage = pointer(SecondStage(self._second_model, most_boxes, numbers, len(numbers)))

    def _destroy_model(self) -> None:
        super()._destroy_model()
        model, self._second_model = self._second_model, c_void_p()
        c.tern_model_destroy(model)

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
        if self._second_model:
            self._add_second_result(number, result)
        return result

    def _add_second_result(self, number: int, result: Detection) -> None:
        said = SecondResult()
        self._check(c.tern_engine_second_result(self._engine, 0, number, byref(said), self._error))
        if said.values and self._embedding_size:
            result.embedding = np.ctypeslib.as_array(said.values, (said.count,)).copy()
        elif said.values:
            label = self._then_labels.get(said.class_index, f"class {said.class_index}")
            result.then = Guess(said.class_index, said.score, label)
        elif result.score >= self._score and result.class_index in (self._then_classes or [result.class_index]):
            warnings.warn("some boxes had no second stage; raise then_boxes", RuntimeWarning, stacklevel=1)

    def _detect(self, picture: NDArray[np.uint8], pixels: str, score: float) -> list[Detection]:
        height, width = size_of(picture, pixels)
        overlap = -1 if self._overlap is None else self._overlap
        self._check(c.tern_engine_set_thresholds(self._engine, c_float(score), c_float(overlap), self._error))
        self._run_on(picture, pixels)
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
                return self._detect(picture, pixels, self._score)
            finally:
                self._end_turn()

    @property
    def tracker(self) -> Tracker:
        """The one that track() uses. Set your own for other options, and for a `score` of its own."""
        if self._tracker is None:
            self._tracker = Tracker(capacity=self._tracker_capacity, embedding_size=self._embedding_size)
        return self._tracker

    @tracker.setter
    def tracker(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._owns_tracker = False
        self._trails = {}

    def _follow(self, found: list[Detection], seconds: float, camera_motion: Any) -> list[Detection]:
        if self._owns_tracker:
            self.tracker.score = self._score
        rows = [(*each.box, each.score, each.class_index) for each in found]
        embeddings = [each.embedding for each in found] if self._embedding_size else None
        tracks = self.tracker.update(rows, seconds, embeddings, camera_motion)
        self._trails = {track.id: self._trails.get(track.id, ()) for track in tracks}
        for track in tracks:
            if track.detection is None:
                continue
            left, top, right, bottom = track.box
            trail = (*self._trails[track.id], ((left + right) / 2, (top + bottom) / 2))[-TRAIL_LENGTH:]
            self._trails[track.id] = trail
            seen = found[track.detection]
            seen.id = track.id
            seen.velocity = track.velocity
            seen.trail = trail
        return [each for each in found if each.id is not None]

    def track(
        self, rgb: Any, seconds: float | None = None, *, pixels: str | None = None, camera_motion: Any = None
    ) -> list[Detection]:
        """As a call, for a video's frames in turn. It gives the objects that have an id, which takes two frames.

        `seconds` is when the frame was taken, or by default now. A box must reach `score` to start a track.
        """
        pixels = pixels or self.pixels
        picture = checked_picture(rgb, pixels)
        with self._turn():
            seconds = time.monotonic() if seconds is None else seconds
            found = self._detect(picture, pixels, min(self._score, WEAKEST_TRACKED_SCORE))
            return self._follow(found, seconds, camera_motion)
