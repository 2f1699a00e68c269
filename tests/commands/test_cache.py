"""One cache file, shared by many engines, and cut off by a loss of power."""

import fcntl
import os
import subprocess

import pytest
from conftest import PLAIN_COMMAND
from models import noise, one


def layer(tern, filters):
    return tern.save(one("Conv", noise(1, 8, 6, 6), noise(filters, 8, 3, 3))[0], f"{filters}.onnx")


def load(tern, filters, settings=""):
    precision = "fp16" if filters % 16 else "fp32"
    command = ["tests/simulator/on", "orin", PLAIN_COMMAND, "plan", layer(tern, filters), "--backend", "cuda"]
    command += ["--cudnn", "off", "--precision", precision, "--cache", tern.folder / "cache"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"TERN_SIMULATOR": settings})


def version_of(path):
    return path.stat().st_ino, path.stat().st_mtime_ns


def test_ten_engines_that_start_at_once_leave_all_that_each_needs(plain_tern):
    sizes = range(8, 88, 8)
    assert [process.wait() for process in [load(plain_tern, filters) for filters in sizes]] == [0] * 10
    before = version_of(plain_tern.folder / "cache")
    assert [load(plain_tern, filters, "no_compiler=1").wait() for filters in sizes] == [0] * 10
    assert version_of(plain_tern.folder / "cache") == before


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:4096] + bytes(len(data) - 4096), lambda data: b""],
)
def test_what_a_power_cut_can_leave_is_mended(plain_tern, damage):
    """A file system may keep the new name and yet lose the data."""
    cache, partial = plain_tern.folder / "cache", plain_tern.folder / "cache.tern-partial"
    assert load(plain_tern, 16).wait() == 0
    partial.write_bytes(damage(cache.read_bytes()))
    cache.write_bytes(partial.read_bytes())
    assert load(plain_tern, 16).wait() == 0
    assert not partial.exists()
    assert load(plain_tern, 16, "no_compiler=1").wait() == 0


def test_the_cpu_times_its_convolutions_once(tern):
    profile = tern.save(b"[board]\nbackends = cpu\n[cpu]\nconvolutions = timed\n", "timed.ini")
    cache, inputs = tern.folder / "cache", {"x": noise(1, 8, 6, 6)}
    expected = tern.run(layer(tern, 16).read_bytes(), inputs, "--board", profile, "--tuning", "rules", "--cache", cache)
    assert not cache.exists()
    versions = set()
    for _ in range(2):
        (actual,) = tern.run(layer(tern, 16).read_bytes(), inputs, "--board", profile, "--cache", cache)
        assert actual == pytest.approx(expected[0], abs=1e-4)
        versions.add(version_of(cache))
    assert len(versions) == 1


def test_a_folder_that_stays_locked_only_costs_the_cache(plain_tern):
    folder = os.open(plain_tern.folder, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    status = load(plain_tern, 16).wait(timeout=120)
    os.close(folder)
    assert status == 0
    assert not (plain_tern.folder / "cache").exists()
