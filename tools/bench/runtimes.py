"""One sample of one runtime on one model, each in a process of its own. As a script, it is that process for a peer."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any

import numpy as np

PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "ncnn": "ncnn"}
WARM_UP_RUNS = 3  # As in `tern bench`.
Arrays = list[Any]


@dataclass
class Job:
    model: str
    folder: str  # Has input_0.npy and so on, and takes whatever a runtime writes.
    inputs: list[str]
    threads: int = 1
    runs: int = 1
    vulkan: bool = False

    def input_path(self, index: int) -> Path:
        return Path(self.folder, f"input_{index}.npy")

    def outputs_of(self, runtime: str) -> Path:
        return Path(self.folder, runtime)


@dataclass
class Sample:
    median_ms: float
    p99_ms: float
    load_ms: float
    peak_bytes: int
    device: str = ""


class CannotRunError(Exception):
    pass


def output_of(command: list[Any], folder: str | None = None) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CannotRunError(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
    return done.stdout


def version_of(peer: str) -> str:
    return metadata.version(PEERS[peer])


def tern_command(tern: str, command: str, job: Job) -> list[Any]:
    inputs = [f"--input={name}={job.input_path(i)}" for i, name in enumerate(job.inputs)]
    return [tern, command, job.model, *inputs, "--backend", "vulkan" if job.vulkan else "cpu", "--threads", job.threads]


def take_sample(runtime: str, job: Job, tern: str) -> Sample:
    if runtime in PEERS:
        return Sample(**json.loads(output_of([sys.executable, __file__, runtime, json.dumps(asdict(job))])))
    report = json.loads(output_of([*tern_command(tern, "bench", job), "--runs", job.runs, "--json"]))
    return Sample(*(report[key] for key in ("median_ms", "p99_ms", "load_ms", "peak_resident_bytes", "device")))


def convert_for_ncnn(job: Job) -> None:
    """Runs pnnx's own program, which for ONNX needs no PyTorch."""
    package = util.find_spec("pnnx")
    assert package and package.origin
    link = Path(job.folder, "model.onnx")  # It writes beside the model.
    link.symlink_to(Path(job.model).resolve())
    shapes = ",".join(str(list(np.load(job.input_path(i)).shape)).replace(" ", "") for i in range(len(job.inputs)))
    output_of([Path(package.origin).with_name("pnnx"), link.name, f"inputshape={shapes}", "fp16=0"], job.folder)


def load_onnxruntime(library: Any, job: Job, inputs: Arrays) -> Callable[[], Arrays]:
    options = library.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3
    session = library.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
    feeds = dict(zip(job.inputs, inputs, strict=True))
    return lambda: session.run(None, feeds)


def load_openvino(library: Any, job: Job, inputs: Arrays) -> Callable[[], Arrays]:
    settings = {"INFERENCE_NUM_THREADS": job.threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    core = library.Core()
    model = core.read_model(job.model)
    model.reshape({name: list(array.shape) for name, array in zip(job.inputs, inputs, strict=True)})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


def load_ncnn(library: Any, job: Job, inputs: Arrays) -> Callable[[], Arrays]:
    net = library.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.num_threads = job.threads
    net.opt.use_vulkan_compute = job.vulkan
    if job.vulkan and not library.get_gpu_count():
        sys.exit("no Vulkan device")
    if net.load_param(f"{job.folder}/model.ncnn.param") or net.load_model(f"{job.folder}/model.ncnn.bin"):
        sys.exit("a layer is missing")
    axes = re.findall(r"Mat\(.*batch_index=(\d+)", Path(job.folder, "model_ncnn.py").read_text())  # As pnnx chose.
    feeds = [library.Mat(array, batch_index=int(axis)).clone() for array, axis in zip(inputs, axes, strict=True)]
    names = [f"out{i}" for i in range(len(net.output_names()))]

    def run() -> Arrays:
        with net.create_extractor() as extractor:
            for i, feed in enumerate(feeds):
                extractor.input(f"in{i}", feed)
            return [extractor.extract(name)[1] for name in names]

    return run


def process_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(field)[2].split()[0])


def peer_sample(peer: str, job: Job) -> Sample:
    """Memory is counted from after the import, so a peer is charged nothing for Python."""
    library = import_module(PEERS[peer])
    inputs = [np.load(job.input_path(i)) for i in range(len(job.inputs))]
    load = {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino, "ncnn": load_ncnn}[peer]
    resident, start = process_bytes("VmRSS:"), time.perf_counter()
    run = load(library, job, inputs)
    load_ms, times = 1000 * (time.perf_counter() - start), []
    for _ in range(WARM_UP_RUNS + job.runs):
        start = time.perf_counter()
        outputs = run()
        times.append(1000 * (time.perf_counter() - start))
    peak_bytes = process_bytes("VmHWM:") - resident
    job.outputs_of(peer).mkdir(exist_ok=True)
    for i, output in enumerate(outputs):
        np.save(job.outputs_of(peer) / f"output_{i}.npy", np.array(output))
    del outputs, output  # They may lie in the runtime's memory.
    timed = times[WARM_UP_RUNS:]
    return Sample(float(np.median(timed)), float(np.percentile(timed, 99, method="inverted_cdf")), load_ms, peak_bytes)


if __name__ == "__main__":
    print(json.dumps(asdict(peer_sample(sys.argv[1], Job(**json.loads(sys.argv[2]))))))
