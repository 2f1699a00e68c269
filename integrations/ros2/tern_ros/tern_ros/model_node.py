"""What both nodes share: their parameters, the thread that runs the model, and going on after bad input."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from tern_runtime import Detector, Engine, TernError

from .health import Health

# The node itself drops what a newer message replaces, so that it can count them. DDS would do so without a word.
SENSOR_DATA = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)

# After these, no later message could succeed.
DEAD_ENGINE = ("recreate the engine", "restart the process")


def is_number_up_to(value: Any, most: float) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value <= most


class ModelNode(Node):  # type: ignore[misc]
    runner: Detector | Engine

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.failure = ""  # Why the node must end.
        self.health = Health()
        self._limits: dict[str, float] = {}
        self._waiting: Any = None
        self._arrival = threading.Condition()
        self.add_on_set_parameters_callback(self._check_parameters)

        self.model = self.setting("model", "")
        if not self.model:
            raise ValueError("give the parameter 'model', which is an ONNX file")
        self.options = {
            "backend": self.setting("backend", "auto"),
            "precision": self.setting("precision", "fp32"),
            "threads": self.setting("threads", 0),
            "cache": self.setting("cache", "") or None,
        }
        self.declare_number("timeout", 2.0)
        self.diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def setting(self, name: str, default: Any) -> Any:
        """A parameter that the engine is made from, and that therefore cannot change."""
        value = self.declare_parameter(name, default, ParameterDescriptor(read_only=True, dynamic_typing=True)).value
        if isinstance(default, str):
            return str(value)  # YAML reads a size such as 640 as a number.
        if type(value) is not type(default):
            raise ValueError(f"the parameter '{name}' must be of type {type(default).__name__}, not {value!r}")
        return value

    def declare_number(self, name: str, default: float, most: float = math.inf) -> None:
        """A parameter that may change while the node runs. It takes 1 as it does 1.0."""
        self._limits[name] = most
        self.declare_parameter(name, default, ParameterDescriptor(dynamic_typing=True))

    def number(self, name: str) -> float:
        return float(self.get_parameter(name).value)

    def _check_parameters(self, parameters: list[Any]) -> SetParametersResult:
        for parameter in parameters:
            most = self._limits.get(parameter.name)
            if most is not None and not is_number_up_to(parameter.value, most):
                return SetParametersResult(successful=False, reason=f"{parameter.name} must be from 0 to {most:g}")
        return SetParametersResult(successful=True)

    def listen(self, kind: type, topic: str, handle: Callable[[Any], None]) -> None:
        """Call it last. `handle` runs on a thread of its own, with the newest message."""
        for warning in self.runner.warnings:
            self.get_logger().warning(warning)
        self._topic = self.create_subscription(kind, topic, self._receive, SENSOR_DATA).topic_name
        self.create_timer(1.0, self._report)
        threading.Thread(target=self._work, args=[handle], daemon=True).start()

    def _receive(self, message: Any) -> None:
        self.health.note_arrival()
        with self._arrival:
            if self._waiting is not None:
                self.health.note_drop()
            self._waiting = message
            self._arrival.notify()

    def _next_message(self) -> Any:
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting is not None)
            message, self._waiting = self._waiting, None
        return message

    def _try(self, handle: Callable[[Any], None], message: Any) -> None:
        start = time.perf_counter()
        try:
            handle(message)
        except (ValueError, TypeError, TernError) as problem:
            if isinstance(problem, TernError) and problem.status in DEAD_ENGINE:
                raise
            self.health.note_drop()
            self.health.note_problem(str(problem))
            self.get_logger().warning(f"dropped a message: {problem}", throttle_duration_sec=1.0)
        else:
            self.health.note_result(1000 * (time.perf_counter() - start))

    def _work(self, handle: Callable[[Any], None]) -> None:
        try:
            while True:
                self._try(handle, self._next_message())
        except Exception as problem:  # Whatever it is, the node must not look alive without this thread.
            if rclpy.ok():
                self.failure = str(problem) or repr(problem)
                rclpy.try_shutdown()

    def _report(self) -> None:
        status = self.health.report(
            self._topic, self.number("timeout"), self.runner.backend or "", self.runner.warnings
        )
        status.name = self.get_name()
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self.diagnostics.publish(report)


def spin(kind: Callable[[], ModelNode]) -> None:
    rclpy.init()
    try:
        node = kind()
    except (ValueError, TypeError, TernError, ParameterException) as problem:
        sys.exit(f"tern_ros: {problem}")
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
    node.runner.close()  # This waits for a run that the other thread has begun.
    if node.failure:
        sys.exit(f"tern_ros: {node.failure}")
