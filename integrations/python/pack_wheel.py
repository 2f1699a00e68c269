"""Usage: pack_wheel.py LIBRARY NOTICES VERSION PLATFORM FOLDER. Packs a wheel around a built library."""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).parent

# These repeat pyproject.toml, since Python 3.10 cannot read that. A test compares them.
EXTRAS = {
    "draw": ["pillow>=10.1"],
    "quantize": ["onnx>=1.16", "onnxruntime>=1.19", "pillow>=10.1", "tqdm"],
    "evaluate": ["pillow>=10.1", "pycocotools", "pyyaml", "tqdm"],
}
ENTRY_POINTS = """[console_scripts]
tern-quantize = tern_runtime.quantize:main
tern-evaluate = tern_runtime.evaluate:main
"""


def record_of(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def main(library: str, notices: str, version: str, platform: str, folder: str) -> None:
    about, tag = f"tern_runtime-{version}.dist-info", f"py3-none-{platform}"
    sources = [path for path in sorted((HERE / "tern_runtime").iterdir()) if path.is_file()]
    files = {f"tern_runtime/{path.name}": path.read_bytes() for path in [*sources, Path(library), Path(notices)]}
    needs = "Requires-Python: >=3.8\nRequires-Dist: numpy>=1.17\n"
    for extra, packages in EXTRAS.items():
        needs += f"Provides-Extra: {extra}\n"
        needs += "".join(f'Requires-Dist: {package}; extra == "{extra}"\n' for package in packages)
    files[f"{about}/entry_points.txt"] = ENTRY_POINTS.encode()
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: tern-runtime\nVersion: {version}\n{needs}".encode()
    files[f"{about}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tern\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    files[f"{about}/LICENSE"] = (HERE / "../../LICENSE").read_bytes()
    files[f"{about}/RECORD"] = ("".join(record_of(*file) for file in files.items()) + f"{about}/RECORD,,\n").encode()
    with zipfile.ZipFile(Path(folder, f"tern_runtime-{version}-{tag}.whl"), "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # Its date is fixed, so that the wheel's bytes repeat.
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(*sys.argv[1:])
