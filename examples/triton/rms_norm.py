"""RMS normalisation in Triton, with two common bugs, and again without them."""

import torch
import triton
import triton.language as tl


@triton.jit
def buggy_rows(x, y, cols, eps, BLOCK: tl.constexpr):
    # BUG: both factors are 32-bit, so this wraps past 2^31 elements.
    start = tl.program_id(0) * cols
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, cols, BLOCK):
        # BUG: with no mask, the last block reads on into the next row.
        values = tl.load(x + start + first + tl.arange(0, BLOCK))
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / cols + eps)
    for first in range(0, cols, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(y + start + at, tl.load(x + start + at, mask=at < cols) * scale, mask=at < cols)


@triton.jit
def fixed_rows(x, y, cols, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * cols
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, cols, BLOCK):
        at = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + at, mask=at < cols, other=0.0)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / cols + eps)
    for first in range(0, cols, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(y + start + at, tl.load(x + start + at, mask=at < cols) * scale, mask=at < cols)


def launch(kernel: triton.JITFunction, x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    rows, cols = x.shape
    kernel[(rows,)](x, y, cols, 1e-5, BLOCK=256)
    return y


def buggy(x: torch.Tensor) -> torch.Tensor:
    return launch(buggy_rows, x)


def fixed(x: torch.Tensor) -> torch.Tensor:
    return launch(fixed_rows, x)
