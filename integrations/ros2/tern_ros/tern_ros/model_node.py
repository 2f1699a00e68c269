"""What both nodes share: their parameters, their diagnostics, and going on after bad input."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from tern_runtime import Detector, Engine, TernError

# Whatever comes during a run replaces what was waiting.
NEWEST_ONLY = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)

# After these, no later message could succeed.
DEAD_ENGINE = ("recreate the engine", "restart the process")


class ModelNode(Node):  # type: ignore[misc]
    runner: Detector | Engine

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.model = self.setting("model", "")
        if not self.model:
            raise ValueError("give the parameter 'model', which is an ONNX file")
        self.options = {
            "backend": self.setting("backend", "auto"),
            "precision": self.setting("precision", "fp32"),
            "threads": self.setting("threads", 0),
            "cache": self.setting("cache", "") or None,
        }
        self.latencies_ms: list[float] = []
        self.problems: list[str] = []
        self.diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.create_timer(1.0, self.report)

    def setting(self, name: str, default: Any) -> Any:
        return self.declare_parameter(name, default).value

    def listen(self, kind: type, topic: str, handle: Callable[[Any], None]) -> None:
        def receive(message: Any) -> None:
            start = time.perf_counter()
            try:
                handle(message)
            except (ValueError, TypeError, TernError) as problem:
                if isinstance(problem, TernError) and problem.status in DEAD_ENGINE:
                    sys.exit(f"tern_ros: {problem}")
                self.problems.append(str(problem))
                self.get_logger().warning(f"dropped a message: {problem}", throttle_duration_sec=1.0)
            else:
                self.latencies_ms.append(1000 * (time.perf_counter() - start))

        self.create_subscription(kind, topic, receive, NEWEST_ONLY)

    def report(self) -> None:
        """On the last second."""
        values = {"backend": self.runner.backend or "", "runs": len(self.latencies_ms), "dropped": len(self.problems)}
        if self.latencies_ms:
            values["latency_ms"] = f"{sum(self.latencies_ms) / len(self.latencies_ms):.3f}"
            values["worst_latency_ms"] = f"{max(self.latencies_ms):.3f}"
        status = DiagnosticStatus(name=self.get_name(), level=DiagnosticStatus.OK, message="running")
        if self.problems:
            status.level, status.message = DiagnosticStatus.WARN, self.problems[-1]
        status.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self.diagnostics.publish(report)
        self.latencies_ms, self.problems = [], []


def spin(kind: Callable[[], ModelNode]) -> None:
    rclpy.init()
    try:
        node = kind()
    except (ValueError, TypeError, TernError) as problem:
        sys.exit(f"tern_ros: {problem}")
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
