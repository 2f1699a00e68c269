"""What a node has done since its last report, and what that says about it."""

from __future__ import annotations

import threading
import time

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue


class Health:
    """The thread that receives messages and the one that runs the model both write to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_arrival: float | None = None
        self._last_result = time.monotonic()
        self._latencies_ms: list[float] = []
        self._dropped = 0
        self._problem = ""

    def note_arrival(self) -> None:
        with self._lock:
            self._last_arrival = time.monotonic()

    def note_result(self, latency_ms: float) -> None:
        with self._lock:
            self._last_result = time.monotonic()
            self._latencies_ms.append(latency_ms)

    def note_drop(self) -> None:
        with self._lock:
            self._dropped += 1

    def note_problem(self, problem: str) -> None:
        with self._lock:
            self._problem = problem

    def _verdict(self, topic: str, timeout: float, warnings: list[str]) -> tuple[bytes, str]:
        now = time.monotonic()
        has_stalled = now - self._last_result > timeout
        trouble = DiagnosticStatus.ERROR if has_stalled else DiagnosticStatus.WARN
        if self._last_arrival is None:
            return trouble, f"no message has come on '{topic}'"
        if now - self._last_arrival > timeout:
            return trouble, f"no message on '{topic}' for {now - self._last_arrival:.1f} s"
        if self._problem:
            return trouble, self._problem
        if has_stalled:
            return trouble, f"no result for {now - self._last_result:.1f} s"
        if warnings:
            return DiagnosticStatus.WARN, warnings[0]
        return DiagnosticStatus.OK, "running"

    def report(self, topic: str, timeout: float, backend: str, warnings: list[str]) -> DiagnosticStatus:
        """The counts then start again."""
        with self._lock:
            level, message = self._verdict(topic, timeout, warnings)
            latencies = self._latencies_ms
            values = {"backend": backend, "runs": len(latencies), "dropped": self._dropped}
            self._latencies_ms = []
            self._dropped = 0
            self._problem = ""
        if latencies:
            values["latency_ms"] = f"{sum(latencies) / len(latencies):.3f}"
            values["worst_latency_ms"] = f"{max(latencies):.3f}"
        pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        return DiagnosticStatus(level=level, message=message, values=pairs)
