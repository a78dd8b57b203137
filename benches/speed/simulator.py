"""The baseline of numba's CUDA simulator, on `index_select`. It prints its figures as JSON.

That op has no barrier, which is the simulator's best case.

    NUMBA_ENABLE_CUDASIM=1 simulator.py SECONDS
"""

import json
import sys
import time
from typing import Any

import numpy as np
from numba import cuda  # type: ignore[import-not-found, import-untyped, unused-ignore]


def index_select(y: Any, table: Any, index: Any) -> None:
    outer, count, inner = y.shape
    rest, i = divmod(cuda.grid(1), inner)
    o, j = divmod(rest, count)
    if o < outer:
        y[o, j, i] = table[o, index[j], i]


def rates(seconds: float) -> list[float]:
    kernel, random = cuda.jit(index_select), np.random.default_rng(1)
    cases, elements, start = 0, 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        outer, rows, inner, count = random.integers(1, [8, 16, 64, 16], endpoint=True)
        table, index = random.random((outer, rows, inner), np.float32), random.integers(rows, size=count)
        y = np.empty((outer, count, inner), np.float32)
        kernel[-(-y.size // 256), 256](y, table, index)
        assert np.array_equal(y, table[:, index])
        cases, elements = cases + 1, elements + y.size
    return [cases / elapsed, elements / elapsed]


if __name__ == "__main__":
    print(json.dumps(rates(float(sys.argv[1]))))
