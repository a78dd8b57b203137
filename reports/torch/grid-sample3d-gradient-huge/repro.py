# torch/grid_sample3d: an illegal memory access, in the backward pass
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


def run(x, grid, grad_y, mode=1, padding_mode=2, align_corners=0):
    y = F.grid_sample(
        x,
        grid,
        ['bilinear', 'nearest', 'bicubic'][mode],
        ['zeros', 'border', 'reflection'][padding_mode],
        bool(align_corners),
    )
    return [y, *torch.autograd.grad([y], [x, grid], [grad_y])]


x = apart(
    make(
        [1, 1, 1, 66713, 65537],
        [4372169881, 4372169881, 4372169881, 65537, 1],
        0,
        torch.bfloat16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + 6802552150682286060) >> 40).float() / 2**23
        ) * 2.0**0,
    )
).requires_grad_()
grid = apart(
    torch.tensor(
        [0.8203125, 0.875, -0.83203125], dtype=torch.bfloat16, device="cuda"
    ).reshape([1, 1, 1, 1, 3])
).requires_grad_()
grad_y = apart(
    make(
        [1, 1, 1, 1, 1],
        [1, 1, 1, 1, 1],
        2,
        torch.bfloat16,
        lambda i: (
            -4 + (mix(i * -7046029254386353131 + 5548221580468256303) >> 40).float() / 2**23
        ) * 2.0**6,
    )
)

try:
    run(x, grid, grad_y)
finally:
    torch.cuda.synchronize()
