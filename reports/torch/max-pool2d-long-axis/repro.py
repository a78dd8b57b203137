# torch/max_pool1d_indices: `y`[0, 0, 0] is -inf, expected -0.0009613037
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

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


def run(x, kernel=1, stride=536870911, dilation=1, padding=0):
    y, indices = F.max_pool1d(x, kernel, stride, padding, dilation, return_indices=True)
    return [y, indices]


x = make(
    [1, 1, 2147494875],
    [2147494875, 2147494875, 1],
    0,
    torch.bfloat16,
    lambda i: (
        0 + (mix(i * -7046029254386353131 + 7006340742929869242) >> 40).float() / 2**23
    ) * 2.0**-10,
)

got = run(x)
torch.cuda.synchronize()
torch.testing.assert_close(
    got[0][0, 0, 0].item(), -0.0009613037109375, rtol=0, atol=0.00e0, equal_nan=True
)
