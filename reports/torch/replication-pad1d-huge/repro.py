# torch/replication_pad1d: an illegal memory access, in the forward pass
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


def run(x, before_w=0, after_w=1):
    y = F.pad(x, [before_w, after_w], 'replicate')
    return [y]


x = apart(
    make(
        [1, 1, 2147483649],
        [2147483649, 1, 1],
        0,
        torch.bfloat16,
        lambda i: -100 + (
            (
                mix(i * -7046029254386353131 + -2764937307822423818) >> 11 & 2**53 - 1
            ).double() * (201 / 2**53)
        ).long(),
    )
).requires_grad_()

try:
    got = run(x)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[:, :, 2147479553:2147483649]))
torch.testing.assert_close(
    got[0][:, :, 2147479553:2147483650][:, :, 2:4097].cpu().double(),
    want[0][:, :, 2:4097].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 0:4096]))
torch.testing.assert_close(
    got[0][:, :, 0:4097][:, :, 0:4095].cpu().double(),
    want[0][:, :, 0:4095].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[:, :, 380575341:380579437]))
torch.testing.assert_close(
    got[0][:, :, 380575341:380579438][:, :, 2:4095].cpu().double(),
    want[0][:, :, 2:4095].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
