"""Each node in a process of its own, on real rclpy and DDS. Only vision_msgs is a stand-in."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from conftest import CAT, DETECTOR, PHOTO, ROOT, install, needs_acceptance, save_model, with_path
from onnx import helper

os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": str(1 + os.getpid() % 100)}
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image
from std_msgs.msg import Float32MultiArray, String


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ros")
    install(shutil.copytree(ROOT / "integrations/ros2/tern_ros", folder / "source"), folder / "site")
    return folder / "site"


def as_peer(talk):
    """It leaves without tearing the node down, since rclpy now and then crashes in that."""
    rclpy.init()
    peer = rclpy.create_node("peer")
    talk(peer)
    os._exit(0)


@pytest.fixture
def converse(site, package, monkeypatch, tmp_path):
    """Starts one of tern's nodes, and calls `talk` with a peer of it, in another process."""
    monkeypatch.setenv("ROS_HOME", str(tmp_path))

    def run(name, model, talk):
        command = [sys.executable, "-c", f"from tern_ros.{name} import main; main()"]
        command += ["--ros-args", "-p", f"model:={model}"]
        with subprocess.Popen(command, env=with_path(site, package, Path(__file__).parent / "stand_ins")) as node:
            peer = multiprocessing.get_context("fork").Process(target=as_peer, args=[talk])
            peer.start()
            peer.join()
            node.kill()
        assert peer.exitcode == 0

    return run


def answer(peer, topic, message, reply_topic, kind, suits=lambda reply: True):
    """Sends until an answer comes, since discovery takes a while."""
    replies, deadline = [], time.monotonic() + 120
    publisher = peer.create_publisher(type(message), topic, 1)
    peer.create_subscription(kind, reply_topic, replies.append, 10)
    while not any(map(suits, replies)):
        assert time.monotonic() < deadline
        publisher.publish(message)
        rclpy.spin_once(peer, timeout_sec=0.2)
    return next(filter(suits, replies))


def expect_complaint(peer, topic, message, text):
    answer(peer, topic, message, "/diagnostics", DiagnosticArray, lambda report: text in report.status[0].message)


def send_frames(peer):
    expect_complaint(peer, "image", Image(encoding="bayer_rggb8"), "bayer_rggb8")
    expect_complaint(peer, "image", Image(encoding="rgb8", width=4, height=4, step=12, data=bytes(5)), "5 bytes")
    pixels = np.asarray(PIL.Image.open(PHOTO).convert("RGB"))[..., ::-1]
    height, width, _ = pixels.shape
    image = Image(encoding="bgr8", width=width, height=height, step=3 * width, data=pixels.tobytes())
    image.header.stamp.sec = 77
    found = json.loads(answer(peer, "image", image, "detections", String).data)
    assert found["header"] == 77
    assert found["detections"][0]["results"][0]["hypothesis"]["class_id"] in ("cat", f"class {CAT}")
    assert found["detections"][0]["bbox"]["size_x"] > width / 2


@needs_acceptance
def test_the_detector_outlives_bad_frames_and_finds_the_cat(converse):
    converse("detect", DETECTOR, send_frames)


def send_observations(peer):
    expect_complaint(peer, "observation", Float32MultiArray(data=[1.0]), "takes 4 finite values")
    observation = Float32MultiArray(data=[5.0, 7.0, 1.0, 2.0])
    assert list(answer(peer, "observation", observation, "action", Float32MultiArray).data) == [4, 5]
    report = answer(
        peer, "observation", observation, "/diagnostics", DiagnosticArray, lambda r: len(r.status[0].values) > 3
    )
    values = {pair.key: pair.value for pair in report.status[0].values}
    assert values["backend"] == "cpu"
    assert float(values["latency_ms"]) > 0


def test_a_policy(converse):
    model = save_model([helper.make_node("Sub", "ab", "y")], {"a": (1, ["n", 2]), "b": (1, [2])})
    converse("policy", model, send_observations)
