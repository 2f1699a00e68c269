"""No command loses a file."""

import os
import threading

import numpy as np
import pytest
from models import floats, one
from PIL import Image
from test_detect import V5, giving


@pytest.mark.parametrize("alias", [lambda path, _: path, os.symlink, os.link])
def test_no_output_replaces_an_input(tern, alias):
    model, picture = tern.save(giving(y=V5)), tern.folder / "a.png"
    Image.new("RGB", (8, 8)).save(picture)
    for path, command in [
        (model, ["bench", model, "--trace"]),
        (model, ["describe", model, "--head", "yolov5", "--output"]),
        (picture, ["detect", model, picture, "--head", "yolov5", "--output"]),
    ]:
        before, other_name = path.read_bytes(), tern.folder / f"{command[0]}{path.suffix}"
        assert "would be replaced" in tern(*command, alias(path, other_name) or other_name, status=2)
        assert path.read_bytes() == before


def test_a_run_keeps_the_output_that_it_is_fed(tern):
    graph, inputs = one("Neg", floats(1))
    tern.run(graph, inputs)
    fed = tern.folder / "out/output_0.npy"
    assert "would be replaced" in tern.run(graph, {}, "--input", f"x={fed}", status=2)
    assert np.load(fed) == -1
    assert (tern.folder / "out/report.json").exists()


def test_links_are_followed_and_pipes_are_written(tern):
    model, target, link, pipe = tern.save(one("Neg", floats(1))[0]), *(tern.folder / name for name in "tlp")
    link.symlink_to(target)
    for _ in "a dangling link", "a link to a file":
        tern("bench", model, "--runs", 1, "--trace", link)
        assert link.is_symlink()
        assert "traceEvents" in target.read_text()
        target.write_text("")
    os.mkfifo(pipe)
    read = []
    reader = threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)
    reader.start()
    tern("bench", model, "--runs", 1, "--trace", pipe)
    assert pipe.is_fifo()
    reader.join()
    assert "traceEvents" in read[0]
