# torch/fractional_max_pool2d: `y`[0, 0, 0, 1044480] was never written
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).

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


def run(x, batch=1, channels=1, out_h=4097, out_w=1048575, kernel_h=1, kernel_w=1):
    y = F.fractional_max_pool2d(
        x,
        [kernel_h, kernel_w],
        [out_h, out_w],
        _random_samples=x.new_full([batch, channels, 2], 0.4321),
    )
    return [y]


x = make(
    [1, 1, 4370, 1048576],
    [4370, 4370, 1, 0],
    0,
    torch.float32,
    lambda i: 1 + (
        (
            mix(i * -7046029254386353131 + -23626802248915247) >> 11 & 2**53 - 1
        ).double() * (9 / 2**53)
    ).long(),
).requires_grad_()

# The caching allocator then hands out memory that holds NaN.
torch.full([35513156604], 255, dtype=torch.uint8, device="cuda")
got = run(x)
torch.cuda.synchronize()
assert not got[0].isnan().any(), "y was not all written"
