"""Runs the tern command, built with the sanitizers, on models that the tests write."""

import os
import re
import subprocess

import numpy as np
import pytest

COMMAND = os.environ.get("TERN", "build/release/tests/tern")
PLAIN_COMMAND = os.environ.get("TERN", "build/release/tern")  # Where the sanitizers take too much time or memory.
BACKEND = os.environ.get("TERN_TEST_BACKEND", "cpu")


class Tern:
    def __init__(self, folder, command=COMMAND):
        self.folder, self.command = folder, command

    def __call__(self, *arguments, status=0):
        done = subprocess.run([self.command, *map(str, arguments)], capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        self.complaints = done.stderr
        return done.stderr if status else done.stdout

    def printed(self, *arguments):
        """Whatever the exit status."""
        return subprocess.run([self.command, *map(str, arguments)], capture_output=True, text=True, check=False).stdout

    def save(self, model, name="model.onnx"):
        (self.folder / name).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return self.folder / name

    def run(self, model, inputs, *options, status=0):
        """Gives the outputs, or the message if `status` is not 0."""
        for i, (name, value) in enumerate(inputs.items()):
            np.save(self.folder / f"{i}.npy", value)
            options += ("--input", f"{name}={self.folder}/{i}.npy")
        out = self.folder / "out"
        printed = self("run", self.save(model), "--output-dir", out, "--backend", BACKEND, *options, status=status)
        return printed if status else [np.load(out / name) for name in re.findall(r"^output_\d+\.npy", printed, re.M)]


@pytest.fixture
def tern(tmp_path):
    return Tern(tmp_path)


@pytest.fixture
def plain_tern(tmp_path):
    return Tern(tmp_path, PLAIN_COMMAND)
