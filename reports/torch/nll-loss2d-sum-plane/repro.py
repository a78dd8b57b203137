# torch/nll_loss2d_sum: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch
import torch.nn.functional as F


# Takes the first range of addresses, which may lie beside the driver's own memory.
spacer = torch.empty(1, device="cuda")


def apart(tensor):
    """Each stream's tensors lie far from the rest, so that a stray access faults."""
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    return tensor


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


def run(x, target, weight):
    y = F.nll_loss(x, target, weight, reduction='sum')
    return [y]


x = apart(
    make(
        [1, 1, 2147483647, 1],
        [2147483647, 2147483647, 1, 1],
        0,
        torch.bfloat16,
        lambda i: 0.0,
        patches=[
            (2147483646, 11),
            (2045036373, 6),
            (1148468431, 1),
            (1073741824, 11),
            (1073741823, 1),
            (1070231953, 14),
            (312595606, 15),
            (16777216, 15),
            (16777215, 5),
            (65536, 3),
            (65535, 7),
            (0, 7),
        ],
    )
).requires_grad_()
target = apart(
    make(
        [1, 2147483647, 1],
        [1, 0, 1],
        5,
        torch.int64,
        lambda i: 0 + (
            (
                mix(i * -7046029254386353131 + -8658806651447132438) >> 11 & 2**53 - 1
            ).double() * (1 / 2**53)
        ).long(),
    )
)
weight = apart(torch.tensor([7.0], dtype=torch.bfloat16, device="cuda").reshape([1]))

try:
    run(x, target, weight)
finally:
    torch.cuda.synchronize()
