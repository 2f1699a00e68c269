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
from conftest import (
    CAT,
    DETECTOR,
    PHOTO,
    ROOT,
    colour_classifier,
    needs_acceptance,
    redness_detector,
    save_model,
    with_path,
)
from onnx import helper

os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": str(1 + os.getpid() % 100)}
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image
from std_msgs.msg import Empty, Float32MultiArray, String


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """Where colcon installs it, in a new workspace."""
    workspace = tmp_path_factory.mktemp("ros")
    shutil.copytree(ROOT / "integrations/ros2/tern_ros", workspace / "src/tern_ros")
    command = [sys.executable, "-m", "colcon", "build", "--packages-select", "tern_ros"]
    subprocess.run(command, cwd=workspace, env=os.environ | {"COLCON_HOME": str(workspace)}, check=True)
    return workspace / "install/tern_ros"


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

    def run(name, model, talk, *parameters):
        """Without `talk`, the node must fail by itself, and this gives what it said."""
        command = [package / "lib/tern_ros" / name, "--ros-args"]  # Which is what `ros2 run` starts.
        for parameter in f"model:={model}", *parameters:
            command += ["-p", parameter]
        settings = with_path(site, *package.glob("lib/*/site-packages"), Path(__file__).parent / "stand_ins")
        if not talk:
            done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120, check=False)
            assert done.returncode != 0
            return done.stderr
        with subprocess.Popen(command, env=settings) as node:
            peer = multiprocessing.get_context("fork").Process(target=as_peer, args=[talk])
            peer.start()
            peer.join()
            node.kill()
        assert peer.exitcode == 0
        return ""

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


def send_nv12(peer):
    dull_red = bytes([49]) * (80 * 64) + bytes([109, 184]) * (40 * 32)
    image = Image(encoding="nv12", width=64, height=64, step=80, data=dull_red)
    for _ in range(3):
        (found,) = json.loads(answer(peer, "image", image, "detections", String).data)["detections"]
        own, second = (each["hypothesis"] for each in found["results"])
        assert (found["id"], own["score"], second["class_id"]) == ("1", pytest.approx(0.5, abs=0.02), "red")


def test_nv12_frames_are_tracked_and_classified(converse):
    converse("detect", redness_detector(), send_nv12, "track:=true", f"then:={colour_classifier()}")


def count_and_reset(peer):
    step = Float32MultiArray(data=[1.0])
    assert len(answer(peer, "observation", step, "action", Float32MultiArray, lambda a: a.data[0] >= 5).data) == 1
    resets, actions = peer.create_publisher(Empty, "reset", 1), []
    observations = peer.create_publisher(Float32MultiArray, "observation", 1)
    peer.create_subscription(Float32MultiArray, "action", actions.append, 10)
    deadline = time.monotonic() + 120
    while not any(action.data[0] == 1 for action in actions):
        assert time.monotonic() < deadline
        resets.publish(Empty())
        observations.publish(step)
        rclpy.spin_once(peer, timeout_sec=0.2)


def test_a_policy_keeps_its_state_until_it_is_reset(converse):
    nodes = [helper.make_node("Add", "xh", "y"), helper.make_node("Identity", "y", "g")]
    converse("policy", save_model(nodes, {"x": (1, [1]), "h": (1, [1])}, "yg"), count_and_reset, "states:=h=g")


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


@pytest.mark.parametrize(
    ("name", "parameter", "words"),
    [("detect", "backend:=cuda", "cuda"), ("policy", "backend:=cuda", "cuda"), ("detect", "score:=25", "from 0 to 1")],
)
def test_a_node_that_cannot_work_ends_at_once(converse, name, parameter, words):
    assert words in converse(name, redness_detector(), None, parameter)


def set_parameter(peer, name, value):
    client = peer.create_client(SetParameters, "/tern_detect/set_parameters")
    assert client.wait_for_service(120)
    reply = client.call_async(SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()]))
    rclpy.spin_until_future_complete(peer, reply, timeout_sec=120)
    return reply.result().results[0].successful


def watch_and_adjust(peer):
    def is_dead(report):
        return report.status[0].level == DiagnosticStatus.ERROR and "no message" in report.status[0].message

    answer(peer, "elsewhere", String(), "/diagnostics", DiagnosticArray, is_dead)
    dull_red = Image(encoding="yuv422_yuy2", width=64, height=64, step=128, data=bytes([49, 109, 49, 184]) * 2048)
    expect_complaint(peer, "image", dull_red, "s old")
    assert set_parameter(peer, "max_age", 0)
    (found,) = json.loads(answer(peer, "image", dull_red, "detections", String).data)["detections"]
    assert found["results"][0]["hypothesis"]["score"] == pytest.approx(0.5, abs=0.02)
    assert set_parameter(peer, "score", 0.75)
    answer(peer, "image", dull_red, "detections", String, lambda reply: not json.loads(reply.data)["detections"])
    assert not set_parameter(peer, "score", 2.0)
    assert not set_parameter(peer, "model", "other.onnx")


def test_health_parameters_and_a_webcams_frames(converse):
    converse("detect", redness_detector(), watch_and_adjust, "max_age:=1")


def flood(peer):
    observation = Float32MultiArray(data=[1.0])
    answer(peer, "observation", observation, "action", Float32MultiArray)
    reports = []
    peer.create_subscription(DiagnosticArray, "/diagnostics", reports.append, 10)
    publisher = peer.create_publisher(Float32MultiArray, "observation", 10)
    deadline = time.monotonic() + 120
    while not any(pair.key == "dropped" and int(pair.value) for each in reports for pair in each.status[0].values):
        assert time.monotonic() < deadline
        publisher.publish(observation)
        rclpy.spin_once(peer, timeout_sec=0.002)


def test_messages_that_come_during_a_run_count_as_dropped(converse):
    nodes = [helper.make_node("Expand", "xs", "e"), helper.make_node("MatMul", "ew", "p")]
    nodes.append(helper.make_node("ReduceMean", "p", "y"))
    converse("policy", save_model(nodes, {"x": (1, [1])}, s=[4096, 1024], w=np.ones((1024, 1024), "f")), flood)
