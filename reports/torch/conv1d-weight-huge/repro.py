# torch/conv1d: an illegal memory access, in the backward pass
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


def run(x, weight, bias, grad_y, groups=444, stride_w=3, dilation_w=2, padding_w=1):
    y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
    return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]


x = apart(torch.full([1, 309733068, 5], 0.0, dtype=torch.bfloat16, device="cuda")).requires_grad_()
weight = apart(
    make(
        [888, 697597, 4],
        [2790388, 4, 1],
        0,
        torch.bfloat16,
        lambda i: -9 + (
            (
                mix(i * -7046029254386353131 + 6405114432204740799) >> 11 & 2**53 - 1
            ).double() * (9 / 2**53)
        ).long(),
    )
).requires_grad_()
bias = apart(
    make(
        [888],
        [1],
        0,
        torch.bfloat16,
        lambda i: -3 + (
            (
                mix(i * -7046029254386353131 + 1081645738489588400) >> 11 & 2**53 - 1
            ).double() * (7 / 2**53)
        ).long(),
    )
).requires_grad_()
grad_y = apart(
    make(
        [1, 888, 1],
        [888, 1, 1],
        0,
        torch.bfloat16,
        lambda i: 0 + (
            (
                mix(i * -7046029254386353131 + -928896005159951450) >> 11 & 2**53 - 1
            ).double() * (2 / 2**53)
        ).long(),
    )
)

try:
    run(x, weight, bias, grad_y)
    # Equal values hide a stray read, so it runs again on others.
    torch.manual_seed(0)
    x.data.uniform_(1, 9)
    run(x, weight, bias, grad_y)
finally:
    torch.cuda.synchronize()
