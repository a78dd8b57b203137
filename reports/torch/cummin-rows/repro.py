# torch/cummin: a device-side assertion failed, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).

import torch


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


def run(x, grad_y):
    y = x.cummin(1).values
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = make(
    [65537, 65550, 1],
    [1, 0, 1],
    0,
    torch.bfloat16,
    lambda i: -3 + (
        (
            mix(i * -7046029254386353131 + 6392536497415028052) >> 11 & 2**53 - 1
        ).double() * (7 / 2**53)
    ).long(),
).requires_grad_()
grad_y = make(
    [65537, 65550, 1],
    [1, 0, 1],
    0,
    torch.bfloat16,
    lambda i: -100 + (
        (
            mix(i * -7046029254386353131 + -3516983086309230389) >> 11 & 2**53 - 1
        ).double() * (201 / 2**53)
    ).long(),
)

# The caching allocator then hands out memory that holds NaN.
torch.full([51551405224], 255, dtype=torch.uint8, device="cuda")
run(x, grad_y)
torch.cuda.synchronize()
