# torch/embedding_bag: an illegal memory access, in the backward pass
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


def run(table, index, grad_y, mode=2):
    y = F.embedding_bag(index, table, mode=['sum', 'mean', 'max'][mode])
    return [y, *torch.autograd.grad([y], [table], [grad_y])]


table = apart(
    make(
        [163392, 16384],
        [16384, 1],
        0,
        torch.float16,
        lambda i: (
            -2 + (mix(i * -7046029254386353131 + -3634737040297497685) >> 40).float() / 2**23
        ) * 2.0**0,
    )
).requires_grad_()
index = apart(
    torch.tensor(
        [163391, 163391, 163391, 163391, 163391, 163391, 163391, 163391, 163391, 163391],
        dtype=torch.int32,
        device="cuda",
    ).reshape([5, 2])
)
grad_y = apart(
    make(
        [5, 16384],
        [16384, 1],
        0,
        torch.float16,
        lambda i: (
            0 + (mix(i * -7046029254386353131 + 8269526772841665696) >> 40).float() / 2**23
        ) * 2.0**0,
    )
)

try:
    got = run(table, index, grad_y)
finally:
    torch.cuda.synchronize()
want = run(on_cpu(table[:, 16383:16384]), on_cpu(index), on_cpu(grad_y[:, 16383:16384]))
torch.testing.assert_close(
    got[1][:, 16383:16384].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(table[:, 0:1]), on_cpu(index), on_cpu(grad_y[:, 0:1]))
torch.testing.assert_close(
    got[1][:, 0:1].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
want = run(on_cpu(table[:, 1112:1113]), on_cpu(index), on_cpu(grad_y[:, 1112:1113]))
torch.testing.assert_close(
    got[1][:, 1112:1113].cpu().double(), want[1].double(), rtol=0.1, atol=0.1, equal_nan=True
)
