# torch/cumsum: `grad_x`[65536, 0] was never written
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


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, grad_y):
    y = x.cumsum(1)
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = make(
    [65537, 65536],
    [65536, 1],
    0,
    torch.bfloat16,
    lambda i: -100 + (
        (
            mix((i % 196608) * -7046029254386353131 + 6266985768242933076) >> 11 & 2**53 - 1
        ).double() * (201 / 2**53)
    ).long(),
).requires_grad_()
grad_y = make(
    [65537, 65536],
    [0, 2],
    2,
    torch.bfloat16,
    lambda i: 0 + (
        (
            mix(i * -7046029254386353131 + 1526995689114854604) >> 11 & 2**53 - 1
        ).double() * (2 / 2**53)
    ).long(),
)

# The caching allocator then hands out memory that holds NaN.
torch.full([17180132352], 255, dtype=torch.uint8, device="cuda")
got = run(x, grad_y)
torch.cuda.synchronize()
want = run(on_cpu(x[65536:65537]), on_cpu(grad_y[65536:65537]))
torch.testing.assert_close(
    got[1][65536, 0].item(), want[1][0, 0].item(), rtol=0, atol=8.39e6, equal_nan=True
)
