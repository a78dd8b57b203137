# torch/adaptive_avg_pool1d: it raised RuntimeError: input_.numel() <
# std::numeric_limits<int32_t>::max() INTERNAL ASSERT FAILED at
# "/pytorch/aten/src/ATen/native/cuda/AdaptiveAveragePooling.cu":532, please report a bug to
# PyTorch., in the forward pass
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


def run(x, out_w=8):
    y = F.adaptive_avg_pool1d(x, [out_w])
    return [y]


x = make(
    [2, 87375, 12289],
    [1073751377, 1, 87375],
    0,
    torch.bfloat16,
    lambda i: 1 + (
        (
            mix((i % 3) * -7046029254386353131 + -2127084497704626544) >> 11 & 2**53 - 1
        ).double() * (9 / 2**53)
    ).long(),
).requires_grad_()

run(x)
torch.cuda.synchronize()
