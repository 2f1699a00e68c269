"""Runs a Python script on an emulated processor that has no AVX. Its child processes run natively.

With AVX2 but no VNNI, ONNX Runtime's products of unsigned and signed bytes saturate, so it is no oracle for them. Its
older kernels are exact."""

import os
import sys

os.environ["OPENBLAS_CORETYPE"] = "Nehalem"  # Some machines name their own core here, whose kernels would not run.
os.execvp("qemu-x86_64", ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, *sys.argv[1:]])
