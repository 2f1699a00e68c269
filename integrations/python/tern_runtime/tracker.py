"""From each frame's boxes to objects with ids."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from ctypes import POINTER, byref, c_float, c_int, c_void_p, cast
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _library
from ._library import Error, Sighting, TrackerOptions, c, error_from
from ._session import within

if TYPE_CHECKING:
    from numpy.typing import NDArray

# This matches tern_detection.
DETECTION = np.dtype([("box", "f4", 4), ("score", "f4"), ("class_index", "i4"), ("displacement", "f4", 2)])
LARGEST_INT = 2**31 - 1


@dataclass
class Track:
    id: int
    box: tuple[float, ...]  # Left, top, right, bottom: smoothed, or predicted if it was not seen.
    velocity: tuple[float, ...]  # Along x and y, in pixels a second.
    score: float
    class_index: int
    detection: int | None  # Which of the frame's boxes it is, or None if it was not seen.
    seconds_unseen: float
    seconds_old: float


def track_from(t: _library.Track) -> Track:
    detection = None if t.detection < 0 else t.detection
    box, velocity = tuple(t.box[:]), tuple(t.velocity[:])
    return Track(t.id, box, velocity, t.score, t.class_index, detection, t.seconds_unseen, t.seconds_old)


def detections_from(boxes: Any) -> NDArray[Any]:
    table = np.asarray(boxes, np.float32)
    if table.size == 0:
        table = table.reshape(0, 6)
    if table.ndim != 2 or table.shape[1] not in (5, 6):
        raise ValueError(f"boxes must be rows of left, top, right, bottom, score and perhaps class, not {table.shape}")
    detections = np.zeros(len(table), DETECTION)
    detections["box"] = table[:, :4]
    detections["score"] = table[:, 4]
    if table.shape[1] == 6:
        classes = table[:, 5]
        if not ((np.abs(classes) < 2**24) & (classes == np.floor(classes))).all():
            raise ValueError("a box's class, which comes after its score, must be a whole number")
        detections["class_index"] = classes
    return detections


def floats_at(array: NDArray[np.float32]) -> Any:
    return array.ctypes.data_as(POINTER(c_float))


class Tracker:
    """Follows the boxes of any detector. Threads may share one, and then take turns."""

    def __init__(
        self,
        *,
        score: float = 0.4,
        memory: float = 1.0,
        capacity: int = 512,
        embedding_size: int = 0,
        class_agnostic: bool = False,
    ) -> None:
        self._lock = threading.Lock()
        self._tracker = c_void_p()
        self._failure = Error()
        self._embedding_size = within("embedding_size", embedding_size, LARGEST_INT)
        if not memory > 0:
            raise ValueError(f"memory must be a positive number of seconds, not {memory!r}")
        options = TrackerOptions(within("capacity", capacity, LARGEST_INT), embedding_size, 0, memory, class_agnostic)
        self._check(c.tern_tracker_create(byref(options), byref(self._tracker), byref(self._failure)))
        self.score = score

    def _check(self, status: int) -> None:
        if status:
            raise error_from(self._failure)

    @property
    def score(self) -> float:
        """What a box must score to start a track."""
        return self._score

    @score.setter
    def score(self, value: float) -> None:
        with self._lock:
            self._check(c.tern_tracker_set_strong_score(self._tracker, c_float(value), byref(self._failure)))
            self._score = value

    def _checked_embeddings(self, embeddings: Sequence[Any], count: int) -> list[NDArray[np.float32] | None]:
        arrays = [None if each is None else np.ascontiguousarray(each, np.float32) for each in embeddings]
        if len(arrays) != count or any(each is not None and each.size != self._embedding_size for each in arrays):
            raise ValueError(f"each of the {count} boxes needs None, or an embedding of {self._embedding_size} numbers")
        return arrays

    def update(
        self, boxes: Any, seconds: float, embeddings: Sequence[Any] | None = None, camera_motion: Any = None
    ) -> list[Track]:
        """Takes a row for each box: left, top, right, bottom, score, and perhaps class. Gives the unseen tracks too.

        `camera_motion` is the 2 x 3 affine map from the last frame to this one, as OpenCV estimates it.
        """
        detections = detections_from(boxes)
        sighting = Sighting(seconds, detections.ctypes.data, len(detections))
        if embeddings is not None:
            arrays = self._checked_embeddings(embeddings, len(detections))
            pointers = [POINTER(c_float)() if each is None else floats_at(each) for each in arrays]
            sighting.embeddings = (POINTER(c_float) * len(arrays))(*pointers)
        if camera_motion is not None:
            motion = np.ascontiguousarray(camera_motion, np.float32)
            if motion.shape != (2, 3):
                raise ValueError(f"camera_motion must be 2 x 3, not {motion.shape}")
            sighting.camera_motion = floats_at(motion)
        with self._lock:
            self._check(c.tern_tracker_update(self._tracker, byref(sighting), byref(self._failure)))
            count = c_int()
            tracks = cast(c.tern_tracker_tracks(self._tracker, byref(count)), POINTER(_library.Track))
            return [track_from(each) for each in tracks[: count.value]]

    def reset(self) -> None:
        """Forgets every object and the time. No id is given out twice."""
        with self._lock:
            c.tern_tracker_reset(self._tracker)

    @property
    def overflowed(self) -> bool:
        """Whether the last update forgot an unseen object early, for want of room."""
        with self._lock:
            return bool(c.tern_tracker_overflowed(self._tracker))

    def __del__(self) -> None:
        if hasattr(self, "_tracker"):
            c.tern_tracker_destroy(self._tracker)

    def __reduce__(self) -> Any:
        raise TypeError("a tracker cannot be copied or pickled; create another")
