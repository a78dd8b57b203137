# torch/scan_last: an illegal memory access, in the forward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H200).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch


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


def on_cpu(tensor):
    """A contiguous copy, since the CPU's kernels have bugs of their own in other layouts."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def run(x, which=2):
    y = [
        lambda: x.cumprod(1),
        lambda: x.logcumsumexp(1),
        lambda: x.cummax(1).values,
        lambda: x.cummin(1).values,
    ][which]()
    return [y]


x = apart(
    make(
        [93742667, 64],
        [64, 1],
        8,
        torch.float32,
        lambda i: (
            2 + (
                mix((i % 65600) * -7046029254386353131 + 6482774129912512558) >> 40
            ).float() / 2**23
        ) * 2.0**-2,
    )
).requires_grad_()

try:
    got = run(x)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[93742578:93742667]))
torch.testing.assert_close(
    got[0][93742578:93742667].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[0:89]))
torch.testing.assert_close(
    got[0][0:89].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[33554388:33554477]))
torch.testing.assert_close(
    got[0][33554388:33554477].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[67108820:67108909]))
torch.testing.assert_close(
    got[0][67108820:67108909].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[18537091:18537180]))
torch.testing.assert_close(
    got[0][18537091:18537180].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
