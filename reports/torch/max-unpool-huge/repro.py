# torch/max_unpool1d: an illegal memory access, in the forward pass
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


def run(x, size_w=1, kernel_w=1):
    y = F.max_unpool1d(
        *F.max_pool1d(x, [kernel_w], return_indices=True), [kernel_w], output_size=[size_w]
    )
    return [y]


x = apart(
    make(
        [190473, 11275, 1],
        [22550, 1, 1],
        0,
        torch.float16,
        lambda i: (
            -2 + (
                mix((i % 112750) * -7046029254386353131 + -5786120303563168382) >> 40
            ).float() / 2**23
        ) * 2.0**0,
    )
).requires_grad_()

try:
    got = run(x)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(x[190380:190473, 11187:11275]))
torch.testing.assert_close(
    got[0][190380:190473, 11187:11275].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[0:93, 0:88]))
torch.testing.assert_close(
    got[0][0:93, 0:88].cpu().double(), want[0].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(x[190380:190473, 2004:2092]))
torch.testing.assert_close(
    got[0][190380:190473, 2004:2092].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
want = run(on_cpu(x[28520:28613, 648:736]))
torch.testing.assert_close(
    got[0][28520:28613, 648:736].cpu().double(),
    want[0].double(),
    rtol=0.1,
    atol=0.1,
    equal_nan=True,
)
