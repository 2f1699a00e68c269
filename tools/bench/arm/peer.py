"""Usage: peer.py PEER PRECISION FOLDER. Runs under qemu, and does a second inference between the plug-in's marks."""

import ctypes
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

START_MARK, STOP_MARK = 1000001, 1000002
Inference = Callable[[], Any]


def load_onnxruntime(precision: str, image: Any) -> Inference:
    library = import_module("onnxruntime")
    options = library.SessionOptions()
    options.intra_op_num_threads = 1
    session = library.InferenceSession("int8.onnx" if precision == "int8" else "model.onnx", options)
    return lambda: session.run(None, {"images": image})[0]


def load_ncnn(precision: str, image: Any) -> Inference:
    library = import_module("ncnn")
    net = library.Net()
    net.opt.num_threads = 1
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = precision == "fp16"
    if net.load_param("ncnn/model.ncnn.param") or net.load_model("ncnn/model.ncnn.bin"):
        sys.exit("a layer is missing")
    feed = library.Mat(image[0]).clone()

    def infer() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", feed)
            return extractor.extract("out0")[1]

    return infer


def load_mnn(precision: str, image: Any) -> Inference:
    library = import_module("_mnncengine")
    interpreter = library.Interpreter("model.mnn")
    options = {"numThread": 1, "backend": "CPU", "precision": "low" if precision == "fp16" else "high"}
    session = interpreter.createSession(options)
    port, result = interpreter.getSessionInput(session), interpreter.getSessionOutput(session)
    feed, output = (
        library.Tensor(values.shape, library.Halide_Type_Float, values, library.Tensor_DimensionType_Caffe)
        for values in (image, np.zeros(result.getShape(), np.float32))
    )

    def infer() -> Any:
        port.copyFrom(feed)
        interpreter.runSession(session)
        result.copyToHostTensor(output)
        return output.getNumpyData()

    return infer


def load_litert(precision: str, image: Any) -> Inference:
    """It is given its picture with the channels last, for nothing."""
    pixels = np.ascontiguousarray(image.transpose(0, 2, 3, 1))
    if precision == "fp16":
        return load_litert_in_halves(pixels)
    path = "int8.tflite" if precision == "int8" else "model.tflite"
    interpreter = import_module("ai_edge_litert.interpreter").Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    port, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def infer() -> Any:
        interpreter.set_tensor(port, pixels)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return infer


def load_litert_in_halves(pixels: Any) -> Inference:
    """Only its newer API can force FP16, and that does not run on an A57."""
    force_fp16 = 4
    options = import_module("ai_edge_litert.options").Options()
    options.cpu_options.num_threads = 1
    options.cpu_options.xnnpack_flags = force_fp16
    model = import_module("ai_edge_litert.compiled_model").CompiledModel.from_file("model.tflite", options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(pixels)
    size = np.load("expected.npy").size

    def infer() -> Any:
        model.run_by_index(0, inputs, outputs)
        return outputs[0].read(size, np.float32)

    return infer


def main() -> None:
    peer, precision, folder = sys.argv[1:]
    os.chdir(folder)
    load = {"ONNX Runtime": load_onnxruntime, "ncnn": load_ncnn, "MNN": load_mnn, "LiteRT": load_litert}[peer]
    infer = load(precision, np.load("input_0.npy"))
    close = ctypes.CDLL(None).close
    infer()
    close(START_MARK)
    output = infer()
    close(STOP_MARK)
    np.save("output_0.npy", np.array(output, np.float32))
    os._exit(0)  # Some peers crash as they are unloaded under qemu.


if __name__ == "__main__":
    main()
