"""That the passes are in the pipeline: each network takes a known number of launches on a GPU."""

import json
import sys

import pytest

sys.path.append("tools/bench")
import networks


@pytest.mark.parametrize(
    ("name", "launches"),
    [
        ("yolov8n", 65),
        ("yolov5s", 58),
        ("mobilenet_v2", 54),
        ("mobilenet_v3", 77),
        ("vit_tiny", 89),
        ("shufflenet_v2", 102),
    ],
)
def test_a_networks_launches(plain_tern, name, launches):
    path = plain_tern.save(getattr(networks, name)())
    plan = json.loads(plain_tern("plan", path, "--board", "jetson-orin", "--precision", "fp16", "--json"))
    assert plan["dispatches"] == launches
