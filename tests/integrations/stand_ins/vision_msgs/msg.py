"""Stands in for vision_msgs, which has no wheel. The fields are version 4's, and a message travels as JSON text."""

import json
from dataclasses import dataclass, field, fields

from std_msgs.msg import String


@dataclass(slots=True)
class Point2D:
    x: float = 0.0
    y: float = 0.0


@dataclass(slots=True)
class Pose2D:
    position: Point2D = field(default_factory=Point2D)
    theta: float = 0.0


@dataclass(slots=True)
class BoundingBox2D:
    center: Pose2D = field(default_factory=Pose2D)
    size_x: float = 0.0
    size_y: float = 0.0


@dataclass(slots=True)
class ObjectHypothesis:
    class_id: str = ""
    score: float = 0.0


@dataclass(slots=True)
class ObjectHypothesisWithPose:
    hypothesis: ObjectHypothesis = field(default_factory=ObjectHypothesis)


@dataclass(slots=True)
class Detection2D:
    header: object
    results: list
    bbox: BoundingBox2D = field(default_factory=BoundingBox2D)
    id: str = ""


def plain(message):
    return (
        message.stamp.sec if hasattr(message, "stamp") else {f.name: getattr(message, f.name) for f in fields(message)}
    )


class Detection2DArray(String):
    """rclpy takes it for what it derives from."""

    def __init__(self, header, detections):
        super().__init__(data=json.dumps({"header": header, "detections": detections}, default=plain))
