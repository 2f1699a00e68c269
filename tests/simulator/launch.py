"""Usage: launch.py BOARD PTX_FILE MEMORY_FILE

Runs the kernel `k` on the simulator, as one block. Its one parameter is the address of a copy of the file's bytes,
which are then written back. The exit status is 1 if a call fails, and the simulator may abort."""

import ctypes
import sys
from pathlib import Path

board, ptx, memory = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
driver = ctypes.CDLL(f"build/release/tests/simulator/fast/{board}/libcuda.so.1")


def call(name, *arguments):
    if result := getattr(driver, name)(*arguments):
        sys.exit(f"{name} gave error {result}")


def create(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


data = ctypes.create_string_buffer(memory.read_bytes(), memory.stat().st_size)
size, log = ctypes.c_size_t(len(data)), ctypes.create_string_buffer(100)
log_options, log_values = (ctypes.c_uint * 2)(5, 6), (ctypes.c_size_t * 2)(ctypes.addressof(log), len(log))
call("cuInit", 0)
call("cuCtxPushCurrent_v2", create("cuDevicePrimaryCtxRetain", 0))
function = create(
    "cuModuleGetFunction", create("cuModuleLoadDataEx", ptx.read_bytes(), 2, log_options, log_values), b"k"
)
address = create("cuMemAlloc_v2", size)
call("cuMemcpyHtoDAsync_v2", address, data, size, None)
call("cuLaunchKernel", function, 1, 1, 1, 128, 1, 1, 0, None, ctypes.byref(ctypes.pointer(address)), None)
call("cuMemcpyDtoHAsync_v2", data, address, size, None)
call("cuStreamQuery", None)
memory.write_bytes(data.raw)
