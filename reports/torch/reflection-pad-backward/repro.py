# torch/reflection_pad1d: it raised RuntimeError: input tensor must fit into 32-bit index math, in
# the backward pass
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


def run(x, grad_y, before_w=32768, after_w=1):
    y = F.pad(x, [before_w, after_w], 'reflect')
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = make(
    [80, 274, 65538],
    [17957412, 65538, 1],
    0,
    torch.float32,
    lambda i: (
        -4 + (mix(i * -7046029254386353131 + -2138028776241371699) >> 40).float() / 2**23
    ) * 2.0**6,
).requires_grad_()
grad_y = make(
    [80, 274, 98307],
    [26936118, 98307, 1],
    0,
    torch.float32,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -987919028452939063) >> 40).float() / 2**23
    ) * 2.0**0,
)

run(x, grad_y)
torch.cuda.synchronize()
