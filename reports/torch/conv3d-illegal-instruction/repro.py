# torch/conv3d: the kernel crashed, in the backward pass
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


def run(
    x,
    weight,
    bias,
    grad_y,
    groups=2,
    stride_d=2,
    stride_h=1,
    stride_w=4,
    dilation_d=2,
    dilation_h=1,
    dilation_w=1,
    padding_d=0,
    padding_h=16,
    padding_w=10,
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
    return [y, *torch.autograd.grad([y], [x, weight, bias], [grad_y])]


x = make(
    [2, 16, 3, 106, 1],
    [5088, 318, 106, 1, 1],
    0,
    torch.bfloat16,
    lambda i: (
        1000 + (mix(i * -7046029254386353131 + -208654584699090384) >> 40).float() / 2**23
    ) * 2.0**0,
).requires_grad_()
weight = make(
    [2, 8, 2, 1, 6],
    [96, 12, 6, 6, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -3555040720863526150) >> 40).float() / 2**23
    ) * 2.0**-10,
).requires_grad_()
bias = torch.tensor(
    [-2.15625, -1.671875], dtype=torch.bfloat16, device="cuda"
).reshape([2]).requires_grad_()
grad_y = make(
    [2, 2, 1, 138, 4],
    [1104, 552, 552, 4, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + -4303821916547156826) >> 40).float() / 2**23
    ) * 2.0**0,
)

run(x, weight, bias, grad_y)
torch.cuda.synchronize()
