"""How fast `warpfuzz.check` tests a Triton op that compiles for each width: `triton_check.py [DEVICE]`."""

from __future__ import annotations

import sys
import tempfile
import time
from typing import Any

import torch
import torch.nn.functional as F
import warpfuzz
from triton_swiglu import swiglu


def reference(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


def main(device: str = "cuda") -> None:
    args = [torch.randn(4, 64, requires_grad=True) for _ in range(2)]
    with tempfile.TemporaryDirectory() as corpus:

        def timed(what: str, **options: Any) -> None:
            start = time.perf_counter()
            report = warpfuzz.check(swiglu, reference, args, device=device, corpus=corpus, seed=1, **options)
            seconds = time.perf_counter() - start
            print(f"{what}: {report} in {seconds:.2f} s, {report.passed / seconds:,.0f} passes/s", file=sys.stderr)

        timed("cold")
        timed("warm")
        timed("up to its first case", cases=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
