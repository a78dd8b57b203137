# torch/depthwise_conv1d_native: it raised RuntimeError: Expected canUse32BitIndexMath(input) &&
# canUse32BitIndexMath(output) to be true, but got false.  (Could this error message be improved? 
# If so, please report an enhancement request to PyTorch.), in the forward pass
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


def run(x, weight, bias, groups=4061, stride_w=1, dilation_w=3, padding_w=3):
    with torch.backends.cudnn.flags(enabled=False):
        y = F.conv1d(x, weight, bias, [stride_w], [padding_w], [dilation_w], groups)
        return [y]


x = make(
    [1, 4061, 1025],
    [4162525, 1025, 1],
    0,
    torch.float16,
    lambda i: 0 + (
        (
            mix(i * -7046029254386353131 + -5466673211034384721) >> 11 & 2**53 - 1
        ).double() * (2 / 2**53)
    ).long(),
).requires_grad_()
weight = make(
    [2083293, 1, 1],
    [2, 4166586, 4166586],
    0,
    torch.float16,
    lambda i: 1 + (
        (
            mix(i * -7046029254386353131 + 2189751282340698373) >> 11 & 2**53 - 1
        ).double() * (9 / 2**53)
    ).long(),
).requires_grad_()
bias = make(
    [2083293],
    [1],
    0,
    torch.float16,
    lambda i: -100 + (
        (
            mix(i * -7046029254386353131 + 5872321747636127742) >> 11 & 2**53 - 1
        ).double() * (201 / 2**53)
    ).long(),
).requires_grad_()

run(x, weight, bias)
torch.cuda.synchronize()
