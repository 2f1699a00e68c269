"""From sensor_msgs/Image on `image` to vision_msgs/Detection2DArray on `detections`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from rclpy.time import Time
from sensor_msgs.msg import Image
from tern_runtime import Detection, Detector
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from .model_node import ModelNode, spin

# The bytes of a pixel, and which of them are red, green and blue.
ENCODINGS = {
    "rgb8": (3, slice(0, 3)),
    "bgr8": (3, slice(2, None, -1)),
    "rgba8": (4, slice(0, 3)),
    "bgra8": (4, slice(2, None, -1)),
    "mono8": (1, slice(0, 1)),
}


def pixels_of(image: Image) -> NDArray[np.uint8]:
    if image.encoding not in ENCODINGS:
        raise ValueError(f"the encoding {image.encoding!r} is not one of {list(ENCODINGS)}")
    size, colours = ENCODINGS[image.encoding]
    height, width = image.height, image.width
    if not height or not 0 < width * size <= image.step or len(image.data) != height * image.step:
        raise ValueError(f"{len(image.data)} bytes with a step of {image.step} are not a frame of {width}x{height}")
    rows = np.frombuffer(image.data, np.uint8).reshape(height, image.step)[:, : width * size]
    return np.broadcast_to(rows.reshape(height, width, size)[..., colours], (height, width, 3))


def message_of(found: Detection, header: Any) -> Detection2D:
    left, top, right, bottom = found.box
    x, y, width, height, angle = found.rotated or (
        (left + right) / 2,
        (top + bottom) / 2,
        right - left,
        bottom - top,
        0.0,
    )
    guess = ObjectHypothesisWithPose()
    guess.hypothesis.class_id, guess.hypothesis.score = found.label, found.score
    message = Detection2D(header=header, results=[guess])
    message.bbox.center.position.x, message.bbox.center.position.y, message.bbox.center.theta = x, y, angle
    message.bbox.size_x, message.bbox.size_y = width, height
    return message


class DetectNode(ModelNode):
    runner: Detector

    def __init__(self) -> None:
        super().__init__("tern_detect")
        self.most_age = self.setting("max_age", 0.0)
        self.runner = Detector(
            self.model, head=self.setting("head", "auto"), score=self.setting("score", 0.25), **self.options
        )
        self.publisher = self.create_publisher(Detection2DArray, "detections", 10)
        self.listen(Image, "image", self.detect)

    def detect(self, image: Image) -> None:
        age = (self.get_clock().now() - Time.from_msg(image.header.stamp)).nanoseconds / 1e9
        if 0 < self.most_age < age:
            raise ValueError(f"the frame is {age:.3f} s old")
        found = [message_of(each, image.header) for each in self.runner(pixels_of(image))]
        self.publisher.publish(Detection2DArray(header=image.header, detections=found))


def main() -> None:
    spin(DetectNode)
