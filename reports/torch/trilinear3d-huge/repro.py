# torch/trilinear3d: a launch was rejected (CUDA error: invalid argument), in the forward pass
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


def run(x, out_d=1, out_h=1048576, out_w=2049, align_corners=0):
    y = F.interpolate(x, [out_d, out_h, out_w], mode='trilinear', align_corners=bool(align_corners))
    return [y]


x = make(
    [1, 1, 1, 262144, 1],
    [262144, 262144, 262144, 1, 1],
    0,
    torch.bfloat16,
    lambda i: (
        -2 + (mix(i * -7046029254386353131 + -5376667136139265508) >> 40).float() / 2**23
    ) * 2.0**0,
).requires_grad_()

run(x)
torch.cuda.synchronize()
