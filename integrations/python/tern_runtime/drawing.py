"""Draws what a Detector found. It needs Pillow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._frames import checked_picture
from .detector import Detection

if TYPE_CHECKING:
    from numpy.typing import NDArray

COLOURS = [
    (0, 230, 118),
    (255, 214, 0),
    (64, 196, 255),
    (255, 128, 171),
    (255, 145, 0),
    (179, 136, 255),
    (100, 255, 218),
]


def colour_of(found: Detection) -> tuple[int, int, int]:
    return COLOURS[(found.class_index if found.id is None else found.id) % len(COLOURS)]


def outline_of(found: Detection) -> list[tuple[float, float]]:
    """Its corners in turn, and the first again."""
    x, y, width, height, angle = found.centred
    cos, sin = math.cos(angle), math.sin(angle)
    reaches = [(a * width / 2, b * height / 2) for a, b in [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]]
    return [(x + along * cos - across * sin, y + along * sin + across * cos) for along, across in reaches]


def caption_of(found: Detection) -> str:
    said = found.then or found
    caption = f"{said.label[:40]} {said.score:.0%}"
    return " ".join((caption if found.id is None else f"#{found.id} {caption}").split())


def draw(rgb: Any, detections: Sequence[Detection]) -> NDArray[np.uint8]:
    """Gives a copy of the picture, with each object's mask, trail, key points, box and label."""
    from PIL import Image, ImageDraw, ImageFont

    pixels = checked_picture(rgb, "rgb").copy()
    for found in detections:
        if found.mask is not None:
            pixels[found.mask] = pixels[found.mask] // 2 + np.array(colour_of(found), np.uint8) // 2
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)
    zoom = 1 + max(image.size) // 640
    font = ImageFont.load_default(12 * zoom)
    for found in reversed(detections):  # So that the best lie on top.
        colour = colour_of(found)
        if len(found.trail) > 1:
            pen.line(list(found.trail), colour, 2 * zoom)
        for x, y, score in [] if found.keypoints is None else found.keypoints.tolist():
            if score > 0.5:
                pen.ellipse([x - 3 * zoom, y - 3 * zoom, x + 3 * zoom, y + 3 * zoom], colour, "black")
        pen.line(outline_of(found), colour, 2 * zoom)
        width = pen.textlength(caption_of(found), font) + 4 * zoom
        corner = max(min(found.box[0], image.width - width), 0), max(found.box[1] - 15 * zoom, 0)
        pen.rectangle([*corner, corner[0] + width, corner[1] + 15 * zoom], colour)
        pen.text((corner[0] + 2 * zoom, corner[1]), caption_of(found), "black", font)
    return np.array(image)
