import json
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

# A thread has its index in %t, its own 128 bytes of memory at %own, and shared memory's start in %base.
KERNEL = """
.version {version}
.target sm_{sm}
.address_size 64
.visible .entry k(.param .u64 k_param_0)
{{
    .reg .pred %p<4>;
    .reg .b32 %t, %base, %r<16>;
    .reg .f32 %f<16>;
    .reg .b64 %own;
    .shared .align 16 .b8 tile[16384];
    mov.u32 %t, %tid.x;
    mov.u32 %base, tile;
    ld.param.u64 %own, [k_param_0];
    mad.wide.u32 %own, %t, 128, %own;
    {body}
    ret;
}}
"""


@dataclass
class Outcome:
    status: int
    message: str
    words: np.ndarray  # For each thread, 32.
    counts: dict


@pytest.fixture
def launch(tmp_path):
    def run(body, words=None, board="orin", sm=80, version="7.0"):
        ptx, memory, log = tmp_path / "k.ptx", tmp_path / "memory", tmp_path / "counts"
        ptx.write_text(KERNEL.format(body=body, sm=sm, version=version))
        (np.zeros((128, 32), np.uint32) if words is None else words).tofile(memory)
        done = subprocess.run(
            [sys.executable, "tests/simulator/launch.py", board, ptx, memory],
            capture_output=True,
            text=True,
            check=False,
            env=os.environ | {"TERN_SIMULATOR_COUNTS": str(log)},
        )
        words = np.fromfile(memory, np.uint32).reshape(128, 32)
        return Outcome(done.returncode, done.stderr, words, json.loads(log.read_text() or "{}"))

    return run
