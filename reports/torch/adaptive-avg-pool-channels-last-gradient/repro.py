# torch/adaptive_avg_pool1d: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
# If it passes, run it under:
#   PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 python

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch
import torch.nn.functional as F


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


def run(x, grad_y, out_w=512):
    y = F.adaptive_avg_pool1d(x, [out_w])
    return [y, *torch.autograd.grad([y], [x], [grad_y])]


x = apart(
    make(
        [2047, 1025, 1],
        [1026, 1, 1025],
        3,
        torch.bfloat16,
        lambda i: 0 + (
            (
                mix(i * -7046029254386353131 + 7471593485496031754) >> 11 & 2**53 - 1
            ).double() * (2 / 2**53)
        ).long(),
    )
).requires_grad_()
grad_y = apart(
    make(
        [2047, 1025, 512],
        [1574400, 3, 3075],
        5,
        torch.bfloat16,
        lambda i: 1 + (
            (
                mix(i * -7046029254386353131 + -1531955084448967524) >> 11 & 2**53 - 1
            ).double() * (9 / 2**53)
        ).long(),
    )
)

try:
    got = run(x, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[2046:2047, 1024:1025]), on_cpu(grad_y[2046:2047, 1024:1025]))
torch.testing.assert_close(
    got[1][2046:2047, 1024:1025].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[0:1, 0:1]), on_cpu(grad_y[0:1, 0:1]))
torch.testing.assert_close(
    got[1][0:1, 0:1].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[2038:2039, 961:962]), on_cpu(grad_y[2038:2039, 961:962]))
torch.testing.assert_close(
    got[1][2038:2039, 961:962].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
