# torch/bmm: an illegal memory access, in the backward pass
# Found by warpfuzz (PyTorch 2.11.0+cu130, NVIDIA H100 80GB HBM3).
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


def run(a, b, grad_c, transpose_a=0, transpose_b=0):
    c = torch.bmm(a.mT if transpose_a else a, b.mT if transpose_b else b)
    return [c, *torch.autograd.grad([c], [a, b], [grad_c])]


a = apart(
    make(
        [185, 11665586, 1],
        [11665586, 1, 11665586],
        0,
        torch.float32,
        lambda i: 0 + (
            (
                mix(i * -7046029254386353131 + 48471367645906525) >> 11 & 2**53 - 1
            ).double() * (2 / 2**53)
        ).long(),
    )
).requires_grad_()
b = apart(
    make(
        [185, 1, 1],
        [1, 1, 1],
        0,
        torch.float32,
        lambda i: 0 + (
            (
                mix(i * -7046029254386353131 + -4037643369000765448) >> 11 & 2**53 - 1
            ).double() * (2 / 2**53)
        ).long(),
    )
).requires_grad_()
grad_c = apart(
    make(
        [185, 11665586, 1],
        [1, 185, 1],
        0,
        torch.float32,
        lambda i: -100 + (
            (
                mix(i * -7046029254386353131 + 2371053960020547692) >> 11 & 2**53 - 1
            ).double() * (201 / 2**53)
        ).long(),
    )
)

try:
    got = run(a, b, grad_c)
finally:
    torch.cuda.synchronize()
want = run(
    on_cpu(a[139:185, 11665497:11665586]),
    on_cpu(b[139:185]),
    on_cpu(grad_c[139:185, 11665497:11665586]),
)
torch.testing.assert_close(
    got[1][139:185, 11665497:11665586].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(a[0:46, 0:89]), on_cpu(b[0:46]), on_cpu(grad_c[0:46, 0:89]))
torch.testing.assert_close(
    got[1][0:46, 0:89].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(
    on_cpu(a[139:185, 1015780:1015869]),
    on_cpu(b[139:185]),
    on_cpu(grad_c[139:185, 1015780:1015869]),
)
torch.testing.assert_close(
    got[1][139:185, 1015780:1015869].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(
    on_cpu(a[124:170, 6696782:6696871]),
    on_cpu(b[124:170]),
    on_cpu(grad_c[124:170, 6696782:6696871]),
)
torch.testing.assert_close(
    got[1][124:170, 6696782:6696871].cpu().double(),
    want[1].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
