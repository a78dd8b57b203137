# torch/conv3d: an illegal memory access, in the forward pass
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


def run(
    x,
    weight,
    bias,
    groups=1,
    stride_d=1,
    stride_h=1,
    stride_w=1,
    dilation_d=1,
    dilation_h=1,
    dilation_w=3,
    padding_d=0,
    padding_h=0,
    padding_w=2,
):
    y = F.conv3d(
        x,
        weight,
        bias,
        [stride_d, stride_h, stride_w],
        [padding_d, padding_h, padding_w],
        [dilation_d, dilation_h, dilation_w],
        groups,
    )
    return [y]


x = apart(
    make(
        [1, 43672, 1, 1, 3],
        [131016, 3, 3, 3, 1],
        0,
        torch.float16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + 3658166062160697060) >> 40).float() / 2**23
        ) * 2.0**-4,
    )
).requires_grad_()
weight = apart(
    make(
        [32769, 43672, 1, 1, 3],
        [3, 0, 3, 3, 1],
        8,
        torch.float16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + 4874880642305884662) >> 40).float() / 2**23
        ) * 2.0**0,
    )
).requires_grad_()
bias = apart(
    make(
        [32769],
        [33],
        0,
        torch.float16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + -3802261420118362146) >> 40).float() / 2**23
        ) * 2.0**4,
    )
).requires_grad_()

try:
    run(x, weight, bias)
finally:
    torch.cuda.synchronize()
