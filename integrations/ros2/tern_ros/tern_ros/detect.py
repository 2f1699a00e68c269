"""From sensor_msgs/Image on `image` to vision_msgs/Detection2DArray on `detections`."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rclpy.time import Time
from sensor_msgs.msg import Image
from tern_runtime import Detection, Detector, Guess
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from .model_node import ModelNode, spin

# What tern calls each encoding, and the bytes of a pixel. The last four are the old and new names of two.
ENCODINGS = {
    "rgb8": ("rgb", 3),
    "bgr8": ("bgr", 3),
    "rgba8": ("rgba", 4),
    "bgra8": ("bgra", 4),
    "mono8": ("grey", 1),
    "nv12": ("nv12", 1),
    "yuv422_yuy2": ("yuyv", 2),
    "yuyv": ("yuyv", 2),
    "yuv422": ("uyvy", 2),
    "uyvy": ("uyvy", 2),
}


def pixels_of(image: Image) -> tuple[NDArray[np.uint8], str]:
    if image.encoding not in ENCODINGS:
        raise ValueError(f"the encoding {image.encoding!r} is not one of {list(ENCODINGS)}")
    pixels, pixel_bytes = ENCODINGS[image.encoding]
    height, width = image.height, image.width
    row_count = height * 3 // 2 if pixels == "nv12" else height  # Its chroma follows, with half as many rows.
    if not height or not 0 < width * pixel_bytes <= image.step or len(image.data) != row_count * image.step:
        raise ValueError(f"{len(image.data)} bytes with a step of {image.step} are not a frame of {width}x{height}")
    rows = np.frombuffer(image.data, np.uint8).reshape(row_count, image.step)[:, : width * pixel_bytes]
    return rows.reshape(row_count, width, pixel_bytes), pixels


def size_of(text: str) -> tuple[int, int] | None:
    """From WIDTHxHEIGHT, or one side, to a height and a width."""
    if not text:
        return None
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise ValueError(f"size must be WIDTHxHEIGHT, as in 640x384, not {text!r}")
    return int(sides[-1]), int(sides[0])


def hypothesis_of(said: Detection | Guess) -> ObjectHypothesisWithPose:
    result = ObjectHypothesisWithPose()
    result.hypothesis.class_id = said.label
    result.hypothesis.score = said.score
    return result


def message_of(found: Detection, header: Any) -> Detection2D:
    x, y, width, height, angle = found.centred
    results = [hypothesis_of(each) for each in (found, found.then) if each]
    message = Detection2D(header=header, results=results, id="" if found.id is None else str(found.id))
    message.bbox.center.position.x, message.bbox.center.position.y, message.bbox.center.theta = x, y, angle
    message.bbox.size_x, message.bbox.size_y = width, height
    return message


class DetectNode(ModelNode):
    runner: Detector

    def __init__(self) -> None:
        super().__init__("tern_detect")
        self.declare_number("max_age", 0.0)
        self.declare_number("score", 0.25, most=1)
        self.runner = Detector(
            self.model,
            head=self.setting("head", "auto"),
            size=size_of(self.setting("size", "")),
            max_boxes=self.setting("max_boxes", 0) or None,
            labels=self.setting("labels", "") or None,
            then=self.setting("then", "") or None,
            reidentify=self.setting("reidentify", "") or None,
            then_boxes=self.setting("then_boxes", 8),
            then_labels=self.setting("then_labels", "") or None,
            **self.options,
        )
        self.tracks = self.setting("track", False)
        self.last_seconds = 0.0
        self.publisher = self.create_publisher(Detection2DArray, "detections", 10)
        self.listen(Image, "image", self.detect)

    def track(self, image: Image) -> list[Detection]:
        picture, pixels = pixels_of(image)
        seconds = Time.from_msg(image.header.stamp).nanoseconds / 1e9 or time.monotonic()  # A driver may leave it 0.
        if seconds < self.last_seconds:  # As when a bag starts again.
            self.runner.tracker.reset()
        self.last_seconds = seconds
        return self.runner.track(picture, seconds, pixels=pixels)

    def detect(self, image: Image) -> None:
        age = (self.get_clock().now() - Time.from_msg(image.header.stamp)).nanoseconds / 1e9
        if 0 < self.number("max_age") < age:
            raise ValueError(f"the frame is {age:.3f} s old")
        self.runner.score = self.number("score")
        objects = self.track(image) if self.tracks else self.runner(*pixels_of(image))
        found = [message_of(each, image.header) for each in objects]
        if self.runner.overflowed:
            self.health.note_problem("boxes were dropped for want of room; raise max_boxes or score")
        self.publisher.publish(Detection2DArray(header=image.header, detections=found))


def main() -> None:
    spin(DetectNode)
