"""Runs a kernel of `relu.cu` on plain device memory, and prints the seconds for each launch.

    unguarded.py PTX ELEMENTS LAUNCHES

With no launches it gives the kernel null pointers instead, and ends at the fault.
"""

import ctypes
import sys
import time
from ctypes import byref, c_int64, c_size_t, c_void_p

ILLEGAL_ADDRESS = 700
driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *args: object, due: int = 0) -> None:
    if (status := getattr(driver, name)(*args)) != due:
        sys.exit(f"{name} returned {status}")


def main(ptx: str, elements: int, launches: int) -> None:
    context, module, kernel, y, x = (c_void_p() for _ in range(5))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoad", byref(module), ptx.encode())
    call("cuModuleGetFunction", byref(kernel), module, b"relu")
    args = [y, x, c_int64(elements)]
    pointers = (c_void_p * len(args))(*map(ctypes.addressof, args))

    def run(times: int, due: int = 0) -> float:
        start = time.perf_counter()
        for _ in range(times):
            call("cuLaunchKernel", kernel, -(-elements // 256), 1, 1, 256, 1, 1, 0, None, pointers, None)
        call("cuCtxSynchronize", due=due)
        return (time.perf_counter() - start) / times

    if not launches:
        print(run(1, due=ILLEGAL_ADDRESS))
        return
    for buffer in (y, x):
        call("cuMemAlloc_v2", byref(buffer), c_size_t(4 * elements))
        call("cuMemsetD32_v2", buffer, 0x3F9E0652, c_size_t(elements))
    run(launches)
    print(run(launches))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
