"""A model whose first input is fed from pictures of any size."""

from __future__ import annotations

import os
from ctypes import byref, c_int, c_size_t, c_uint8, c_void_p, pointer
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._library import FrameInput, FrameLayout, Vision, c, text
from ._ports import Port
from ._session import Session, encoded

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Each one's tern_pixel_format, and the bytes of a pixel.
PIXELS = {
    "rgb": (0, 3),
    "bgr": (1, 3),
    "rgba": (2, 4),
    "bgra": (3, 4),
    "grey": (4, 1),
    "nv12": (5, 1),
    "yuyv": (7, 2),
    "uyvy": (8, 2),
}

# The first plan has room for such a picture, so that most cameras never need another.
USUAL_HEIGHT, USUAL_WIDTH = 1080, 1920


@dataclass
class Room:
    """A plan, and the largest picture that it takes."""

    plan: int
    height: int
    width: int


def checked_pixels(pixels: str) -> str:
    if pixels not in PIXELS:
        raise ValueError(f"pixels must be one of {list(PIXELS)}, not {pixels!r}")
    return pixels


def checked_picture(given: Any, pixels: str) -> NDArray[np.uint8]:
    picture = np.asarray(given)
    _, pixel_bytes = PIXELS[checked_pixels(pixels)]
    if pixels in ("grey", "nv12") and picture.ndim == 2:
        picture = picture[..., np.newaxis]
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != pixel_bytes or not picture.size:
        wanted = f"uint8, as height x width x {pixel_bytes}"
        raise ValueError(f"a picture in {pixels} must be {wanted}, not {picture.dtype} {picture.shape}")
    if pixels in ("yuyv", "uyvy") and picture.shape[1] % 2:
        raise ValueError(f"a picture in {pixels} must have an even width, not {picture.shape[1]}")
    if pixels == "nv12" and (picture.shape[0] % 3 or picture.shape[1] % 2):
        raise ValueError(f"a picture in nv12 must have 3 / 2 of its height, and even sides, not {picture.shape[:2]}")
    return picture


def size_of(picture: NDArray[np.uint8], pixels: str) -> tuple[int, int]:
    """In NV12, the last third of the rows are the chroma."""
    rows, width, _ = picture.shape
    return rows * 2 // 3 if pixels == "nv12" else rows, width


class FramedSession(Session):
    """A subclass completes `_frame` and `_vision`, and then makes room for its first picture."""

    def __init__(
        self, path: str | os.PathLike[str], pixels: str, size: int | tuple[int, int] | None, **options: Any
    ) -> None:
        model_height, model_width = (size, size) if isinstance(size, int) else size or (0, 0)
        self.pixels = checked_pixels(pixels)
        super().__init__(path, **options)
        self._layout = FrameLayout()  # Of the plan in use.
        self._rooms: dict[int, Room] = {}  # By pixel format.
        self._frame = FrameInput(
            layouts=pointer(self._layout),
            buffer_count=1,
            crops=True,
            model_width=model_width,
            model_height=model_height,
        )
        self._vision = Vision(pointer(self._frame), 1)
        self._options.vision = pointer(self._vision)

    def _read_labels(self, model: c_void_p, path: str | os.PathLike[str] | None, class_count: int) -> dict[int, str]:
        labels = c_void_p()
        self._check(c.tern_labels_load(model, encoded(path), class_count, byref(labels), self._error))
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
        layout.height = max(height + height % 2, least.height)
        layout.width = max(width + width % 2, least.width)  # Neighbouring pixels may share their colour.
        if known and (known.height, known.width) == (layout.height, layout.width):
            self._check(c.tern_engine_use_plan(self._engine, known.plan, self._error))
            return
        self._rooms[pixel_format] = Room(self._add_plan(), layout.height, layout.width)
        if known:
            c.tern_engine_remove_plan(self._engine, known.plan, None)

    def _give(self, picture: NDArray[np.uint8], pixels: str) -> None:
        """Puts the picture in the top left of the engine's frame, and has the run read only that part."""
        height, width = size_of(picture, pixels)
        self._make_room(height, width, pixels)
        size = c_size_t()
        address = c.tern_engine_frame_buffer(self._engine, 0, 0, 0, byref(size))
        frame = np.ctypeslib.as_array((c_uint8 * size.value).from_address(address))
        rows = frame.reshape(-1, self._layout.width, picture.shape[2])
        rows[:height, :width] = picture[:height]
        rows[self._layout.height :][: len(picture) - height, :width] = picture[height:]  # Any second plane.
        self._check(c.tern_engine_set_crop(self._engine, 0, 0, (c_int * 4)(0, 0, width, height), self._error))

    def _run_on(self, picture: NDArray[np.uint8], pixels: str) -> None:
        self._give(picture, pixels)
        self._check(c.tern_engine_run(self._engine, self._error))

    def _read_first_output(self) -> NDArray[Any]:
        port = Port(c.tern_engine_output(self._engine, 0).contents)
        result = np.empty(port.shape, port.dtype)
        self._check(c.tern_engine_read(self._engine, 0, c_void_p(result.ctypes.data), port.size, self._error))
        return result
