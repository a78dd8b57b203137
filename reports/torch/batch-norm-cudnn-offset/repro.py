# torch/batch_norm2d: a misaligned memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch
import torch.nn.functional as F


def mix(z):
    """SplitMix64, which gives each position its own random bits."""
    for shift, factor in [(30, -4658895280553007687), (27, -7723592293110705685), (31, 1)]:
        z = (z ^ (z >> shift & (1 << 64 - shift) - 1)) * factor
    return z


def make(shape, strides, offset, dtype, value, patches=()):
    """A tensor that holds value(i) at position i of its storage, except where it is patched."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = torch.empty(offset + span, dtype=dtype, device="cuda")
    for at in range(0, span, 2**26):
        flat[offset + at :][: 2**26] = value(torch.arange(at, min(at + 2**26, span), device="cuda"))
    for at, patch in patches:
        flat[offset + at] = patch
    return flat.as_strided(shape, strides, offset)


def run(x, weight, bias):
    y = F.batch_norm(x, None, None, weight, bias, True, eps=0.5)
    return [y]


x = make(
    [1, 4, 5, 1],
    [60, 3, 12, 12],
    0,
    torch.float32,
    lambda i: -100 + (
        (
            mix(i * -7046029254386353131 + -4068503009743043878) >> 11 & 2**53 - 1
        ).double() * (201 / 2**53)
    ).long(),
).requires_grad_()
weight = torch.tensor(
    [-40.0, -82.0, -55.0, -69.0], dtype=torch.float32, device="cuda"
).reshape([4]).requires_grad_()
bias = make(
    [4],
    [1],
    5,
    torch.float32,
    lambda i: -9 + (
        (
            mix(i * -7046029254386353131 + -6569373840348857951) >> 11 & 2**53 - 1
        ).double() * (9 / 2**53)
    ).long(),
).requires_grad_()

run(x, weight, bias)
torch.cuda.synchronize()
