"""Installs the peers' wheels for aarch64, and a Python that can run them under qemu."""

import sys
from pathlib import Path

from runtimes import output_of

from .counts import ROOT

WORK = ROOT / "build/arm-peers"


def install_peers() -> Path:
    """Returns the folder for PYTHONPATH."""
    site = WORK / "site"
    if not site.exists():
        platforms = [f"--platform=manylinux{version}_aarch64" for version in ("2014", "_2_27", "_2_28")]
        options = ["--no-deps", "--require-hashes", "--only-binary=:all:", "--python-version=3.11", *platforms]
        lock = Path(__file__).with_name("peers.lock")
        output_of([sys.executable, "-m", "pip", "install", *options, "--target", site, "-r", lock])
    return site


def unpack_python() -> Path:
    """Returns the root of Debian's Python for arm64."""
    packages = "python3", "libgomp1", "libstdc++6"
    return Path(output_of([ROOT / "tools/setup/root", "python-arm64", "bookworm", "arm64", *packages]).strip())
